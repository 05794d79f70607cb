"""What NeMo's and Bridge's recipes have alike, as plain data. Nothing here needs Megatron."""

from collections.abc import Mapping
from typing import Any

from ....knobs import FOR_EXPERTS, OPTIONAL, Get, graph_scope, values_at
from ...worker.paths import Paths
from .knobs import BUCKET_SIZE, DDP_OVERLAPS, EXPERT_OVERLAPS, MODEL_OVERLAPS
from .shape import PER_LAYER

# The fields of the model's config that a rule or an estimate reads. `Options` has each.
MODEL_OPTIONS = (
    "add_bias_linear",
    "add_qkv_bias",
    "distribute_saved_activations",
    "gradient_accumulation_fusion",
    "hierarchical_context_parallel_sizes",
    "hybrid_override_pattern",
    "moe_expert_capacity_factor",
    "moe_pad_expert_input_to_capacity",
    "moe_shared_expert_overlap",
)
_USUAL_OPTIONS = {
    "ckpt_format": "torch_dist",
    "gradient_accumulation_fusion": True,
    "num_distributed_optimizer_instances": 1,
    "optimizer": "adam",
}
_OVERLAP_CHOICES = {
    **dict.fromkeys(("overlap_p2p_comm", *DDP_OVERLAPS), True),
    "bucket_size": BUCKET_SIZE,
}


def remarkable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a description's `options` should hold."""
    names = {path: path.rpartition(".")[2] for path in options}
    return {
        path: value
        for path, value in options.items()
        if value and value != _USUAL_OPTIONS.get(names[path]) and names[path] not in PER_LAYER
    }


def patterns_in(field: Get) -> dict[str, Any]:
    """The fields of the model's config that hold a value for each layer."""
    return {name: field(name) for name in PER_LAYER if isinstance(field(name), list | str)}


def knob_values(paths: Paths, get: Get) -> dict[str, Any]:
    """Each knob's value in the place that its row names, but for the precision's."""

    def field(name: str) -> Any:
        return get(f"{paths.model}.{name}")

    values = values_at(paths.places, get) | {"recompute_layers": recomputed_layers(field)}
    absent = ["nodes", "precision", "fp8_recipe", "fp8_params"]
    absent += [knob for knob in ("lora_rank", "lora_targets") if values[knob] is None]
    if not field("num_moe_experts"):
        absent += FOR_EXPERTS
    if isinstance(values["cp_comm_type"], list):  # one for each layer
        absent.append("cp_comm_type")
    if values["pp"] == 1:
        values["vp"] = 1
    if values["tp"] == 1:
        values["sequence_parallel"] = False
    values |= {"cuda_graphs": has_graphs(field), "cuda_graph_scope": graph_scope(field)}
    values["nccl_ep"] = flex_backend(field) == "ncclep"
    return {knob: value for knob, value in values.items() if knob not in absent}


def recomputed_layers(field: Get) -> int | None:
    in_blocks = field("recompute_granularity") == "full" and field("recompute_method") == "block"
    return field("recompute_num_layers") if in_blocks else None


def flex_backend(field: Get) -> str | None:
    if field("moe_token_dispatcher_type") != "flex":
        return None
    return "deepep" if field("moe_enable_deepep") else field("moe_flex_dispatcher_backend")


def has_graphs(field: Get) -> bool:
    is_named = field("cuda_graph_impl") not in (None, "none")
    return bool(is_named or field("enable_cuda_graph") or field("external_cuda_graph"))


def fp8_recipe_named(name: Any) -> str:
    """The knob's value for Megatron's name, which may be a member of its enum."""
    return str(getattr(name, "value", name) or "delayed").replace("tensorwise", "current")


def precision_values(field: Get, usual_recipe: str) -> dict[str, Any]:
    """From the precision's config of a recipe that trains in BF16."""
    if not field("fp8"):
        precision = "nvfp4" if field("fp4") else "bf16"
        return {"precision": precision, "fp8_recipe": usual_recipe, "fp8_params": True}
    return {
        "precision": "fp8",
        "fp8_recipe": fp8_recipe_named(field("fp8_recipe")),
        "fp8_params": bool(field("fp8_param_gather") or field("fp8_params")),
    }


def overlap_values(stated: Get, is_sharded: bool) -> dict[str, Any]:
    """An overlap callback or object switches on, where they can work, those that it leaves out."""
    knobs = [*MODEL_OVERLAPS, *DDP_OVERLAPS, "bucket_size"] if is_sharded else MODEL_OVERLAPS
    return {knob: bool(stated(field)) for knob, field in EXPERT_OVERLAPS.items()} | {
        knob: _OVERLAP_CHOICES.get(knob, False) if stated(knob) is None else stated(knob)
        for knob in knobs
    }


def without_unset(values: Mapping[str, Any]) -> dict[str, Any]:
    """An optional knob is described only where the recipe sets it."""
    return {k: v for k, v in values.items() if (k, v) not in OPTIONAL.items()}
