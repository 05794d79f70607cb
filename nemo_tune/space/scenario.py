"""What all the candidates of a study share: the model, the data and the machines."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from nemo_tune.knobs import ROWS, blocks_in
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
    key_size: int = 0  # MLA: a key's size without its position, where that is not a value's
    gated_attention: bool = False
    expert_latent: int = 0  # the width to which tokens shrink on their way to the experts
    # Mamba's layers, of a pattern. 0: Megatron's defaults.
    mamba_heads: int = 0
    mamba_head_size: int = 0
    mamba_state: int = 0
    mamba_groups: int = 0
    linear_share: float = 0.0  # of the layers: linear attention (a gated delta net) stands in
    linear_key_heads: int = 0
    linear_value_heads: int = 0
    linear_key_size: int = 0
    linear_value_size: int = 0
    unsized: str = ""  # a kind of layer that no estimate covers

    @property
    def expert_width(self) -> int:
        return self.expert_ffn_hidden or self.ffn_hidden

    @property
    def has_dense_layers(self) -> bool:
        return not self.experts or (self.expert_layers or self.layers) < self.layers


@dataclass(frozen=True)
class Options:
    """Megatron's options that a rule or an estimate reads, as the recipe or a path sets them."""

    add_bias_linear: bool | None = None
    add_qkv_bias: bool | None = None
    distribute_saved_activations: bool | None = None
    gradient_accumulation_fusion: bool | None = None
    hierarchical_context_parallel_sizes: str | list[int] | None = None
    hybrid_override_pattern: str | None = None
    microbatch_group_size_per_vp_stage: int | None = None
    moe_expert_capacity_factor: float | None = None
    moe_grouped_gemm: bool | None = None
    moe_pad_expert_input_to_capacity: bool | None = None
    moe_shared_expert_overlap: bool | None = None
    num_distributed_optimizer_instances: int | None = None
    # What the long run needs, and trials do without.
    ckpt_format: str | None = None
    dist_ckpt_optim_fully_reshardable: bool | None = None
    finetune: bool | None = None
    load: str | None = None
    no_load_optim: bool | None = None
    optimizer: str | None = None
    optimizer_cpu_offload: bool | None = None
    pretrained_checkpoint: str | None = None
    rampup_batch_size: str | list[int] | None = None
    step_batch_size_schedule: str | None = None

    @property
    def loads_optimizer(self) -> bool:
        return bool(self.load and not (self.no_load_optim or self.finetune))


@dataclass(frozen=True)
class Release:
    """The framework's release that the jobs run."""

    name: str = "this release"  # as a message names it, such as NeMo 2.1
    core: tuple[int, int] = (0, 15)  # Megatron Core's
    lacks: frozenset[str] = frozenset()  # knobs that must stay off, and values: precision=nvfp4
    # MXFP8 parameters share the gradients' buffer, which the training loop must fill again.
    refills_mxfp8_params: bool = False
    overlaps_bf16_ends: bool = False  # TP's overlap has buffers for an FP8 model's BF16 layers

    def has(self, knob: str, value: Value) -> bool:
        if not value:
            return True
        is_later = knob in ROWS and self.core < ROWS[knob].since
        return not (is_later or knob in self.lacks or f"{knob}={value}" in self.lacks)


@dataclass(frozen=True)
class RecipePaths:
    """What a framework's dotted paths mean. Any other path only passes through to the job."""

    knobs: Mapping[str, str] = field(default_factory=dict)  # path: the knob's name
    # The paths that hold other words than their knob: the knob, and the way to its value.
    translations: Mapping[str, tuple[str, Callable[[Any], Any]]] = field(default_factory=dict)
    sizes: Mapping[str, str] = field(default_factory=dict)  # path: a field of Shape, or seq_length
    options: Mapping[str, str] = field(default_factory=dict)  # path: a field of Options
    own: frozenset[str] = frozenset()  # a command's names in braces that are no knob of the table

    @cached_property
    def meaningful(self) -> frozenset[str]:
        """The paths that change a candidate's scenario."""
        return frozenset((*self.sizes, *self.options, *self.translations))

    def options_in(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {self.options[path]: values[path] for path in values if path in self.options}

    def knob_at(self, path: str) -> str | None:
        return self.translations[path][0] if path in self.translations else self.knobs.get(path)

    def translated(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The knobs that these values set through a path with other words."""
        knobs: dict[str, Any] = {}
        for path, given in values.items():
            if path in self.translations:
                knob, translate = self.translations[path]
                if given is not True or not knobs.get(knob):  # a count says more than its switch
                    knobs[knob] = translate(given)
        if any(p.endswith(".recompute_method") and v == "uniform" for p, v in values.items()):
            knobs.pop("recompute_layers", None)  # it then counts the layers of a group
        return knobs


# Changes the values of the knobs that the chosen settings leave out, in place, so that they agree.
Settle = Callable[[dict[str, Any], Settings, "Scenario"], None]
# What a run must do before it goes on with these knobs changed, if anything.
ResumeStep = Callable[["Scenario", Collection[str]], str | None]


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
    has_recipe: bool = False  # NeMo's or Bridge's, for which NVIDIA has benchmarks
    defaults: Settings = field(default_factory=Settings)  # the values of knobs that are left out
    # Where the user's own job differs from those: it has FP16, or the study states another batch.
    own: Settings = field(default_factory=Settings)
    options: Options = field(default=Options(), hash=False)
    overridden: frozenset[str] = frozenset()  # the knobs and paths that the overrides set
    paths: RecipePaths = field(default=RecipePaths(), hash=False)
    settle: Settle | None = None
    resume_step: ResumeStep | None = field(default=None, compare=False)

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

    @property
    def pattern(self) -> str:
        """A hybrid's letter for each layer, without pipeline cuts or multi-token prediction."""
        return blocks_in(self.options.hybrid_override_pattern, self.layers)

    def under(self, values: Mapping[str, Any]) -> "Scenario":
        """The scenario of a candidate, whose dotted knobs may change sizes, options and knobs."""
        paths = self.paths
        if paths.meaningful.isdisjoint(values):
            return self
        sizes: dict[str, Any] = {
            name: values[path]
            for path, name in paths.sizes.items()
            if isinstance(values.get(path), int) and values[path] > 0
        }
        seq_length = sizes.pop("seq_length", self.seq_length)
        stated = paths.translated(values)
        return replace(
            self,
            defaults=Settings(self.defaults, **stated),
            overridden=self.overridden.union(stated),
            shape=self.shape and replace(self.shape, **sizes),
            seq_length=seq_length,
            options=replace(self.options, **paths.options_in(values)),
        )
