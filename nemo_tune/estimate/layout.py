"""What one GPU holds and works on under a candidate: the sizes that time and memory share."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nemo_tune.space.candidate import Candidate
from nemo_tune.space.scenario import Scenario, Shape
from nemo_tune.spec import Gpu

_LORA_RANK = 32  # NeMo's default


class Layer(NamedTuple):
    """The model's average layer, before any split. Widths count values for each token."""

    blocks: int  # each has a norm and a residual
    query_width: float
    key_value_width: float
    dense_width: float  # of the MLPs that every token passes
    routed_width: float  # of the experts that one token passes, together
    routed_copies: float  # how many times a token is sent to an expert
    mlp_matrices: int
    attention_weights: float
    dense_weights: float
    routed_weights: float  # that one token passes
    expert_weights: float  # of all the experts

    @property
    def active_weights(self) -> float:
        return self.attention_weights + self.dense_weights + self.routed_weights


def layer_of(scenario: Scenario, shape: Shape) -> Layer:
    pattern = str(scenario.options.hybrid_override_pattern or "")
    # Hyena's pattern has other letters, and each of its layers has an MLP, as a transformer's does.
    return _average_layer(shape, pattern if set(pattern) <= set("*-M") else "")


@lru_cache(maxsize=64)
def _average_layer(shape: Shape, pattern: str) -> Layer:
    """Each layer of a hybrid model is one block: attention (*), an MLP (-) or Mamba (M)."""
    attention, mlp, mamba = (
        [pattern.count(k) / len(pattern) for k in "*-M"] if pattern else (1, 1, 0)
    )
    head = attention * (shape.head_size or shape.hidden / shape.heads)
    query, key_value = shape.heads * head, 2 * shape.kv_heads * head
    sparse = (shape.expert_layers or shape.layers) / shape.layers if shape.experts else 0.0
    expert = sparse * (shape.expert_ffn_hidden or shape.ffn_hidden)
    matrices = 3 if shape.gated_mlp else 2
    dense = mlp * (1 - sparse) * shape.ffn_hidden + sparse * shape.shared_expert_ffn_hidden
    dense += mamba * 6.5 * shape.hidden / matrices  # as an MLP of Mamba's 6.5 h² weights
    return Layer(
        blocks=1 if pattern else 2,
        query_width=query,
        key_value_width=key_value,
        dense_width=dense,
        routed_width=expert * shape.top_k,
        routed_copies=sparse * shape.top_k,
        mlp_matrices=matrices,
        attention_weights=shape.hidden * (2 * query + key_value),
        dense_weights=matrices * shape.hidden * dense,
        routed_weights=matrices * shape.hidden * expert * shape.top_k,
        expert_weights=matrices * shape.hidden * expert * shape.experts,
    )


def _adapter_weights(shape: Shape, layer: Layer, rank: int) -> float:
    """LoRA's weights in one layer, with an adapter on each of its four linear maps."""
    mlp = layer.mlp_matrices * (layer.dense_width + layer.routed_width)
    return rank * (
        2 * layer.blocks * shape.hidden + 2 * layer.query_width + layer.key_value_width + mlp
    )


def model_flops_per_step(scenario: Scenario, global_batch_size: int | None) -> float | None:
    """The arithmetic that a step needs, recomputation aside, as MFU counts it.

    A weight costs 2 FLOPs a token forwards and 4 backwards; frozen, it saves the 2 of its own
    gradient. Attention is causal, so half of its matrix counts.
    """
    shape, seq_length = scenario.shape, scenario.seq_length
    if not (shape and seq_length and global_batch_size):
        return None
    layer = layer_of(scenario, shape)
    weights = shape.layers * layer.active_weights + shape.vocab * shape.hidden
    linear = 6 * weights
    if scenario.task == "lora":
        rank = scenario.defaults.get("lora_rank", _LORA_RANK)
        linear = 4 * weights + 6 * shape.layers * _adapter_weights(shape, layer, rank)
    attention = 6 * shape.layers * seq_length * layer.query_width
    return float(global_batch_size * seq_length * (linear + attention))


@dataclass(slots=True)
class Layout:
    """A candidate's work on one GPU of its fullest pipeline stage."""

    candidate: Candidate
    shape: Shape
    layer: Layer
    gpu: Gpu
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
    selective: bool
    sequence_split: int  # what sequence parallelism divides the norms and residuals by
    fp8: bool
    fsdp: bool
    sharded_optimizer: bool


def layout_of(candidate: Candidate) -> Layout | None:
    scenario, knob = candidate.scenario, candidate.resolved.get
    shape, gpu, seq_length = scenario.shape, scenario.gpu, scenario.seq_length
    if not (shape and gpu and seq_length and candidate.global_batch_size):
        return None
    tp, pp, cp = candidate.tp, candidate.pp, candidate.cp
    layer = layer_of(scenario, shape)
    last = knob("last_stage_layers")
    layers = _fullest_stage(shape.layers, pp, knob("first_stage_layers"), last)
    embeddings = 2 if pp == 1 and not shape.tied_embeddings else 1
    dense = layers * (layer.attention_weights + layer.dense_weights)
    adapters = 0.0
    if scenario.task == "lora":
        adapters = layers * _adapter_weights(shape, layer, knob("lora_rank", _LORA_RANK)) / tp
    recompute, fsdp = knob("recompute"), bool(knob("fsdp"))
    recomputed = 0.0
    if recompute == "full":
        recomputed = min(1.0, (knob("recompute_layers") or layers) * candidate.vp / layers)
    expert_split = candidate.ep * candidate.etp
    return Layout(
        candidate=candidate,
        shape=shape,
        layer=layer,
        gpu=gpu,
        seq_length=seq_length,
        micro_batches=candidate.micro_batches or 1,
        tokens=candidate.micro_batch_size * seq_length / cp,
        layers=layers,
        last_layers=layers if pp == 1 else last or layers - bool(knob("loss_as_layer")),
        replicas=candidate.dp * cp,
        expert_replicas=max(1, candidate.gpus // (expert_split * pp)),
        dense_weights=(dense + embeddings * shape.vocab * shape.hidden) / tp,
        expert_weights=layers * layer.expert_weights / expert_split,
        adapter_weights=adapters,
        recomputed=recomputed,
        selective=recompute == "selective",
        sequence_split=tp if knob("sequence_parallel") else 1,
        fp8=knob("precision") == "fp8" and gpu.fp8_tflops is not None,
        fsdp=fsdp,
        sharded_optimizer=fsdp or bool(knob("distributed_optimizer", True)),
    )


def _fullest_stage(layers: int, pp: int, first: int | None, last: int | None) -> int:
    ends = [count for count in (first, last) if count] if pp > 1 else []
    middle = -((sum(ends) - layers) // (pp - len(ends))) if pp > len(ends) else 0
    return max(1, middle, *ends)
