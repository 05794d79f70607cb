"""A model's weights and arithmetic, before any split over GPUs."""

from functools import lru_cache
from typing import NamedTuple

from nemo_tune.space.scenario import Scenario, Shape

LORA_RANK = 32  # NeMo's default


class Layer(NamedTuple):
    """The model's average layer. Widths count values for each token."""

    blocks: int  # each has a norm and a residual
    query_width: float  # the mean of the queries and of attention's output
    key_value_width: float
    dense_width: float  # of the MLPs that every token passes
    shared_width: float  # the part of that which is shared experts
    routed_width: float  # of the experts that one token passes, together
    routed_copies: float  # how many times a token is sent to an expert
    mlp_matrices: int
    attention_weights: float
    dense_weights: float
    routed_weights: float  # that one token passes
    expert_weights: float  # of all the experts


def layer_of(scenario: Scenario, shape: Shape) -> Layer | None:
    """None for a model with a kind of layer that the estimates do not cover."""
    return _average_layer(shape, scenario.pattern)


@lru_cache(maxsize=64)
def _average_layer(shape: Shape, pattern: str) -> Layer | None:
    """Mamba and linear attention cost alike at any length, so each counts as an MLP."""
    shares = _shares(shape, pattern)
    if shape.unsized or not shares:
        return None
    query, key_value, attention_weights = (shares.attention * size for size in _attention(shape))
    expert = shares.experts * shape.expert_width
    shared = shares.experts * shape.shared_expert_ffn_hidden
    matrices = 3 if shape.gated_mlp else 2
    others = shares.mamba * _mamba_width(shape) + shares.linear * _linear_attention_width(shape)
    others += shares.experts * 2 * shape.expert_latent
    dense = shares.mlp * shape.ffn_hidden + shared + others / matrices
    one_expert = matrices * (shape.expert_latent or shape.hidden) * expert
    return Layer(
        blocks=1 if pattern else 2,
        query_width=query,
        key_value_width=key_value,
        dense_width=dense,
        shared_width=shared,
        routed_width=expert * shape.top_k,
        routed_copies=shares.experts * shape.top_k * (shape.expert_latent / shape.hidden or 1),
        mlp_matrices=matrices,
        attention_weights=attention_weights,
        dense_weights=matrices * shape.hidden * dense,
        routed_weights=one_expert * shape.top_k,
        expert_weights=one_expert * shape.experts,
    )


class _Shares(NamedTuple):
    """Of the layers, those that have each kind of block."""

    attention: float
    linear: float
    mamba: float
    mlp: float
    experts: float


_LETTERS = ("*+D", "G", "M", "-", "E")  # of each of those, in Megatron's patterns


def _shares(shape: Shape, pattern: str) -> _Shares | None:
    if not pattern:
        sparse = min(1, (shape.expert_layers or shape.layers) / shape.layers) * bool(shape.experts)
        return _Shares(1 - shape.linear_share, shape.linear_share, 0, 1 - sparse, sparse)
    if set(pattern) - set("".join(_LETTERS)):
        return None
    return _Shares(*(sum(map(pattern.count, letters)) / len(pattern) for letters in _LETTERS))


def _mamba_width(shape: Shape) -> float:
    """Mamba-2's weights over the hidden size (arXiv:2405.21060): z, x, B, C and dt in, and out."""
    head = shape.mamba_head_size or 64
    inner = shape.mamba_heads * head or 2 * shape.hidden
    return 3 * inner + 2 * (shape.mamba_groups or 8) * (shape.mamba_state or 128) + inner / head


def _linear_attention_width(shape: Shape) -> float:
    """A gated delta net's (arXiv:2412.06464): q, k, v, a gate and two rates in, and out."""
    heads = shape.linear_value_heads or 32  # these defaults are Megatron's
    keys = (shape.linear_key_heads or 16) * (shape.linear_key_size or 128)
    return 2 * keys + 3 * heads * (shape.linear_value_size or 128) + 2 * heads


def _attention(shape: Shape) -> tuple[float, float, float]:
    """Layer's query_width, key_value_width and attention_weights."""
    head = shape.head_size or shape.hidden / shape.heads
    values = shape.heads * head
    if not shape.kv_lora_rank:
        key_value = 2 * shape.kv_heads * head
        return values, key_value, shape.hidden * ((2 + shape.gated_attention) * values + key_value)
    # Multi-latent attention (arXiv:2405.04434) projects down to a low rank, and up to every head.
    keys = shape.heads * (shape.key_size or head)
    queries = keys + shape.heads * shape.rope_head_size
    weights = shape.q_lora_rank * (shape.hidden + queries) or shape.hidden * queries
    weights += shape.kv_lora_rank * (shape.hidden + keys + values)
    weights += shape.hidden * (shape.rope_head_size + values)
    return (queries + values) / 2, queries + values, weights


def attended_tokens(shape: Shape, seq_length: int) -> float:
    """How many tokens the average token of the average layer sees. Attention is causal."""
    if not 0 < shape.window < seq_length:
        return seq_length / 2
    full = 1 / shape.full_attention_every if shape.full_attention_every else 0
    windowed = shape.window - shape.window**2 / (2 * seq_length)
    return full * seq_length / 2 + (1 - full) * windowed


def adapter_weights(shape: Shape, layer: Layer, rank: int) -> float:
    """LoRA's weights in one layer, with an adapter on each of its four linear maps."""
    mlp = layer.mlp_matrices * (layer.dense_width + layer.routed_width)
    return rank * (
        2 * layer.blocks * shape.hidden + 2 * layer.query_width + layer.key_value_width + mlp
    )


def model_flops_per_step(scenario: Scenario, global_batch_size: int | None) -> float | None:
    """The arithmetic that a step needs, recomputation aside, as NVIDIA's benchmarks count it.

    A weight costs 2 FLOPs a token forwards and 4 backwards; frozen, it saves the 2 of its own
    gradient. Each further token that is predicted costs a layer and the logits again.
    """
    shape, seq_length = scenario.shape, scenario.seq_length
    layer = shape and layer_of(scenario, shape)
    if not (shape and layer and seq_length and global_batch_size):
        return None
    layers = shape.layers + shape.mtp_layers
    weights = layers * (layer.attention_weights + layer.dense_weights + layer.routed_weights)
    weights += (1 + shape.mtp_layers) * shape.vocab * shape.hidden
    linear = 6 * weights
    if scenario.task == "lora":
        rank = scenario.defaults.get("lora_rank", LORA_RANK)
        linear = 4 * weights + 6 * layers * adapter_weights(shape, layer, rank)
    attention = 12 * layers * attended_tokens(shape, seq_length) * layer.query_width
    return float(global_batch_size * seq_length * (linear + attention))
