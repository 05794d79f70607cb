"""The values of the knobs that a study leaves out, which follow from those that it chooses."""

from collections.abc import Callable, Mapping
from typing import Any

from nemo_tune.frameworks.megatron.experts import settle_experts
from nemo_tune.frameworks.megatron.long_run import kept_knobs
from nemo_tune.frameworks.megatron.pipeline import settle_pipeline
from nemo_tune.frameworks.megatron.switches import may_switch, nvidia_switches
from nemo_tune.knobs import FOR_EXPERTS, ROWS, Get, has_bf16_ends
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings

FSDP_NEEDS = ("distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather")
GPU_ONLY = {row.name: row.default for row in ROWS.values() if row.needs_gpu}
SCOPED_GRAPHS = (0, 16)  # the release of Megatron Core from which a graph may be a part of a layer
_PRECISION_AWARE_FSDP = (0, 17)
_MXFP8_WITHOUT_OVERLAP = (0, 18)
_LAYOUT = ("tp", "pp", "cp", "vp", "ep", "micro_batch_size")
_WIDE_EXPERT = 8192  # NVIDIA splits no narrower expert over GPUs

Follow = Callable[[str, Any], None]


def usual_space(scenario: Scenario) -> dict[str, Any]:
    """The space of a study that has none: layouts, recompute, FSDP and precision."""
    kept = kept_knobs(scenario)
    return {knob: values for knob, values in _worth_trying(scenario).items() if knob not in kept}


def _worth_trying(scenario: Scenario) -> dict[str, Any]:
    shape, gpu, release = scenario.shape, scenario.gpu, scenario.release
    layout = {name: "auto" for name in _LAYOUT if name != "ep" or scenario.experts}
    if not scenario.runs_worker or scenario.is_cpu:
        return layout | dict.fromkeys(("sequence_parallel", "recompute", "precision"), "auto")
    space: dict[str, Any] = dict(layout)
    if shape and shape.experts and release.has("etp", 1):
        space["etp"] = [1, None] if shape.expert_width >= _WIDE_EXPERT else 1
    space["recompute"] = "auto"
    # NVIDIA fits a dense model by recomputing some of its layers, or by offloading them where
    # the link to the CPU is a fast one.
    if not scenario.experts:
        space["recompute_layers"] = "auto"
        if gpu and gpu.link_domain and release.has("offload_layers", True):
            space["offload_layers"] = "auto"
    if scenario.task == "pretrain" and release.has("fsdp", True):
        space["fsdp"] = "auto"
    is_fp16_or_fp32 = "tp" in scenario.defaults and "precision" not in scenario.defaults
    return space if is_fp16_or_fp32 else space | {"precision": "auto"}


def settle(values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
    """Change the recipe's values that the chosen settings rule out, or that NVIDIA would."""

    def follow(knob: str, value: Any) -> None:
        if knob in values and knob not in chosen:
            values[knob] = value

    if values.get("pp", 1) == 1:
        follow("vp", 1)
    if scenario.runs_worker and scenario.shape:
        settle_pipeline(values, chosen, scenario, scenario.shape)
    if "etp" in scenario.release.lacks:
        follow("etp", None)
    if "etp" in values and values["etp"] is None:
        values["etp"] = values.get("tp", 1)  # as Megatron takes it
    _follow_memory(values, chosen, scenario, follow)
    if scenario.runs_worker and "switches" in values:
        _set_switches(values, chosen, scenario)
    _follow_overlap(values, chosen, scenario, follow)
    settle_experts(values, chosen, scenario)
    _follow_precision(values, scenario, follow)
    _follow_end_layers(values, chosen, scenario, follow)
    if scenario.is_cpu:
        follow("precision", "bf16")
        for knob, off in GPU_ONLY.items():
            follow(knob, off)
        if values.get("moe_dispatcher") == "flex":
            follow("moe_dispatcher", "alltoall")
    _drop_idle(values, scenario)


def _is_open(knob: str, chosen: Settings, scenario: Scenario) -> bool:
    return knob not in chosen and knob not in scenario.overridden


def _set_switches(values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
    kept = kept_knobs(scenario)
    for knob, value in nvidia_switches(values, scenario):
        if knob in kept:
            continue
        is_covered = may_switch(knob, values["switches"], values.get("precision"), scenario)
        if is_covered and _is_open(knob, chosen, scenario) and scenario.release.has(knob, value):
            values[knob] = value


def _follow_memory(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, follow: Follow
) -> None:
    if chosen.get("recompute_layers"):
        follow("recompute", "full")
    elif chosen.get("recompute_modules"):
        follow("recompute", "selective")
    if chosen.get("offload_layers"):
        follow("recompute", "none")
    if chosen.get("cuda_graph_scope"):
        follow("cuda_graphs", True)
    wants_graphs = chosen.get("cuda_graphs", chosen.get("cuda_graph_scope"))
    if wants_graphs and graphs_refuse(values.get("recompute"), scenario):
        follow("recompute", "none")
    if values.get("pp", 1) > 1 or values.get("recompute", "none") != "none":
        follow("offload_layers", 0)
    moves_memory = values.get("offload_layers") or (values.get("fsdp") and scenario.runs_worker)
    if moves_memory or graphs_refuse(values.get("recompute"), scenario):
        follow("cuda_graphs", False)


def _follow_overlap(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, follow: Follow
) -> None:
    if values.get("tp", 1) == 1:
        follow("sequence_parallel", False)
    elif scenario.experts:
        follow("sequence_parallel", True)  # Megatron trains experts under TP only with it
    if not values.get("sequence_parallel"):
        follow("tp_comm_overlap", False)
    if values.get("vp", 1) == 1:
        follow("overlap_p2p_comm", False)
    if values.get("pp", 1) == 1 or values.get("fsdp"):
        follow("defer_embedding_wgrad_compute", False)

    if values.get("fsdp"):
        for knob in FSDP_NEEDS:
            follow(knob, True)
    if chosen.get("precision_aware_optimizer"):
        follow("distributed_optimizer", True)
    if values.get("distributed_optimizer") is False or hides_gradients(values, scenario):
        follow("precision_aware_optimizer", False)
    if chosen.get("overlap_param_gather"):
        follow("overlap_grad_reduce", True)
    if not (values.get("distributed_optimizer") and values.get("overlap_grad_reduce")):
        follow("overlap_param_gather", False)


def _follow_precision(values: dict[str, Any], scenario: Scenario, follow: Follow) -> None:
    if values.get("precision") != "fp8":
        return
    if values.get("fp8_recipe") == "delayed" and recomputes_norms(values):
        follow("fp8_recipe", "current")
    unsharded = not values.get("distributed_optimizer") and scenario.task != "lora"
    if unsharded or values.get("fp8_recipe") == "blockwise":
        follow("fp8_params", False)
    if values.get("fp8_recipe") == "blockwise":
        follow("tp_comm_overlap", False)
    if "mxfp8_params" in scenario.release.lacks and has_mxfp8_params(values):
        follow("fp8_params", False)
    if loses_mxfp8_params(values, scenario) and not values.get("fsdp"):
        follow("overlap_param_gather", False)  # as NVIDIA does
    if loses_mxfp8_params(values, scenario) or offloads_scaled_params(values, scenario):
        follow("fp8_params", False)
    if mxfp8_lacks_overlap(values, scenario) and not _has_own_mxfp8_params(scenario):
        follow("fp8_params", False)  # a job's own stay, and a rule refuses the candidate


def _has_own_mxfp8_params(scenario: Scenario) -> bool:
    return scenario.defaults.get("precision") == "fp8" and has_mxfp8_params(scenario.defaults)


def _follow_end_layers(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, follow: Follow
) -> None:
    """The presets for current scaling keep the end layers in BF16. NVIDIA's benchmarks do not."""
    precision, own = values.get("precision"), scenario.defaults
    if precision in ("bf16", None):
        return
    recipe = values.get("fp8_recipe") if precision == "fp8" else own.get("fp8_recipe")
    is_new = (precision, recipe) != (own.get("precision"), own.get("fp8_recipe"))
    if _is_open("bf16_end_layers", chosen, scenario):
        lacks_buffers = values.get("tp_comm_overlap") and not scenario.release.overlaps_bf16_ends
        if values.get("switches") == "benchmark" and (is_new or lacks_buffers):
            follow("bf16_end_layers", False)
        elif is_new and (precision, recipe) == ("fp8", "current"):
            follow("bf16_end_layers", True)
    if ends_lack_buffers(values.get, scenario):
        if "tp_comm_overlap" not in chosen:
            values["tp_comm_overlap"] = False
        elif own.get("precision") != "fp8" and not recomputes_norms(values):
            follow("fp8_recipe", "delayed")  # whose preset has no such layers


def ends_lack_buffers(knob: Get, scenario: Scenario) -> bool:
    """Whether TP's overlap has no buffers for the BF16 end layers. A recipe's own pair stands."""
    has_pair, had_pair = (
        get("tp_comm_overlap") and has_bf16_ends(get) for get in (knob, scenario.defaults.get)
    )
    is_known = scenario.runs_worker and not scenario.release.overlaps_bf16_ends
    return bool(is_known and has_pair and not had_pair)


def graphs_refuse(recompute: str | None, scenario: Scenario) -> bool:
    """Whether CUDA graphs rule out this kind of recompute."""
    is_scoped = scenario.release.core >= SCOPED_GRAPHS
    return recompute == "full" or (recompute == "selective" and not is_scoped)


def hides_gradients(values: Mapping[str, Any], scenario: Scenario) -> bool:
    """Whether FSDP leaves the gradients where a precision-aware optimizer does not look."""
    is_old = scenario.release.core < _PRECISION_AWARE_FSDP
    return bool(values.get("fsdp") and scenario.runs_worker and is_old)


def has_mxfp8_params(values: Mapping[str, Any]) -> bool:
    return values.get("fp8_recipe") == "mxfp8" and bool(values.get("fp8_params"))


def loses_mxfp8_params(values: Mapping[str, Any], scenario: Scenario) -> bool:
    """Whether the parameters would be gathered from a buffer that nothing fills again."""
    return bool(
        has_mxfp8_params(values)
        and values.get("overlap_param_gather")
        and scenario.runs_worker
        and not scenario.release.refills_mxfp8_params
    )


def mxfp8_lacks_overlap(values: Mapping[str, Any], scenario: Scenario) -> bool:
    """A loop that fills that buffer again does so only for an overlapped gather.

    A job's own pair stands, as its release must have the cure.
    """
    has_pair, had_pair = (
        each.get("precision") == "fp8"
        and has_mxfp8_params(each)
        and each.get("overlap_param_gather") is False
        for each in (values, scenario.defaults)
    )
    release = scenario.release
    is_faulty = release.refills_mxfp8_params and release.core < _MXFP8_WITHOUT_OVERLAP
    return is_faulty and has_pair and not had_pair and scenario.task != "lora"


def offloads_scaled_params(values: Mapping[str, Any], scenario: Scenario) -> bool:
    """Whether an optimizer on the CPU would get FP8 parameters that it cannot scale."""
    is_scaled_now = values.get("fp8_recipe", "delayed") != "delayed"
    has_params = values.get("precision") == "fp8" and values.get("fp8_params")
    return bool(scenario.options.optimizer_cpu_offload and has_params and is_scaled_now)


def recomputes_norms(values: Mapping[str, Any]) -> bool:
    """Whether a norm or an activation is recomputed, which FP8's delayed scaling cannot follow."""
    if values.get("recompute") != "selective":
        return False
    modules = str(values.get("recompute_modules"))
    return "layernorm" in modules or "moe_act" in modules


def _drop_idle(values: dict[str, Any], scenario: Scenario) -> None:
    """Forget the knobs that do nothing here, so that their values make no new candidates."""
    if values.get("precision") in ("bf16", "nvfp4"):
        values.pop("fp8_recipe", None)
        values.pop("fp8_params", None)
    if values.get("precision") == "bf16" or values.get("fp8_recipe") == "delayed":
        values.pop("bf16_end_layers", None)
    count = values.get("recompute_layers")
    if values.get("recompute") == "full" and count is not None:
        chunks = values.get("pp", 1) * values.get("vp", 1)
        if count == 0:
            values["recompute"] = "none"
        elif scenario.runs_worker and scenario.shape and scenario.shape.layers <= count * chunks:
            uneven = values["first_stage_layers"] or values["last_stage_layers"]
            values["recompute_layers"] = count if uneven else None
    if values.get("recompute") in ("none", "selective"):
        values.pop("recompute_layers", None)
    if values.get("recompute") in ("none", "full"):
        values.pop("recompute_modules", None)
    if values.get("cp") == 1:
        values.pop("cp_comm_type", None)
    if scenario.shape and not scenario.shape.experts:
        for knob in FOR_EXPERTS:
            values.pop(knob, None)
    if not values.get("cuda_graphs"):
        values.pop("cuda_graph_scope", None)
