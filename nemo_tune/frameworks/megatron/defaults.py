"""The values of the knobs that a study leaves out, which follow from those that it chooses."""

from collections.abc import Mapping
from typing import Any

from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.space.stages import STAGE_KNOBS, Stages, fitting_stages
from nemo_tune.spec.gpus import Gpu

FSDP_NEEDS = ("distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather")
# These need CUDA, Transformer Engine or Apex.
GPU_SWITCHES = ("tp_comm_overlap", "cuda_graphs", "fsdp", "defer_embedding_wgrad_compute")
_USUAL = (
    "tp",
    "pp",
    "cp",
    "vp",
    "ep",
    "micro_batch_size",
    "sequence_parallel",
    "recompute",
    "precision",
)


def usual_space(scenario: Scenario) -> dict[str, Any]:
    has_experts = scenario.shape and scenario.shape.experts
    return {name: "auto" for name in _USUAL if name != "ep" or has_experts}


def settle(values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
    _settle_left_out(values, chosen, scenario)
    if scenario.runs_worker and scenario.shape:
        _settle_stages(values, chosen, scenario, scenario.shape.layers)
    _drop_idle(values, scenario)
    if "etp" in values and values["etp"] is None:
        values["etp"] = values.get("tp", 1)  # as Megatron takes it


def _settle_left_out(values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
    """Change the recipe's values that the chosen settings rule out."""

    def follow(knob: str, value: Any) -> None:
        if knob in values and knob not in chosen:
            values[knob] = value

    if values.get("tp", 1) == 1:
        follow("sequence_parallel", False)
    elif scenario.shape and scenario.shape.experts:
        follow("sequence_parallel", True)  # Megatron trains experts under TP only with it
    if not values.get("sequence_parallel"):
        follow("tp_comm_overlap", False)

    if values.get("pp", 1) == 1:
        follow("vp", 1)
    if values.get("vp", 1) == 1:
        follow("overlap_p2p_comm", False)
    if values.get("pp", 1) == 1 or values.get("fsdp"):
        follow("defer_embedding_wgrad_compute", False)

    if values.get("fsdp"):
        for knob in FSDP_NEEDS:
            follow(knob, True)
    if chosen.get("overlap_param_gather"):
        follow("overlap_grad_reduce", True)
    if not (values.get("distributed_optimizer") and values.get("overlap_grad_reduce")):
        follow("overlap_param_gather", False)

    if chosen.get("recompute_layers"):
        follow("recompute", "full")
    if chosen.get("cuda_graphs"):
        follow("recompute", "none")
    elif values.get("recompute", "none") != "none":
        follow("cuda_graphs", False)

    if values.get("precision") == "fp8":
        if values.get("fp8_recipe") == "delayed" and recomputes_norms(values, scenario):
            follow("fp8_recipe", "current")
        unsharded = not values.get("distributed_optimizer") and scenario.task != "lora"
        if unsharded or values.get("fp8_recipe") == "blockwise":
            follow("fp8_params", False)

    if scenario.gpu and scenario.gpu.is_cpu:
        follow("precision", "bf16")
        for knob in GPU_SWITCHES:
            follow(knob, False)


def implied_env(resolved: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
    """For a recipe: what NeMo's performance plugin sets so that TP's and CP's traffic overlaps."""
    has_traffic = resolved.get("tp", 1) * resolved.get("cp", 1) > 1
    if not (gpu and has_traffic) or gpu.is_cpu or resolved.get("fsdp"):
        return {}
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "32" if gpu.mxfp8 else "1"}  # Blackwell, or older


def recomputes_norms(values: Mapping[str, Any], scenario: Scenario) -> bool:
    """Whether a norm or an activation is recomputed, which FP8's delayed scaling cannot follow."""
    modules = str(scenario.options.recompute_modules)
    return values.get("recompute") == "selective" and (
        "layernorm" in modules or "moe_act" in modules
    )


def _settle_stages(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, layers: int
) -> None:
    """Split the layers over the pipeline in a way that fits, where the study leaves it open."""
    pp, vp, defaults = values.get("pp", 1), values.get("vp", 1), scenario.defaults
    recipes_pipeline = pp == defaults.get("pp") and vp == defaults.get("vp")
    has_layout = scenario.options.pipeline_model_parallel_layout
    path = scenario.paths.of_option("pipeline_model_parallel_layout")
    studys_layout = path in chosen or path in scenario.overridden
    if has_layout and (recipes_pipeline or studys_layout):
        values.update(zip(STAGE_KNOBS, Stages.of(chosen), strict=True))
        return
    if has_layout and path:
        values[path] = None
    fixed = tuple(
        (place, values[knob])
        for place, knob in enumerate(STAGE_KNOBS)
        if knob in chosen or (pp > 1 and knob in scenario.overridden)
    )
    preferred = Stages.of(defaults) if recipes_pipeline else Stages()
    values.update(zip(STAGE_KNOBS, fitting_stages(layers, pp, vp, preferred, fixed), strict=True))


def _drop_idle(values: dict[str, Any], scenario: Scenario) -> None:
    """Forget the knobs that do nothing here, so that their values make no new candidates."""
    if values.get("precision") == "bf16":
        values.pop("fp8_recipe", None)
        values.pop("fp8_params", None)
    if values.get("recompute") == "full" and (count := values.get("recompute_layers")) is not None:
        chunks = values.get("pp", 1) * values.get("vp", 1)
        if count == 0:
            values["recompute"] = "none"
        elif scenario.runs_worker and scenario.shape and scenario.shape.layers <= count * chunks:
            uneven = values["first_stage_layers"] or values["last_stage_layers"]
            values["recompute_layers"] = count if uneven else None
    if values.get("recompute") in ("none", "selective"):
        values.pop("recompute_layers", None)
