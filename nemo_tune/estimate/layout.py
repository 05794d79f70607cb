"""What one GPU holds and works on under a candidate: the sizes that time and memory share."""

from contextlib import suppress
from dataclasses import dataclass

from nemo_tune.estimate.efficiency import Efficiency, efficiency_of
from nemo_tune.estimate.model import LORA_RANK, Layer, adapter_weights, layer_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.pipeline_layout import layers_per_rank
from nemo_tune.space.scenario import Shape
from nemo_tune.spec import Gpu


@dataclass(slots=True)
class Layout:
    """A candidate's work on one GPU of its fullest pipeline stage."""

    candidate: Candidate
    shape: Shape
    layer: Layer
    gpu: Gpu
    efficiency: Efficiency
    link_domain: int
    seq_length: int
    micro_batches: int
    tokens: float  # of one micro batch
    layers: float
    last_layers: float  # of the last stage, which also computes the loss
    replicas: int  # GPUs that hold the same dense weights
    expert_replicas: int
    dense_weights: float  # the embedding included
    expert_weights: float
    adapter_weights: float  # LoRA's; 0 when every weight is trained
    recomputed: float  # the share of layers that run forwards twice
    recomputed_modules: list[str]  # the parts of every layer that do
    offloaded: float  # the share of layers whose activations wait in the host's memory
    sequence_split: int  # what sequence parallelism divides the norms and residuals by
    matmul_bytes: float  # of one operand: 2 in BF16, 1 in FP8, a half in NVFP4
    gradient_bytes: int
    fsdp: bool
    sharded_optimizer: bool


def layout_of(candidate: Candidate) -> Layout | None:
    scenario, knob = candidate.scenario, candidate.resolved.get
    shape, gpu, seq_length = scenario.shape, scenario.gpu, scenario.seq_length
    layer = shape and layer_of(scenario, shape)
    if not (shape and layer and gpu and seq_length and candidate.global_batch_size):
        return None
    tp, pp, cp = candidate.tp, candidate.pp, candidate.cp
    layers, last_layers = _stage_layers(candidate, shape.layers)
    last_layers += shape.mtp_layers
    layers = max(layers, last_layers)
    embeddings = 2 if pp == 1 and not shape.tied_embeddings else 1
    dense = layers * (layer.attention_weights + layer.dense_weights)
    adapters = 0.0
    if scenario.task == "lora":
        adapters = layers * adapter_weights(shape, layer, knob("lora_rank", LORA_RANK)) / tp
    recompute, fsdp = knob("recompute"), bool(knob("fsdp"))
    recomputed = 0.0
    modules: list[str] = []
    if recompute == "full":
        recomputed = min(1.0, (knob("recompute_layers") or layers) * candidate.vp / layers)
    elif recompute == "selective":
        modules = (candidate.value("recompute_modules") or "core_attn").split(",")
    expert_split = candidate.ep * candidate.etp
    return Layout(
        candidate=candidate,
        shape=shape,
        layer=layer,
        gpu=gpu,
        efficiency=efficiency_of(gpu, scenario.fused_kernels),
        link_domain=gpu.link_domain or scenario.gpus_per_node,
        seq_length=seq_length,
        micro_batches=candidate.micro_batches or 1,
        tokens=candidate.micro_batch_size * seq_length / cp,
        layers=layers,
        last_layers=last_layers,
        replicas=candidate.dp * cp,
        expert_replicas=max(1, candidate.gpus // (expert_split * pp)),
        dense_weights=(dense + embeddings * shape.vocab * shape.hidden) / tp,
        expert_weights=layers * layer.expert_weights / expert_split,
        adapter_weights=adapters,
        recomputed=recomputed,
        recomputed_modules=modules,
        offloaded=min(1.0, (candidate.value("offload_layers") or 0) / layers),
        sequence_split=tp if knob("sequence_parallel") else 1,
        matmul_bytes=_matmul_bytes(knob("precision"), gpu),
        gradient_bytes=2 if candidate.value("bf16_gradients") else 4,
        fsdp=fsdp,
        sharded_optimizer=fsdp or bool(knob("distributed_optimizer", True)),
    )


def _matmul_bytes(precision: str | None, gpu: Gpu) -> float:
    if precision == "nvfp4" and gpu.fp4_tflops:
        return 0.5
    return 1 if precision == "fp8" and gpu.fp8_tflops else 2


def _stage_layers(candidate: Candidate, layers: int) -> tuple[int, int]:
    """Those of the fullest stage, and of the last."""
    pp, knob = candidate.pp, candidate.resolved.get
    if pp == 1:
        return layers, layers
    if pipeline_layout := candidate.value("pipeline_layout"):
        with suppress(ValueError):  # a rule refuses such a layout, unless it is switched off
            counts = layers_per_rank(pipeline_layout, pp)
            return max(1, *counts), counts[-1]
    last = knob("last_stage_layers")
    ends = [count for count in (knob("first_stage_layers"), last) if count]
    middle = -((sum(ends) - layers) // (pp - len(ends))) if pp > len(ends) else 0
    fullest = max(1, middle, *ends)
    return fullest, last or fullest - bool(knob("loss_as_layer"))
