"""Peak memory of one GPU, in mixed precision with Adam.

Activations are counted tensor by tensor as in Korthikanti et al. (arXiv:2205.05198), with fused
attention, which keeps no score matrix.
"""

from typing import NamedTuple

from nemo_tune.estimate.layout import Layout

_GB = 2**30
_RUNTIME_GB = 2.0  # the CUDA context, NCCL's buffers and the libraries' workspaces
_FUSED_LOGIT_BYTES = 6  # NeMo's loss works in place on one FP32 copy of the BF16 logits
_PLAIN_LOGIT_BYTES = 16  # plain PyTorch: both, the log-softmax, and the gradients of both


class MemoryParts(NamedTuple):
    """In GB. The search learns a factor for each part."""

    weights: float
    gradients: float
    optimizer: float
    activations: float
    logits: float
    runtime: float
    unfused: float  # activations that plain PyTorch keeps, and NeMo's fused kernels do not


def memory_parts(layout: Layout) -> MemoryParts:
    held = layout.dense_weights + layout.expert_weights
    shard = layout.dense_weights / layout.replicas + layout.expert_weights / layout.expert_replicas
    trained, trained_shard = held, shard
    if layout.adapter_weights:
        trained, trained_shard = layout.adapter_weights, layout.adapter_weights / layout.replicas
    weight_bytes = 2
    if layout.fp8 and not layout.candidate.resolved.get("fp8_params"):
        weight_bytes = 4  # an FP8 copy and its transpose are cached beside the BF16 weights
    if layout.fsdp:
        held, trained = shard + 2 * held / layout.layers, trained_shard  # two layers gathered
    activations, logits = _activation_bytes(layout)
    unfused = 0.0
    if layout.shape.gated_mlp and not layout.candidate.scenario.runs_worker:
        unfused = sum(_activation_bytes(layout, keeps_gate=True)) - (activations + logits)
    return MemoryParts(
        weights=weight_bytes * held / _GB,
        gradients=4 * trained / _GB,
        optimizer=12 * (trained_shard if layout.sharded_optimizer else trained) / _GB,
        activations=activations / _GB,
        logits=logits / _GB,
        runtime=0.5 if layout.gpu.is_cpu else _RUNTIME_GB,
        unfused=unfused / _GB,
    )


def _activation_bytes(layout: Layout, keeps_gate: bool = False) -> tuple[float, float]:
    """The layers' activations and the logits, on the pipeline stage where they sum to most.

    Unless it is fused, a gated MLP keeps its activated gate for the product's gradient.
    """
    candidate, shape, layer = layout.candidate, layout.shape, layout.layer
    tp, pp, vp = candidate.tp, candidate.pp, candidate.vp
    stream = shape.hidden / layout.sequence_split
    mlp = (layer.dense_width + layer.routed_width) / tp
    matmul_inputs = (layer.blocks + layer.routed_copies) * stream + layer.query_width / tp + mlp
    others = (
        layer.blocks * stream
        + (layer.query_width + layer.key_value_width) / tp * (0.8 if layout.selective else 1)
        + (layer.mlp_matrices - 1 + keeps_gate) * mlp
    )
    whole = layout.tokens * ((1 if layout.fp8 else 2) * matmul_inputs + 2 * others)
    checkpoint = layout.tokens * 2 * stream
    stage = layout.layers * (whole + layout.recomputed * (checkpoint - whole))
    working = whole  # the layer whose backward pass is under way
    logit_bytes = _FUSED_LOGIT_BYTES if candidate.scenario.runs_worker else _PLAIN_LOGIT_BYTES
    logits = layout.tokens * logit_bytes * shape.vocab / tp
    in_flight = pp + (pp - 1) / vp if vp > 1 else pp
    first = min(in_flight, layout.micro_batches) * stage
    last = min(pp - (pp - 1) / vp, layout.micro_batches) * stage
    return (last + working, logits) if last + logits >= first else (first + working, 0.0)
