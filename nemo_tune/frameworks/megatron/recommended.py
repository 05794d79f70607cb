"""NVIDIA's settings for a study's model and GPU, scaled to its GPUs, batch and sequence."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from nemo_tune.frameworks.megatron.recommended_settings import BENCHMARKED, Benchmarked
from nemo_tune.frameworks.megatron.switches import may_switch
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import nvidias_switches
from nemo_tune.space.knobs import knob_named
from nemo_tune.space.listing import ListedSpace
from nemo_tune.space.scenario import RecipePaths, Scenario
from nemo_tune.space.settings import Settings

# The GPU whose settings serve where NVIDIA has none: the same chip, with no more memory.
_LIKE = {"h200": "h100", "h800": "h100", "b300": "b200", "gb300": "gb200"}
_FIRST_BRIDGE_CORE = (0, 16)
_PLAIN = {
    **dict.fromkeys(("tp", "pp", "cp", "vp", "micro_batch_size"), 1),
    "recompute": "none",
    "fsdp": False,
}
_LAYOUT = ("tp", "pp", "cp", "vp", "ep", "micro_batch_size")


def proposed_candidates(space: ListedSpace) -> Iterator[Candidate]:
    """Valid or not. The layout is NVIDIA's, and data parallelism takes the GPUs that it leaves."""
    scenario = space.scenario
    model = _benchmarked(scenario)
    if not model or not (scenario.runs_worker or space.rows):
        return
    own = scenario.defaults.get("precision", "bf16")
    precisions = [p for p in ("fp8", "bf16") if p in space.choices.get("precision", (own,))]
    fixed = space.fixed_settings() | {"switches": nvidias_switches(space.choices)}
    for published in _published(model, scenario, precisions):
        for settings in _scaled(published, model, scenario):
            if space.rows is None:
                yield space.candidate(Settings(_merged(fixed, settings, scenario)))
            elif row := _row_like(space, settings):
                yield row


def _benchmarked(scenario: Scenario) -> Benchmarked | None:
    if not (shape := scenario.shape):
        return None
    for model in BENCHMARKED.values():
        is_same = model[:3] == (shape.layers, shape.hidden, shape.experts)
        is_padded_alike = math.isclose(model.vocab, shape.vocab, rel_tol=0.02)
        if is_same and is_padded_alike and model.task == scenario.task:
            return model
    return None


def _published(
    model: Benchmarked, scenario: Scenario, precisions: list[str]
) -> Iterator[dict[str, Any]]:
    """The lines that apply, the fittest first: by precision, by GPU, then by source."""
    name = scenario.gpu.name if scenario.gpu else ""
    is_bridge = scenario.release.core >= _FIRST_BRIDGE_CORE
    lines = model.bridge + model.nemo if is_bridge else model.nemo + model.bridge
    for precision in precisions:
        other = "bf16" if precision == "fp8" else "fp8"
        for gpu in (name, _LIKE.get(name)):
            for head, _, knobs in (line.partition(":") for line in lines):
                if gpu in head.split() and other not in head.split():
                    yield _parsed(knobs, model, precision)


def _parsed(knobs: str, model: Benchmarked, precision: str) -> dict[str, Any]:
    settings: dict[str, Any] = {**_PLAIN, "precision": precision}
    if model.experts:
        settings |= {"ep": 1, "etp": 1}
    elif precision == "fp8":
        settings["fp8_recipe"] = "current"  # for a dense model, on Blackwell too
    for name, _, value in (word.partition("=") for word in knobs.split()):
        knob = knob_named(name, RecipePaths())
        settings[knob.name] = knob.parse(value)
    return settings


def _scaled(
    published: dict[str, Any], model: Benchmarked, scenario: Scenario
) -> Iterator[dict[str, Any]]:
    """As published, then with less of what a small batch or few GPUs rule out."""
    cp, micro_batch = published["cp"], published["micro_batch_size"]
    longer = 2 ** round(math.log2((scenario.seq_length or model.seq_length) / model.seq_length))
    if longer > 1:  # a GPU keeps as many tokens
        cp, micro_batch = cp * max(1, longer // micro_batch), max(1, micro_batch // longer)
    else:
        cp = max(1, int(cp * longer))
    vps = dict.fromkeys((published["vp"], 1))
    cps = [size for size in _halvings(cp) if size >= min(cp, published["cp"])]
    for cp, vp, size in itertools.product(cps, vps, _halvings(micro_batch)):
        yield published | {"cp": cp, "vp": vp, "micro_batch_size": size}


def _halvings(size: int) -> list[int]:
    return [size >> shift for shift in range(size.bit_length())]


def _merged(fixed: dict[str, Any], settings: dict[str, Any], scenario: Scenario) -> dict[str, Any]:
    """NVIDIA's layout, with the study's own workload and the switches that it fixes."""
    merged = fixed | settings
    for knob in settings.keys() & {"fp8_recipe", "cuda_graphs", "etp", "recompute_modules"}:
        if knob in fixed and knob != "etp":
            merged[knob] = fixed[knob]
        elif (
            knob in scenario.overridden
            or not scenario.release.has(knob, settings[knob])
            or (
                knob != "etp"
                and not may_switch(knob, fixed["switches"], merged["precision"], scenario)
            )
        ):
            del merged[knob]
    return merged


def _row_like(space: ListedSpace, settings: dict[str, Any]) -> Candidate | None:
    """A replay table names only some knobs."""
    wanted = settings | {"nodes": space.fixed_settings().get("nodes", space.scenario.nodes)}
    for row in space.valid:
        values = {knob: getattr(row, knob) for knob in _LAYOUT} | dict(row.resolved)
        if all(values.get(knob, value) == value for knob, value in wanted.items()):
            return row
    return None
