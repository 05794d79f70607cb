"""What all the candidates of a study share: the model, the data and the machines."""

from dataclasses import dataclass, field

from nemo_tune.space.settings import Settings
from nemo_tune.spec import Gpu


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
