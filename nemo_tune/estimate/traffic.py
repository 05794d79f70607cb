"""The time that a step waits for other GPUs, after Narayanan et al. (arXiv:2104.04473)."""

from nemo_tune.estimate.layout import Layout

_LINK_LATENCY_S = 3e-6  # for each hop of a ring
_NETWORK_LATENCY_S = 10e-6
_SEND_S = 0.6e-3  # for the host to hand a micro batch to the next stage
_EXPOSED_CONTEXT = 0.3
_EXPOSED_EXPERTS = 0.5  # behind another micro batch's work. An assumption: no run was fitted


def tensor_traffic_s(layout: Layout) -> float:
    """Of one layer and micro batch, forwards and backwards, as are the next two."""
    candidate, layer = layout.candidate, layout.layer
    if candidate.tp == 1:
        return 0.0
    # An all-reduce is two rings. Sequence parallelism gathers the inputs again backwards.
    blocks = layer.blocks if layer.dense_width else 1
    rings = blocks * (4.5 if layout.sequence_split > 1 else 4)
    traffic = rings * _ring_s(layout, 2 * layout.tokens * layout.shape.hidden, candidate.tp, 1)
    # Transformer Engine overlaps only within the link domain.
    if candidate.resolved.get("tp_comm_overlap") and candidate.tp <= layout.link_domain:
        return traffic * layout.efficiency.exposed_tensor
    return traffic


def context_traffic_s(layout: Layout, attention_s: float) -> float:
    candidate, layer = layout.candidate, layout.layer
    tp, cp = candidate.tp, candidate.cp
    if cp == 1:
        return 0.0
    kind = candidate.value("cp_comm_type")
    keys = 2 * layout.tokens * layer.key_value_width / tp
    if kind == "all_gather":
        return 3 * _ring_s(layout, keys * cp, cp, tp)
    # An all-to-all trades tokens for heads among `swapping` GPUs. Keys go round the others.
    swapping = 1
    if kind in ("a2a", "a2a+p2p"):
        swapping = cp if kind == "a2a" else max(1, min(cp, layout.link_domain // tp))
    swapped = keys + 4 * layout.tokens * layer.query_width / tp
    traffic = 2 * _all_to_all_s(layout, swapped, swapping, tp)
    if (members := cp // swapping) > 1:
        ring = 3 * _ring_s(layout, keys * members, members, tp * swapping)
        traffic += max(ring - attention_s, _EXPOSED_CONTEXT * ring)  # hidden behind attention
        traffic += layout.efficiency.split_attention * attention_s
    return traffic


def expert_traffic_s(layout: Layout) -> float:
    """Tokens go to their experts and come back, and so do their gradients."""
    candidate, copies = layout.candidate, layout.layer.routed_copies
    if not copies:
        return 0.0
    ep, etp, top_k = candidate.ep, candidate.etp, layout.shape.top_k
    routed = 2 * layout.tokens * layout.shape.hidden * copies / candidate.tp
    if candidate.value("moe_dispatcher") == "allgather":  # every GPU gets every token
        return 4 * _ring_s(layout, routed / top_k * ep * etp, ep * etp, 1)
    traffic = _ring_s(layout, routed * etp, etp, 1)
    crossing, exposed = 1.0, layout.efficiency.exposed_all_to_all
    if candidate.value("deepep"):  # a token crosses once to a link domain, for all experts there
        domains = max(1, ep * etp / layout.link_domain)
        crossing = domains * (1 - (1 - 1 / domains) ** top_k) / top_k
        exposed = layout.efficiency.exposed_deepep
    if candidate.value("expert_overlap"):
        exposed *= _EXPOSED_EXPERTS
    return 4 * (traffic + exposed * _all_to_all_s(layout, routed, ep, etp, crossing))


def pipeline_traffic_s(layout: Layout) -> float:
    """Of one micro batch through one stage, forwards and backwards."""
    candidate = layout.candidate
    if candidate.pp == 1:
        return 0.0
    sent = 2 * layout.tokens * layout.shape.hidden / candidate.tp
    hop = _transfer_s(layout, sent, 1, candidate.gpus) + _SEND_S
    overlapped = candidate.resolved.get("overlap_p2p_comm", candidate.vp > 1)
    return 2 * candidate.vp * hop * (layout.efficiency.exposed_pipeline if overlapped else 1)


def data_traffic_s(layout: Layout, stage_s: float) -> float:
    """Of a whole step. `stage_s`, one micro batch through the stage, is what can hide it."""
    candidate, knob = layout.candidate, layout.candidate.resolved.get
    dense, experts = layout.dense_weights, layout.expert_weights
    if layout.adapter_weights and not layout.fsdp:
        dense, experts = layout.adapter_weights, 0.0
    rings = layout.layers if layout.fsdp else 1  # FSDP gathers layer by layer
    # Every trained weight, at one byte each.
    byte_s = rings * _ring_s(layout, dense / rings, layout.replicas, candidate.tp)
    if experts:
        split = candidate.ep * candidate.etp
        byte_s += rings * _ring_s(layout, experts / rings, layout.expert_replicas, split)
    weight_bytes = 1 if layout.matmul_bytes == 1 and knob("fp8_params") else 2
    exposed = layout.efficiency.exposed_data
    reduce = exposed if knob("overlap_grad_reduce", True) else 1
    if layout.fsdp:
        moved_s = (2 * weight_bytes + layout.gradient_bytes) * byte_s
        exposed = layout.efficiency.exposed_fsdp
        traffic = layout.micro_batches * _exposed_s(moved_s, stage_s, exposed)
    elif layout.sharded_optimizer:
        gather = exposed if knob("overlap_param_gather", True) else 1
        traffic = _exposed_s(layout.gradient_bytes * byte_s, stage_s * 2 / 3, reduce)
        traffic += _exposed_s(weight_bytes * byte_s, stage_s / 3, gather)
    else:
        traffic = _exposed_s(2 * layout.gradient_bytes * byte_s, stage_s * 2 / 3, reduce)
    if candidate.pp > 1 and layout.shape.tied_embeddings and not layout.adapter_weights:
        embedding = 4 * layout.shape.vocab * layout.shape.hidden / candidate.tp
        traffic += _transfer_s(layout, embedding, 2, candidate.gpus)
    return traffic


def _exposed_s(traffic_s: float, cover_s: float, exposed: float) -> float:
    return traffic_s - (1 - exposed) * min(traffic_s, cover_s)


def _all_to_all_s(
    layout: Layout, size_bytes: float, members: int, stride: int, crossing: float = 1
) -> float:
    """`crossing` is the share that is really sent, of what is bound for other link domains."""
    if members == 1:
        return 0.0
    near = max(1, min(members, layout.link_domain // stride))
    on_link = _transfer_s(layout, size_bytes * (near - 1) / members, near - 1, 1)
    beyond = crossing * size_bytes * (members - near) / members
    return max(on_link, _transfer_s(layout, beyond, 1, members * stride))


def _ring_s(layout: Layout, size_bytes: float, members: int, stride: int) -> float:
    """A reduce-scatter or all-gather among GPUs that are `stride` ranks apart."""
    if members == 1:
        return 0.0
    moved = size_bytes * (members - 1) / members
    # The members that share a link domain share the crossing among their network cards.
    cards = max(1, layout.link_domain // stride)
    on_link = _transfer_s(layout, moved, members - 1, 1)
    return max(on_link, _transfer_s(layout, moved / cards, members - 1, members * stride))


def _transfer_s(layout: Layout, size_bytes: float, hops: int, span: int) -> float:
    """Over the fast link if `span` neighbouring GPUs share one, else over the network."""
    if span <= layout.link_domain:
        gb_per_s, latency_s = layout.gpu.link_gb_per_s * layout.efficiency.link, _LINK_LATENCY_S
    else:
        gb_per_s = layout.gpu.network_gb_per_s * layout.efficiency.network
        latency_s = _NETWORK_LATENCY_S
    return size_bytes / (gb_per_s * 1e9) + hops * latency_s
