"""What all the candidates of a study share: the model, the data and the machines."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nemo_tune.space.settings import Settings
from nemo_tune.spec import Gpu

SHAPE_PATHS = {
    "model.config.num_layers": "layers",
    "model.config.hidden_size": "hidden",
    "model.config.ffn_hidden_size": "ffn_hidden",
    "model.config.num_attention_heads": "heads",
    "model.config.num_query_groups": "kv_heads",
    "model.config.vocab_size": "vocab",
    "model.config.gated_linear_unit": "gated_mlp",
    "model.config.share_embeddings_and_output_weights": "tied_embeddings",
    "model.config.num_moe_experts": "experts",
    "model.config.moe_router_topk": "top_k",
    "model.config.kv_channels": "head_size",
    "model.config.moe_ffn_hidden_size": "expert_ffn_hidden",
}
SEQ_LENGTH_PATHS = ("model.config.seq_length", "data.seq_length")
SIZE_PATHS = frozenset((*SHAPE_PATHS, *SEQ_LENGTH_PATHS))


@dataclass(frozen=True)
class Shape:
    """A model's sizes, under the names of `workload.model`."""

    layers: int
    hidden: int
    ffn_hidden: int
    heads: int
    kv_heads: int
    vocab: int
    gated_mlp: bool = True
    tied_embeddings: bool = False
    experts: int = 0
    top_k: int = 1
    # Known only from a recipe.
    head_size: int | None = None  # None: hidden / heads
    expert_ffn_hidden: int | None = None  # None: ffn_hidden
    shared_expert_ffn_hidden: int = 0
    expert_layers: int | None = None  # None: every layer of a model with experts


@dataclass(frozen=True)
class Scenario:
    shape: Shape | None = None
    seq_length: int | None = None
    task: str = "pretrain"
    packed: bool = False
    gpu: Gpu | None = None
    nodes: int = 1
    gpus_per_node: int = 8
    runs_worker: bool = False  # our worker applies the settings, not a command or a table
    defaults: Settings = field(default_factory=Settings)  # the values of knobs that are left out
    # Dotted recipe path → value: the overrides, and the recipe's options that a rule reads.
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    overridden: frozenset[str] = frozenset()  # the knobs and paths that the overrides set

    def resized(self, values: Mapping[str, Any]) -> "Scenario":
        """The scenario of a candidate whose dotted knobs change the shape or the sequence."""
        sizes = {path: values[path] for path in SIZE_PATHS & values.keys()}
        sizes = {path: size for path, size in sizes.items() if isinstance(size, int) and size > 0}
        fields: dict[str, Any] = {SHAPE_PATHS[p]: sizes[p] for p in SHAPE_PATHS if p in sizes}
        lengths = [sizes[path] for path in SEQ_LENGTH_PATHS if path in sizes]
        return replace(
            self,
            shape=self.shape and replace(self.shape, **fields),
            seq_length=lengths[-1] if lengths else self.seq_length,
        )
