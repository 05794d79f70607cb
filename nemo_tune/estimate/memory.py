"""Peak memory of one GPU, in mixed precision with Adam.

Activations are counted tensor by tensor as in Korthikanti et al. (arXiv:2205.05198), with fused
attention, which keeps no score matrix.
"""

from dataclasses import replace
from typing import NamedTuple

from nemo_tune.estimate.layout import Layout

_GB = 2**30
_RUNTIME_GB = 2.0  # the CUDA context, NCCL's buffers and the libraries' workspaces
_MEGATRON_RUNTIME_GB = 3.0  # it has more process groups, and Transformer Engine's buffers
_FRAGMENTATION = 0.05  # reserved beyond what is allocated, in Megatron's published runs
_DEFERRED_MICRO_BATCHES = 22  # whose logits' gradients wait, as NVIDIA sets it
_FUSED_LOGIT_BYTES = 6  # Megatron's loss works in place on one FP32 copy of the BF16 logits
_PLAIN_LOGIT_BYTES = 16  # plain PyTorch: both, the log-softmax, and the gradients of both
# An assumption: the load of the fullest GPU's experts in a run's first steps, over the mean.
_EARLY_IMBALANCE = 2.0


class MemoryParts(NamedTuple):
    """In GB. The search learns a factor for each part."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    logits: float
    runtime: float
    unfused: float  # activations that plain PyTorch keeps, and Megatron's fused kernels do not


def memory_parts(layout: Layout) -> MemoryParts:
    candidate = layout.candidate
    held = layout.dense_weights + layout.expert_weights
    shard = layout.dense_weights / layout.replicas + layout.expert_weights / layout.expert_replicas
    trained, trained_shard = held, shard
    if layout.adapter_weights:
        trained, trained_shard = layout.adapter_weights, layout.adapter_weights / layout.replicas
    weight_bytes, optimizer_bytes = 2.0, 12
    if layout.matmul_bytes < 2 and not candidate.resolved.get("fp8_params"):
        weight_bytes += 2 * layout.matmul_bytes  # a quantized copy and its transpose are cached
    if candidate.value("precision_aware_optimizer"):
        optimizer_bytes -= 2  # of a master weight it keeps only what the BF16 one lacks
    if layout.fsdp:
        held, trained = shard + 2 * held / layout.layers, trained_shard  # two layers gathered
    activations, logits = _activation_bytes(layout, layer_activation_bytes(layout))
    unfused = 0.0
    if layout.shape.gated_mlp and not candidate.scenario.fused_kernels:
        with_gate = layer_activation_bytes(layout, keeps_gate=True)
        unfused = sum(_activation_bytes(layout, with_gate)) - (activations + logits)
    weights, gradients = weight_bytes * held, layout.gradient_bytes * trained
    optimizer = optimizer_bytes * (trained_shard if layout.sharded_optimizer else trained)
    return MemoryParts(
        weights=weights / _GB,
        gradients=gradients / _GB,
        optimizer=optimizer / _GB,
        activations=activations / _GB,
        logits=logits / _GB,
        runtime=_runtime_gb(layout, (weights + gradients + optimizer + activations + logits) / _GB),
        unfused=unfused / _GB,
    )


def router_room_gb(layout: Layout) -> float:
    """What the fullest GPU needs beyond a balanced trial's peak, until the router has learned."""
    candidate, layer = layout.candidate, layout.layer
    if not layout.shape.experts:
        return 0.0
    # No GPU gets more than all the tokens of its group, nor an expert more than its capacity.
    limits = [_EARLY_IMBALANCE, candidate.ep, layout.shape.experts / layout.shape.top_k]
    if candidate.options.moe_expert_capacity_factor:
        limits.append(max(1.0, float(candidate.options.moe_expert_capacity_factor)))
    load = min(limits)
    loaded = layer._replace(
        routed_width=load * layer.routed_width, routed_copies=load * layer.routed_copies
    )
    return sum(memory_parts(replace(layout, layer=loaded))) - sum(memory_parts(layout))


def _runtime_gb(layout: Layout, tensors_gb: float) -> float:
    if layout.gpu.is_cpu:
        return 0.5
    if not layout.candidate.scenario.fused_kernels:
        return _RUNTIME_GB
    return _MEGATRON_RUNTIME_GB + _FRAGMENTATION * tensors_gb


def layer_activation_bytes(layout: Layout, keeps_gate: bool = False) -> float:
    """What one layer keeps of one micro batch, for its backward pass.

    Unless it is fused, a gated MLP keeps its activated gate for the product's gradient.
    """
    layer, tp, operand = layout.layer, layout.candidate.tp, layout.matmul_bytes
    stream = layout.shape.hidden / layout.sequence_split
    # For each token. Only a matmul's input is kept in the matmul's own precision.
    normed = operand * layer.blocks * stream
    heads = 2 * (layer.query_width + layer.key_value_width) / tp
    mlp = (operand + 2 * (layer.mlp_matrices - 1 + keeps_gate)) / tp  # for each unit of its width
    routed = mlp * layer.routed_width + (operand + 2) * layer.routed_copies * stream  # in and out
    attended = (2 + operand * (operand < 2)) * layer.query_width / tp  # attention's own is in BF16
    kept = 2 * layer.blocks * stream + normed + heads + attended
    kept += mlp * layer.dense_width + routed
    if modules := layout.recomputed_modules:
        freed = {
            "core_attn": 0.2 * heads,
            "layernorm": normed,
            "mla_up_proj": 0.8 * heads * bool(layout.shape.kv_lora_rank),
            "mlp": mlp * (layer.dense_width - layer.shared_width),
            "moe": routed + mlp * layer.shared_width,
        }
        if "moe" not in modules:
            freed["moe_act"] = operand * layer.routed_width / tp
            freed["shared_experts"] = mlp * layer.shared_width
        kept -= sum(freed.get(module, 0.0) for module in modules)
    return layout.tokens * kept


def _activation_bytes(layout: Layout, whole: float) -> tuple[float, float]:
    """The layers' activations and the logits, on the pipeline stage where they sum to most."""
    candidate, shape = layout.candidate, layout.shape
    pp, vp = candidate.pp, candidate.vp
    checkpoint = layout.tokens * 2 * shape.hidden / layout.sequence_split
    stage = layout.layers * (whole + layout.recomputed * (checkpoint - whole))
    stage *= 1 - layout.offloaded
    working = whole  # the layer whose backward pass is under way
    logit_bytes = _FUSED_LOGIT_BYTES if candidate.scenario.fused_kernels else _PLAIN_LOGIT_BYTES
    logits = (1 + shape.mtp_layers) * layout.tokens * logit_bytes * shape.vocab / candidate.tp
    if pp > 1 and candidate.resolved.get("defer_embedding_wgrad_compute"):
        waiting = min(_DEFERRED_MICRO_BATCHES, layout.micro_batches)
        logits += waiting * layout.tokens * 2 * (shape.vocab + shape.hidden) / candidate.tp
    in_flight = pp + (pp - 1) / vp if vp > 1 else pp
    first = min(in_flight, layout.micro_batches) * stage
    last = min(pp - (pp - 1) / vp, layout.micro_batches) * stage
    return (last + working, logits) if last + logits >= first else (first + working, 0.0)
