"""The time of one step, from FLOPs, bytes moved and the pipeline's schedule.

The schedule and the traffic follow Narayanan et al. (arXiv:2104.04473). The constants are round
figures for a well-kept cluster; the search corrects each part from the study's own jobs.
"""

from math import hypot
from typing import NamedTuple

from nemo_tune.estimate.layout import Layout

_MATMUL_EFFICIENCY = 0.75  # of the data sheet, for large matrices
_FP8_EFFICIENCY = 0.6
_ATTENTION_EFFICIENCY = 0.45
_BANDWIDTH_EFFICIENCY = 0.7
_HOST_S = 0.6e-3  # for the host to launch one pass over one layer
_LINK_LATENCY_S = 3e-6  # for each hop of a ring
_NETWORK_LATENCY_S = 10e-6
_EXPOSED = 0.3  # the share of overlapped traffic that still costs time


class TimeParts(NamedTuple):
    """In seconds a step. The search learns a factor for each part."""

    matmul: float
    attention: float
    memory_bound: float  # norms, activation functions, the loss, and the matmuls' operands
    host: float  # the GPU waits for kernels to be launched
    recompute: float
    tensor_traffic: float
    context_traffic: float
    expert_traffic: float
    pipeline_traffic: float
    bubble: float
    data_traffic: float
    optimizer: float


def time_parts(layout: Layout) -> TimeParts:
    candidate, shape, gpu = layout.candidate, layout.shape, layout.gpu
    tp, pp, vp = candidate.tp, candidate.pp, candidate.vp
    flops, bandwidth = gpu.bf16_tflops * 1e12, gpu.memory_gb_per_s * 1e9 * _BANDWIDTH_EFFICIENCY
    passes = 2 if layout.adapter_weights else 3  # forwards, input gradients, weight gradients

    matmul = passes * _matmul_s(layout)
    scores = 2 * layout.tokens * layout.seq_length * layout.layer.query_width / tp
    attention = 3 * scores / (flops * _ATTENTION_EFFICIENCY)
    memory_bound = passes * _pass_bytes(layout) / bandwidth
    tensor, context, expert = _layer_traffic_s(layout, attention)
    busy = matmul + attention + memory_bound + tensor + context + expert
    host = hypot(busy, _host_s(layout)) - busy  # a smooth maximum: launches run ahead of the GPU
    recompute = layout.recomputed * (busy + host) / passes + layout.selective * attention / 3
    layer = busy + host + recompute

    logits = layout.tokens * shape.vocab / tp
    head_matmul = passes * 2 * logits * shape.hidden / (flops * _MATMUL_EFFICIENCY)
    head_memory_bound = 30 * logits / bandwidth
    slack = (layout.layers - layout.last_layers) * layer  # a shorter last stage has time for them
    heads = layout.micro_batches * max(0, 1 - slack / (head_matmul + head_memory_bound))

    sends = 0.0
    if pp > 1:
        sent = 2 * layout.tokens * shape.hidden / tp
        hop = _transfer_s(layout, sent, 1, candidate.gpus) + _HOST_S
        overlapped = candidate.resolved.get("overlap_p2p_comm", vp > 1)
        sends = 2 * vp * hop * (_EXPOSED if overlapped else 1)

    micro_batches = layout.micro_batches
    runs = micro_batches * layout.layers
    stage = layout.layers * layer + sends
    data_traffic, optimizer = _update_s(layout, stage)
    return TimeParts(
        matmul=runs * matmul + heads * head_matmul,
        attention=runs * attention,
        memory_bound=runs * memory_bound + heads * head_memory_bound,
        host=runs * host,
        recompute=runs * recompute,
        tensor_traffic=runs * tensor,
        context_traffic=runs * context,
        expert_traffic=runs * expert,
        pipeline_traffic=micro_batches * sends,
        bubble=(pp - 1) / vp * stage,
        data_traffic=data_traffic,
        optimizer=optimizer,
    )


def _matmul_s(layout: Layout) -> float:
    """One pass of a micro batch through one layer's linear maps."""
    gpu = layout.gpu
    tflops = gpu.bf16_tflops * _MATMUL_EFFICIENCY
    if layout.fp8 and gpu.fp8_tflops:
        tflops = gpu.fp8_tflops * _FP8_EFFICIENCY
    weights = layout.layer.active_weights / layout.candidate.tp
    weights += 1.5 * layout.adapter_weights / layout.layers
    return 2 * layout.tokens * weights / (tflops * 1e12)


def _pass_bytes(layout: Layout) -> float:
    """What such a pass reads and writes. This is why small or thin matrices are slow."""
    candidate, layer, hidden = layout.candidate, layout.layer, layout.shape.hidden
    mlp = layer.mlp_matrices * (layer.dense_width + layer.routed_width)
    split = (2 * layer.query_width + layer.key_value_width + 2 * mlp) / candidate.tp
    whole = (
        2 * layer.blocks * hidden + 2 * layer.routed_copies * hidden * candidate.etp / candidate.tp
    )
    stream = (5 * layer.blocks + 4 * layer.routed_copies) * hidden / layout.sequence_split
    weights = (layer.attention_weights + layer.dense_weights) / candidate.tp
    weights += layout.expert_weights / layout.layers
    casts = 1.15 if layout.fp8 else 1
    # Gradients accumulate in FP32, so a trained weight moves 12 bytes in three passes.
    weight_bytes = 2 if layout.adapter_weights else 4
    return 2 * layout.tokens * (split + whole + stream) * casts + weight_bytes * weights


def _host_s(layout: Layout) -> float:
    more = 0.3 * layout.fp8 + 0.3 * (layout.candidate.cp - 1) + 0.5 * bool(layout.expert_weights)
    more += 0.5 * bool(layout.adapter_weights)
    graphs = 0.2 if layout.candidate.resolved.get("cuda_graphs") else 1
    return 3 * _HOST_S * (1 + more) * graphs


def _layer_traffic_s(layout: Layout, attention_s: float) -> tuple[float, float, float]:
    """Tensor, context and expert traffic of one layer and micro batch, forwards and backwards."""
    candidate, layer = layout.candidate, layout.layer
    tp, cp, ep, etp = candidate.tp, candidate.cp, candidate.ep, candidate.etp
    stream = 2 * layout.tokens * layout.shape.hidden
    tensor = context = expert = 0.0
    if tp > 1:
        # An all-reduce is two rings. Sequence parallelism gathers the inputs again backwards.
        blocks = layer.blocks if layer.dense_width else 1
        rings = blocks * (4.5 if layout.sequence_split > 1 else 4)
        tensor = rings * _ring_s(layout, stream, tp, 1)
        if candidate.resolved.get("tp_comm_overlap"):
            tensor *= 0.5
    if cp > 1:
        keys = 2 * layout.tokens * cp * layer.key_value_width / tp
        ring = 3 * _ring_s(layout, keys, cp, tp)
        # Hidden behind attention, which runs less well in pieces.
        context = max(ring - attention_s, _EXPOSED * ring) + 0.1 * attention_s
    if layer.routed_copies:
        routed = stream * layer.routed_copies / tp
        expert = 4 * _ring_s(layout, routed * etp, etp, 1)
        if ep > 1:
            near = max(1, min(ep, _link_domain(layout) // etp))
            on_link = _transfer_s(layout, routed * (near - 1) / ep, near - 1, 1)
            beyond = _transfer_s(layout, routed * (ep - near) / ep, 1, ep * etp)
            expert += 4 * max(on_link, beyond)
    return tensor, context, expert


def _update_s(layout: Layout, stage_s: float) -> tuple[float, float]:
    """Averaging the gradients, and the optimizer's step."""
    candidate, knob = layout.candidate, layout.candidate.resolved.get
    dense, experts = layout.dense_weights, layout.expert_weights
    if layout.adapter_weights and not layout.fsdp:
        dense, experts = layout.adapter_weights, 0.0
    # One ring over every trained weight, at one byte each.
    ring = _ring_s(layout, dense, layout.replicas, candidate.tp)
    if experts:
        ring += _ring_s(layout, experts, layout.expert_replicas, candidate.ep * candidate.etp)
    if layout.fsdp:
        traffic = layout.micro_batches * _exposed_s(8 * ring, stage_s, True)
    elif layout.sharded_optimizer:
        traffic = _exposed_s(4 * ring, stage_s * 2 / 3, knob("overlap_grad_reduce", True))
        traffic += _exposed_s(2 * ring, stage_s / 3, knob("overlap_param_gather", True))
    else:
        traffic = _exposed_s(8 * ring, stage_s * 2 / 3, knob("overlap_grad_reduce", True))
    if candidate.pp > 1 and layout.shape.tied_embeddings and not layout.adapter_weights:
        embedding = 4 * layout.shape.vocab * layout.shape.hidden / candidate.tp
        traffic += _transfer_s(layout, embedding, 2, candidate.gpus)
    updated = layout.adapter_weights or dense + experts
    if layout.sharded_optimizer:
        updated /= layout.replicas
    return traffic, 50 * updated / (layout.gpu.memory_gb_per_s * 1e9 * _BANDWIDTH_EFFICIENCY)


def _exposed_s(traffic_s: float, cover_s: float, overlapped: bool) -> float:
    return traffic_s - (1 - _EXPOSED) * min(traffic_s, cover_s) if overlapped else traffic_s


def _link_domain(layout: Layout) -> int:
    return layout.gpu.link_domain or layout.candidate.scenario.gpus_per_node


def _ring_s(layout: Layout, size_bytes: float, members: int, stride: int) -> float:
    """A reduce-scatter or all-gather among GPUs that are `stride` ranks apart."""
    if members == 1:
        return 0.0
    moved = size_bytes * (members - 1) / members
    # The members that share a link domain share the crossing among their network cards.
    cards = max(1, _link_domain(layout) // stride)
    on_link = _transfer_s(layout, moved, members - 1, 1)
    return max(on_link, _transfer_s(layout, moved / cards, members - 1, members * stride))


def _transfer_s(layout: Layout, size_bytes: float, hops: int, span: int) -> float:
    """Over the fast link if `span` neighbouring GPUs share one, else over the network."""
    gpu = layout.gpu
    if span <= _link_domain(layout):
        gb_per_s, latency_s = gpu.link_gb_per_s, _LINK_LATENCY_S
    else:
        gb_per_s, latency_s = gpu.network_gb_per_s, _NETWORK_LATENCY_S
    return size_bytes / (gb_per_s * 1e9 * _BANDWIDTH_EFFICIENCY) + hops * latency_s
