"""A study's small twin: a few layers on one node, to show that its settings can run at all."""

from typing import Any

from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.stages import STAGE_KNOBS
from nemo_tune.spec import Spec
from nemo_tune.spec.workload import Data

_LAYERS = 4  # enough for pp 2 with vp 2, and to reach DeepSeek's first layer of experts
_EXPERTS = 32  # DeepSeek V3's router needs several in each of its 8 groups
_SEQ_LENGTH = 4096
_STEPS = (3, 5)

_SPLITS = ("tp", "pp", "vp")  # NVIDIA's switches depend on whether each is above 1
_KINDS = ("precision", "fp8_recipe", "fsdp")  # each of their values is tried
# These belong to the whole model, or to all the nodes.
_DROPPED = {
    *(*STAGE_KNOBS, "pipeline_layout", "recompute_layers", "offload_layers"),
    *("layers", "experts", "seq_length", "global_batch_size", "nodes", "etp"),
}


def cut_down(spec: Spec, scenario: Scenario, choices: Choices) -> Spec:
    """It keeps the model's widths, and trains random weights on mock data."""
    paths, gpus, shape = scenario.paths, spec.cluster.gpus_per_node, scenario.shape

    def is_kept(key: str) -> bool:
        path = key.removeprefix("recipe.")
        return (paths.knob_at(path) or paths.sizes.get(path) or path) not in _DROPPED

    def most(knob: str) -> int:
        return int(max(filter(None, choices.get(knob, ())), default=scenario.defaults.get(knob, 1)))

    space: dict[str, Any] = {
        knob: list(values if knob in _KINDS else values[:1])
        for knob, values in choices.items()
        if is_kept(knob)
    }
    space |= {knob: [1, 2][: most(knob)] for knob in _SPLITS}
    space |= {"cp": 1, "micro_batch_size": 1, "ep": "auto" if most("ep") > 1 else 1}
    sizes: dict[str, Any] = {"layers": min(shape.layers, _LAYERS) if shape else _LAYERS}
    if shape and shape.experts:
        sizes["experts"] = min(shape.experts, _EXPERTS)
    workload = {
        "model": spec.workload.model.model_copy(update=sizes),
        "seq_length": min(scenario.seq_length or _SEQ_LENGTH, _SEQ_LENGTH),
        "global_batch_size": 2 * gpus,
        "checkpoint": None,
        "data": Data(),
        "overrides": {key: v for key, v in spec.workload.overrides.items() if is_kept(key)},
    }
    sections = {
        "workload": spec.workload.model_copy(update=workload),
        "cluster": spec.cluster.model_copy(update={"nodes": 1}),
        "objective": spec.objective.model_copy(update={"steps": _STEPS}),
        "search": type(spec.search)(),
    }
    return spec.model_copy(update={**sections, "space": space, "constraints": ()})
