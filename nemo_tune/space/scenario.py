"""What all the candidates of a study share: the model, the data and the machines."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nemo_tune.space.settings import Settings, Value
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
    q_lora_rank: int = 0  # multi-latent attention (MLA). 0: queries are not compressed
    kv_lora_rank: int = 0  # 0: no MLA. With it, head_size is a value's size
    rope_head_size: int = 0  # MLA: the part of a query or key that carries its position
    mtp_layers: int = 0  # multi-token prediction
    window: int = 0  # sliding-window attention, in tokens. 0: none
    full_attention_every: int = 0  # with a window, every n-th layer sees the whole sequence

    @property
    def has_dense_layers(self) -> bool:
        return not self.experts or (self.expert_layers or self.layers) < self.layers


@dataclass(frozen=True)
class Options:
    """Megatron's options that a rule or an estimate reads, as the recipe or a path sets them."""

    add_bias_linear: bool | None = None
    cp_comm_type: str | list[str] | None = None
    cpu_offloading: bool | None = None
    cpu_offloading_num_layers: int | None = None
    distribute_saved_activations: bool | None = None
    gradient_accumulation_fusion: bool | None = None
    hierarchical_context_parallel_sizes: str | list[int] | None = None
    hybrid_override_pattern: str | None = None
    microbatch_group_size_per_vp_stage: int | None = None
    moe_enable_deepep: bool | None = None
    moe_expert_capacity_factor: float | None = None
    moe_grouped_gemm: bool | None = None
    moe_pad_expert_input_to_capacity: bool | None = None
    moe_shared_expert_overlap: bool | None = None
    moe_token_dispatcher_type: str | None = None
    num_distributed_optimizer_instances: int | None = None
    overlap_moe_expert_parallel_comm: bool | None = None
    pipeline_model_parallel_layout: str | list[Any] | None = None
    recompute_modules: str | list[str] | None = None
    use_precision_aware_optimizer: bool | None = None

    def of_knob(self, knob: str) -> Any:
        """The value of one of OPTION_KNOBS, in the knob's own spelling."""
        value = getattr(self, OPTION_KNOBS[knob])
        if knob == "offload_layers":
            return (self.cpu_offloading_num_layers or 1) if value else 0
        if knob == "recompute_modules" and isinstance(value, list):
            return ",".join(value)
        return value


# Knobs that a recipe path can set too, and the option that the path sets. Stored trials name such
# a path, so it stays a setting of its own and is no alias of the knob.
OPTION_KNOBS = {
    "pipeline_layout": "pipeline_model_parallel_layout",
    "moe_dispatcher": "moe_token_dispatcher_type",
    "deepep": "moe_enable_deepep",
    "recompute_modules": "recompute_modules",
    "offload_layers": "cpu_offloading",
    "cp_comm_type": "cp_comm_type",
    "precision_aware_optimizer": "use_precision_aware_optimizer",
}


@dataclass(frozen=True)
class Release:
    """The framework's release that the jobs run."""

    name: str = "this release"  # as a message names it, such as NeMo 2.1
    core: tuple[int, int] = (0, 15)  # Megatron Core's
    lacks: frozenset[str] = frozenset()  # knobs that must stay off, and values: precision=nvfp4
    # MXFP8 parameters share the gradients' buffer, which the training loop must fill again.
    refills_mxfp8_params: bool = False

    def has(self, knob: str, value: Value) -> bool:
        return not (value and (knob in self.lacks or f"{knob}={value}" in self.lacks))


@dataclass(frozen=True)
class RecipePaths:
    """What a framework's dotted paths mean. Any other path only passes through to the job."""

    knobs: Mapping[str, str] = field(default_factory=dict)  # path: the knob's name
    sizes: Mapping[str, str] = field(default_factory=dict)  # path: a field of Shape, or seq_length
    options: Mapping[str, str] = field(default_factory=dict)  # path: a field of Options
    own: frozenset[str] = frozenset()  # a command's names in braces that are no knob of the table

    def options_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {self.options[path]: values[path] for path in values if path in self.options}

    def knobs_under(self, values: Mapping[str, Any]) -> set[str]:
        """Those of OPTION_KNOBS that the paths among these values set."""
        options = self.options_in(values)
        return {knob for knob, option in OPTION_KNOBS.items() if option in options}

    def of_option(self, name: str) -> str | None:
        return next((path for path, option in self.options.items() if option == name), None)


# Changes the values of the knobs that the chosen settings leave out, in place, so that they agree.
Settle = Callable[[dict[str, Any], Settings, "Scenario"], None]


@dataclass(frozen=True)
class Scenario:
    shape: Shape | None = None
    # The model's name as NeMo's recipes have it, such as llama3_8b, or its Hugging Face type.
    model: str = ""
    release: Release = Release()
    seq_length: int | None = None
    task: str = "pretrain"
    packed: bool = False
    gpu: Gpu | None = None
    nodes: int = 1
    gpus_per_node: int = 8
    runs_worker: bool = False  # our worker applies the settings, not a command or a table
    fused_kernels: bool = False  # the job is known to run Megatron's fused kernels
    expert_defaults: bool = False  # false for a study that began without the experts' knobs
    defaults: Settings = field(default_factory=Settings)  # the values of knobs that are left out
    options: Options = field(default=Options(), hash=False)
    overridden: frozenset[str] = frozenset()  # the knobs and paths that the overrides set
    paths: RecipePaths = field(default=RecipePaths(), hash=False)
    settle: Settle | None = None

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def is_cpu(self) -> bool:
        return bool(self.gpu and self.gpu.is_cpu)

    @property
    def layers(self) -> int:
        """0 where the shape is unknown."""
        return self.shape.layers if self.shape else 0

    @property
    def experts(self) -> int:
        return self.shape.experts if self.shape else 0

    def under(self, values: Mapping[str, Any]) -> "Scenario":
        """The scenario of a candidate, whose dotted knobs may change sizes and options."""
        paths = self.paths
        if paths.sizes.keys().isdisjoint(values) and paths.options.keys().isdisjoint(values):
            return self
        sizes: dict[str, Any] = {
            name: size
            for path, name in paths.sizes.items()
            if isinstance(size := values.get(path), int) and size > 0
        }
        seq_length = sizes.pop("seq_length", self.seq_length)
        stated = paths.knobs_under(values)
        return replace(
            self,
            defaults=Settings({k: v for k, v in self.defaults.items() if k not in stated}),
            overridden=self.overridden | stated,
            shape=self.shape and replace(self.shape, **sizes),
            seq_length=seq_length,
            options=replace(self.options, **paths.options_in(values)),
        )
