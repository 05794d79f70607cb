"""One row for each knob: its values, what it changes besides speed, and where frameworks keep it.

Jobs import this file too, so it needs nothing but the standard library of Python 3.10.
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

Value = bool | int | float | str | None
# What a setting changes besides speed. Of a dotted path or a variable that is unknown.
# `checkpoint` is its format, and `layout` is how one format is split over the GPUs.
Affects = Literal["nothing", "numerics", "checkpoint", "layout", "batch", "unknown"]
Get = Callable[[str], Any]  # a path → what is there, or None


@dataclass(frozen=True)
class Place:
    """Where a framework keeps a knob: a dotted path, or the name of a Megatron-LM argument."""

    path: str
    read: Callable[[Any], Any] | None = None  # what is there → the knob's value, if they differ
    write: Callable[[Any], Any] | None = None  # and the other way
    switch: str = ""  # another path, which must be on for this one to count

    def fields(self, value: Any) -> dict[str, Any]:
        """What the paths hold when the knob has this value."""
        switch = {self.switch: bool(value)} if self.switch else {}
        return switch | {self.path: self.write(value) if self.write else value}


@dataclass(frozen=True)
class KnobRow:
    name: str
    kind: Literal["count", "switch", "choice", "text", "any"]
    affects: Affects
    about: str = ""  # for the manual
    aliases: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    default: Value = None  # where a job leaves it unset
    nullable: bool = False  # a study may write null for the default
    least: int = 1  # of a count
    automatic: tuple[Value, ...] = ()  # space/automatic.py has those that follow from the model
    nvidia: Value = None  # NVIDIA's value for every job that has none
    needs_gpu: bool = False  # CUDA, Transformer Engine or Apex
    # An optional knob is among a candidate's settings only where it is chosen or changed. Every
    # new knob is one, so that stored trials still match their candidates.
    optional: bool = False
    since: tuple[int, int] = (0, 0)  # the first release of Megatron Core in which it works
    for_experts: bool = False  # it does nothing in a dense model
    nemo: Place | None = None
    bridge: Place | None = None
    flag: Place | None = None  # Megatron-LM's
    live: Place | None = None  # read back in the job, from Megatron's model, ddp or optimizer

    def value_at(self, place: Place, get: Get) -> Any:
        found = get(place.path)
        if found is None or (place.switch and not get(place.switch)):
            return self.default
        value = place.read(found) if place.read else found
        if self.kind == "text" and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        return bool(value) if self.kind == "switch" else value or self.default


# Each of Megatron's configs: its path in NeMo, in Bridge, and among a job's live objects.
_CONFIGS = {
    "layout": ("trainer.strategy", "model", "model"),  # NeMo's strategy overwrites the model's
    "model": ("model.config", "model", "model"),
    "precision": ("trainer.plugins", "mixed_precision", "model"),
    "ddp": ("trainer.strategy.ddp", "ddp", "ddp"),
    "optimizer": ("optim.config", "optimizer", "optimizer"),
    "batch": ("data", "train", None),
    "peft": ("peft", "peft", None),
}
_LAYER_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}


def names_in(text: str) -> list[str]:
    """The names in a knob that joins them by commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def layout_text(layout: Any) -> Any:
    """Megatron's string for a pipeline layout, which it may hold as lists or as an object."""
    layout = getattr(layout, "input_data", layout)
    if not isinstance(layout, list | tuple):
        return layout
    return "|".join("".join(_LAYER_LETTERS.get(layer, "?") for layer in chunk) for chunk in layout)


def blocks_in(pattern: Any, layers: int = 0) -> str:
    """A hybrid pattern's layers. In it | ends a chunk, and / starts multi-token prediction.

    `layers` cuts it to that depth, or repeats its last.
    """
    blocks = str(pattern or "").partition("/")[0].replace("|", "")
    return (blocks + blocks[-1:] * layers)[: layers or None]


def graph_scope(field: Get) -> str | None:
    """What a config's CUDA graphs cover. The modules may be text, or members of an enum."""
    kind = field("cuda_graph_impl")
    if kind in (None, "none"):
        return None
    given = [field("cuda_graph_modules"), field("cuda_graph_scope")]
    names = set(re.findall(r"\b[a-z][a-z_]+", str(given))) - {"full"}
    if "full_iteration" in (kind, *names):
        return "step"
    return ",".join(sorted(names)) or "layer"


# A place's `read` is no lambda: a scenario holds it, and Optuna's users pickle their samplers.
def equals(word: str) -> Callable[[Any], bool]:
    return partial(operator.eq, word)


def _itself(value: Any) -> Any:
    return value


def _is_named(kind: Any) -> bool:
    return kind not in (None, "none")


def _precision_of(fp8_format: Any) -> str:
    return "fp8" if fp8_format else "bf16"


def _field(config: str, name: str, switch: str = "", **words: Any) -> dict[str, Any]:
    """The places of a knob that is one field of a config, under one name in every framework."""
    places = {"flag": Place(name, **words)}
    for key, owner in zip(("nemo", "bridge", "live"), _CONFIGS[config], strict=True):
        if owner:
            places[key] = Place(f"{owner}.{name}", switch=switch and f"{owner}.{switch}", **words)
    return places


def _row(name: str, kind: Any, affects: Affects, *places: Any, **more: Any) -> KnobRow:
    """`places` come from `_field`. A place among `more` stands in for one of them."""
    usual: dict[str, Any] = {"automatic": more.get("choices", ())}
    if kind == "switch":
        usual = {"default": False, "automatic": (False, True)}
    return KnobRow(name, kind, affects, **(usual | dict(*places) | more))


def _size(name: str, affects: Affects, field: str, write: Any = None, **more: Any) -> KnobRow:
    aliases = tuple(dict.fromkeys((field, field.replace("_model", ""))))
    usual = _field("layout", field, write=write) | {"default": 1, "aliases": aliases}
    return _row(name, "count", affects, usual, **more)


def _for_experts(name: str, field: str, since: int, **more: Any) -> KnobRow:
    usual = {"optional": True, "needs_gpu": True, "for_experts": True, "since": (0, since)}
    places = _field("model", field) | {"aliases": (field,)} if field else {}
    return _row(name, "switch", "nothing", places, **usual, **more)


# In the order in which they are written: a later knob's flags may depend on an earlier one's.
_ROWS = (
    _row("switches", "choice", "nothing", choices=("recipe", "nvidia", "benchmark"), automatic=(),
         about="whose values the switches have that are left out"),
    _row("nodes", "count", "nothing", aliases=("num_nodes",), nemo=Place("trainer.num_nodes")),
    _size("tp", "layout", "tensor_model_parallel_size"),
    _size("pp", "layout", "pipeline_model_parallel_size"),
    _size("cp", "nothing", "context_parallel_size"),
    _size("ep", "layout", "expert_model_parallel_size"),
    _size("etp", "layout", "expert_tensor_parallel_size", default=None, nullable=True,
          about="null follows `tp`"),
    _row("micro_batch_size", "count", "nothing", _field("batch", "micro_batch_size"),
         aliases=("mbs",), default=1),
    _row("global_batch_size", "count", "batch", _field("batch", "global_batch_size"),
         aliases=("gbs",)),
    _row("sequence_parallel", "switch", "nothing", _field("layout", "sequence_parallel"),
         aliases=("sp",)),
    _size("first_stage_layers", "layout", "num_layers_in_first_pipeline_stage",
          default=None, nullable=True, flag=Place("decoder_first_pipeline_num_layers")),
    _size("last_stage_layers", "layout", "num_layers_in_last_pipeline_stage",
          default=None, nullable=True, flag=Place("decoder_last_pipeline_num_layers")),
    _row("embedding_as_layer", "switch", "layout",
         _field("layout", "account_for_embedding_in_pipeline_split"),
         aliases=("account_for_embedding_in_pipeline_split",)),
    _row("loss_as_layer", "switch", "layout",
         _field("layout", "account_for_loss_in_pipeline_split"),
         aliases=("account_for_loss_in_pipeline_split",)),
    _row("pipeline_layout", "text", "layout",
         _field("layout", "pipeline_model_parallel_layout", read=layout_text),
         flag=Place("pipeline_model_parallel_layout"), aliases=("pipeline_model_parallel_layout",),
         nullable=True, about="Megatron's layout string, which sets `vp`"),
    _size("vp", "layout", "virtual_pipeline_model_parallel_size", nullable=True,
          write=lambda chunks: chunks if chunks > 1 else None, about="chunks in each stage"),
    _row("overlap_p2p_comm", "switch", "nothing", _field("model", "overlap_p2p_comm")),
    _row("recompute", "choice", "nothing",
         _field("model", "recompute_granularity", write=lambda k: None if k == "none" else k),
         aliases=("recompute_granularity",), choices=("none", "selective", "full"),
         default="none", nullable=True),
    _row("recompute_layers", "count", "nothing",
         _field("model", "recompute_num_layers", read=_itself),
         aliases=("recompute_num_layers",), nullable=True, least=0,
         about="of each chunk, in full recompute; null is all"),
    _row("recompute_modules", "text", "nothing",
         _field("model", "recompute_modules", write=names_in), default="core_attn",
         about="in selective recompute, such as `mla_up_proj,layernorm`"),
    _row("offload_layers", "count", "nothing",
         _field("model", "cpu_offloading_num_layers", switch="cpu_offloading"),
         aliases=("cpu_offloading_num_layers",), default=0, nullable=True, least=0, needs_gpu=True,
         about="whose activations move to the CPU"),
    _row("precision", "choice", "numerics", choices=("bf16", "fp8", "nvfp4"), flag=Place("fp8"),
         nemo=Place("trainer.plugins.fp8", read=_precision_of)),
    _row("fp8_recipe", "choice", "numerics", _field("precision", "fp8_recipe"), live=None,
         choices=("delayed", "current", "blockwise", "mxfp8"), default="delayed"),
    _row("fp8_params", "switch", "numerics", _field("precision", "fp8_param_gather"), live=None,
         aliases=("fp8_param", "fp8_param_gather"), about="parameters are kept in FP8"),
    _row("bf16_end_layers", "switch", "numerics", _field("precision", "first_last_layers_bf16"),
         optional=True, about="the first and last layers are not quantized"),
    _row("bf16_gradients", "switch", "numerics",
         _field("precision", "grad_reduce_in_fp32", read=operator.not_, write=operator.not_),
         flag=Place("grad_reduce_in_bf16"), live=Place("ddp.grad_reduce_in_fp32", operator.not_),
         optional=True, about="gradients are summed in BF16"),
    _row("te_cross_entropy", "switch", "numerics",
         _field("model", "cross_entropy_fusion_impl",
                read=equals("te"), write=lambda on: "te" if on else "native"),
         optional=True, needs_gpu=True, about="Transformer Engine's kernel"),
    _row("fsdp", "switch", "checkpoint", needs_gpu=True, flag=Place("use_torch_fsdp2"),
         nemo=Place("trainer.strategy.fsdp", bool, lambda on: "megatron" if on else None),
         bridge=Place("ddp.use_megatron_fsdp")),
    _row("distributed_optimizer", "switch", "checkpoint",
         _field("optimizer", "use_distributed_optimizer"), aliases=("use_distributed_optimizer",)),
    _row("overlap_grad_reduce", "switch", "nothing", _field("ddp", "overlap_grad_reduce")),
    _row("overlap_param_gather", "switch", "nothing", _field("ddp", "overlap_param_gather")),
    # Megatron forgets the size where gradients do not overlap, so it is not read back.
    _row("bucket_size", "count", "nothing", _field("ddp", "bucket_size"), live=None,
         flag=Place("ddp_bucket_size"), nullable=True, optional=True,
         about="parameters whose gradients are sent together"),
    _row("precision_aware_optimizer", "switch", "checkpoint",
         _field("optimizer", "use_precision_aware_optimizer"),
         aliases=("use_precision_aware_optimizer",), needs_gpu=True),
    _row("tp_comm_overlap", "switch", "nothing", _field("model", "tp_comm_overlap"),
         needs_gpu=True),
    _row("defer_embedding_wgrad_compute", "switch", "nothing",
         _field("model", "defer_embedding_wgrad_compute"), needs_gpu=True),
    _row("cp_comm_type", "choice", "nothing", _field("model", "cp_comm_type"), default="p2p",
         choices=("p2p", "all_gather", "a2a", "a2a+p2p"), automatic=("p2p", "all_gather", "a2a")),
    _row("moe_dispatcher", "choice", "nothing", _field("model", "moe_token_dispatcher_type"),
         aliases=("moe_token_dispatcher_type",), choices=("allgather", "alltoall", "flex"),
         for_experts=True, about="`flex` alone is HybridEP"),
    _row("deepep", "switch", "nothing", _field("model", "moe_enable_deepep"),
         flag=Place("moe_token_dispatcher_type"), aliases=("moe_enable_deepep",), needs_gpu=True,
         for_experts=True),
    # Core 0.19 has it too, but there a job crashes when its router overfills a GPU.
    _for_experts("nccl_ep", "", 21,
                 flag=Place("moe_flex_dispatcher_backend", equals("ncclep"),
                            lambda on: "ncclep" if on else "hybridep")),
    _for_experts("expert_overlap", "overlap_moe_expert_parallel_comm", 14),
    _for_experts("delay_wgrad", "delay_wgrad_compute", 14),
    _for_experts("permute_fusion", "moe_permute_fusion", 12),
    _for_experts("router_fusion", "moe_router_fusion", 14),
    _for_experts("expert_fusion", "use_transformer_engine_op_fuser", 18, nemo=None),
    _row("experimental_kernels", "switch", "nothing", optional=True, needs_gpu=True,
         about="multi-latent attention's fused RoPE, in a recipe"),
    _row("gc_interval", "count", "nothing", aliases=("gc_interval_train",), nullable=True,
         bridge=Place("train.manual_gc_interval", None, lambda n: n or 0, "train.manual_gc"),
         flag=Place("manual_gc_interval", switch="manual_gc"), nvidia=100,
         about="steps between garbage collections"),
    _row("cuda_graphs", "switch", "nothing", aliases=("enable_cuda_graph",), needs_gpu=True,
         nemo=Place("model.config.enable_cuda_graph"), flag=Place("external_cuda_graph"),
         bridge=Place("model.cuda_graph_impl", read=_is_named)),
    _row("cuda_graph_scope", "text", "nothing", flag=Place("cuda_graph_impl"), nullable=True,
         optional=True, needs_gpu=True, since=(0, 16),
         about="`layer`, modules such as `attn,moe_router`, or `step`, which checks no loss"),
    _row("benchmark", "text", "nothing", optional=True, nullable=True,
         about="NVIDIA's benchmark recipe in Bridge, whose other fields of speed the job takes"),
    _row("benchmark_numerics", "switch", "numerics", optional=True,
         about="it takes the rest of that recipe too"),
    _row("lora_rank", "count", "numerics", _field("peft", "dim"), flag=None, automatic=(8, 16, 32)),
    _row("lora_targets", "text", "numerics", _field("peft", "target_modules", write=names_in),
         flag=None, aliases=("target_modules",), about="such as `linear_qkv,linear_proj`"),
)  # fmt: skip
ROWS = {row.name: row for row in _ROWS}
OPTIONAL = {row.name: row.default for row in _ROWS if row.optional}

FOR_EXPERTS = tuple(row.name for row in _ROWS if row.for_experts)


def places_in(framework: Literal["nemo", "bridge", "flag", "live"]) -> dict[str, Place]:
    return {row.name: place for row in ROWS.values() if (place := getattr(row, framework))}


def has_bf16_ends(knob: Get) -> bool:
    """Whether a job keeps its end layers in BF16. Megatron has none under delayed scaling."""
    is_scaled_now = knob("precision") == "fp8" and knob("fp8_recipe") != "delayed"
    return bool(knob("bf16_end_layers") and (is_scaled_now or knob("precision") == "nvfp4"))


def values_at(places: Mapping[str, Place], get: Get) -> dict[str, Any]:
    return {knob: ROWS[knob].value_at(place, get) for knob, place in places.items()}
