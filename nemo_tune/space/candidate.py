"""A candidate: settings, completed with the recipe's values, and what follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nemo_tune.space.scenario import SIZE_PATHS, Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.space.stages import LAYOUT_PATH, STAGE_KNOBS, Stages, fitting_stages
from nemo_tune.spec.gpus import Gpu

FSDP_NEEDS = ("distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather")
# These need CUDA, Transformer Engine or Apex.
GPU_SWITCHES = ("tp_comm_overlap", "cuda_graphs", "fsdp", "defer_embedding_wgrad_compute")


@dataclass(frozen=True, slots=True)
class Candidate:
    """Two candidates are equal when they would run the same job."""

    settings: Settings = field(compare=False)  # what the space chose
    resolved: Settings  # those, and every other knob whose value is known
    scenario: Scenario = field(compare=False, repr=False)
    tp: int = field(compare=False)
    pp: int = field(compare=False)
    cp: int = field(compare=False)
    vp: int = field(compare=False)
    ep: int = field(compare=False)
    etp: int = field(compare=False)
    nodes: int = field(compare=False)
    micro_batch_size: int = field(compare=False)
    global_batch_size: int | None = field(compare=False)

    @property
    def gpus(self) -> int:
        return self.nodes * self.scenario.gpus_per_node

    @property
    def dp(self) -> int:
        """Data parallelism. Exact for a valid candidate, and never below 1."""
        return max(1, self.gpus // (self.tp * self.pp * self.cp))

    @property
    def micro_batches(self) -> int | None:
        """Micro batches that each pipeline runs in a step."""
        if self.global_batch_size is None:
            return None
        return self.global_batch_size // (self.micro_batch_size * self.dp)

    @property
    def tokens_per_step(self) -> int | None:
        if self.global_batch_size is None or self.scenario.seq_length is None:
            return None
        return self.global_batch_size * self.scenario.seq_length

    @property
    def stages(self) -> Stages:
        return Stages.of(self.resolved)

    def option(self, path: str) -> Any:
        """The value at a dotted recipe path, or None where it is unset or unknown."""
        return self.resolved.get(path, self.scenario.options.get(path))


def candidate_of(settings: Settings, scenario: Scenario) -> Candidate:
    if not SIZE_PATHS.isdisjoint(settings):
        scenario = scenario.resized(settings)
    values = {"nodes": scenario.nodes, **scenario.defaults, **settings}
    _settle_left_out(values, settings, scenario)
    if scenario.runs_worker and scenario.shape:
        _settle_stages(values, settings, scenario, scenario.shape.layers)
    _drop_idle(values, scenario)
    tp = values.get("tp", 1)
    if "etp" in values and values["etp"] is None:
        values["etp"] = tp  # as Megatron takes it
    chosen = {knob: values[knob] for knob in settings if knob in values}
    return Candidate(
        settings=settings if settings == chosen else Settings(chosen),
        resolved=Settings(values),
        scenario=scenario,
        tp=tp,
        pp=values.get("pp", 1),
        cp=values.get("cp", 1),
        vp=values.get("vp", 1),
        ep=values.get("ep", 1),
        etp=values.get("etp", tp),
        nodes=values["nodes"],
        micro_batch_size=values.get("micro_batch_size", 1),
        global_batch_size=values.get("global_batch_size"),
    )


def _settle_left_out(values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
    """Change the recipe's values that the chosen settings rule out."""

    def settle(knob: str, value: Any) -> None:
        if knob in values and knob not in chosen:
            values[knob] = value

    if values.get("tp", 1) == 1:
        settle("sequence_parallel", False)
    elif scenario.shape and scenario.shape.experts:
        settle("sequence_parallel", True)  # Megatron trains experts under TP only with it
    if not values.get("sequence_parallel"):
        settle("tp_comm_overlap", False)

    if values.get("pp", 1) == 1:
        settle("vp", 1)
    if values.get("vp", 1) == 1:
        settle("overlap_p2p_comm", False)
    if values.get("pp", 1) == 1 or values.get("fsdp"):
        settle("defer_embedding_wgrad_compute", False)

    if values.get("fsdp"):
        for knob in FSDP_NEEDS:
            settle(knob, True)
    if chosen.get("overlap_param_gather"):
        settle("overlap_grad_reduce", True)
    if not (values.get("distributed_optimizer") and values.get("overlap_grad_reduce")):
        settle("overlap_param_gather", False)

    if chosen.get("recompute_layers"):
        settle("recompute", "full")
    if chosen.get("cuda_graphs"):
        settle("recompute", "none")
    elif values.get("recompute", "none") != "none":
        settle("cuda_graphs", False)

    if values.get("precision") == "fp8":
        if values.get("fp8_recipe") == "delayed" and recomputes_norms(values, scenario):
            settle("fp8_recipe", "current")
        unsharded = not values.get("distributed_optimizer") and scenario.task != "lora"
        if unsharded or values.get("fp8_recipe") == "blockwise":
            settle("fp8_params", False)

    if scenario.gpu and scenario.gpu.is_cpu:
        settle("precision", "bf16")
        for knob in GPU_SWITCHES:
            settle(knob, False)


def implied_env(resolved: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
    """For a recipe: what NeMo's performance plugin sets so that TP's and CP's traffic overlaps."""
    has_traffic = resolved.get("tp", 1) * resolved.get("cp", 1) > 1
    if not (gpu and has_traffic) or gpu.is_cpu or resolved.get("fsdp"):
        return {}
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "32" if gpu.mxfp8 else "1"}  # Blackwell, or older


def recomputes_norms(values: Mapping[str, Any], scenario: Scenario) -> bool:
    """Whether a norm or an activation is recomputed, which FP8's delayed scaling cannot follow."""
    path = "model.config.recompute_modules"
    modules = str(values.get(path, scenario.options.get(path)))
    return values.get("recompute") == "selective" and (
        "layernorm" in modules or "moe_act" in modules
    )


def _settle_stages(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, layers: int
) -> None:
    """Split the layers over the pipeline in a way that fits, where the study leaves it open."""
    pp, vp, defaults = values.get("pp", 1), values.get("vp", 1), scenario.defaults
    recipes_pipeline = pp == defaults.get("pp") and vp == defaults.get("vp")
    has_layout = values.get(LAYOUT_PATH, scenario.options.get(LAYOUT_PATH))
    studys_layout = LAYOUT_PATH in chosen or LAYOUT_PATH in scenario.overridden
    if has_layout and (recipes_pipeline or studys_layout):
        values.update(zip(STAGE_KNOBS, Stages.of(chosen), strict=True))
        return
    if has_layout:
        values[LAYOUT_PATH] = None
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
