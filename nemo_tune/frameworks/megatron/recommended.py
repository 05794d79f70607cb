"""NVIDIA's settings for a study's model and GPU, scaled to its GPUs, batch and sequence.

They are a benchmark recipe of the study's own Bridge. Other frameworks have only our table.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from nemo_tune.frameworks.megatron.recommended_settings import BENCHMARKED, Benchmarked
from nemo_tune.frameworks.megatron.switches import may_switch
from nemo_tune.frameworks.megatron.worker.workload import is_same_model, served_by
from nemo_tune.knobs import OPTIONAL, ROWS
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import nvidias_switches
from nemo_tune.space.knobs import knob_named
from nemo_tune.space.listing import WORKLOAD_KNOBS, ListedSpace
from nemo_tune.space.scenario import RecipePaths, Release, Scenario
from nemo_tune.space.settings import Settings

_FIRST_BRIDGE_CORE = (0, 16)
_PLAIN = {
    **dict.fromkeys(("tp", "pp", "cp", "vp", "micro_batch_size"), 1),
    "recompute": "none",
    "fsdp": False,
}
_LAYOUT = ("tp", "pp", "cp", "vp", "ep", "micro_batch_size")
# These are NVIDIA's even where the study fixes them: its layout needs them to fit.
_WITH_LAYOUT = (
    *("cp", "micro_batch_size", "precision", "fsdp"),
    *("recompute", "recompute_layers", "offload_layers"),
)


@dataclass(frozen=True)
class Benchmark:
    """One of Bridge's benchmark recipes, from its description."""

    name: str
    model: str
    gpus: int
    seq_length: int
    shape: Mapping[str, Any]
    defaults: Mapping[str, Any]
    variables: Mapping[str, str]

    @classmethod
    def of(cls, name: str, told: Mapping[str, Any]) -> Self:
        sizes = told.get("model", ""), told.get("gpus", 0), told.get("seq_length", 0)
        variables = told["parts"].get("variables", {})
        return cls(name, *sizes, told["shape"], OPTIONAL | told["defaults"], variables)


@dataclass(frozen=True)
class BridgeRelease(Release):
    benchmarks: tuple[Benchmark, ...] = field(default=(), hash=False)  # for the study's GPU
    is_described: bool = field(default=False, compare=False)  # by a job, and not the catalogue
    own: Benchmark | None = field(default=None, hash=False)  # where the study's recipe is one


def proposed_candidates(space: ListedSpace) -> Iterator[Candidate]:
    """Valid or not. The layout is NVIDIA's, and data parallelism takes the GPUs that it leaves."""
    scenario = space.scenario
    own = scenario.defaults.get("precision", "bf16")
    allowed = space.choices.get("precision", (own,))
    fixed = space.fixed_settings() | {"switches": nvidias_switches(space.choices)}
    if isinstance(scenario.release, BridgeRelease) and space.rows is None:
        for benchmark in _fittest_first(scenario.release, scenario, fixed, allowed):
            yield from _from_benchmark(space, benchmark, fixed)
        return
    model = _benchmarked(scenario)
    if not model or not (scenario.runs_worker or space.rows):
        return
    for published in _published(model, scenario, [p for p in ("fp8", "bf16") if p in allowed]):
        for settings in _scaled(published, model.seq_length, scenario):
            if space.rows is None:
                yield space.candidate(Settings(_merged(fixed, settings, scenario)))
            elif row := _row_like(space, settings):
                yield row


def _fittest_first(
    release: BridgeRelease, scenario: Scenario, fixed: dict[str, Any], allowed: tuple[Any, ...]
) -> list[Benchmark]:
    """By precision, by FP8's recipe, then by how near its size is to the study's."""
    if not scenario.shape or "precision" not in scenario.defaults:
        return []
    precisions = [p for p in ("fp8", "bf16", "nvfp4") if p in allowed]
    is_mxfp8 = scenario.experts and scenario.gpu and scenario.gpu.mxfp8
    usual = "mxfp8" if is_mxfp8 else "current"  # for a dense model, on Blackwell too
    if not may_switch("fp8_recipe", fixed["switches"], "fp8", scenario):
        usual = scenario.defaults["fp8_recipe"]
    gpus = fixed.get("nodes", scenario.nodes) * scenario.gpus_per_node

    def unfitness(benchmark: Benchmark) -> tuple[Any, ...]:
        precision, recipe = (benchmark.defaults[knob] for knob in ("precision", "fp8_recipe"))
        return (
            precisions.index(precision),
            precision == "fp8" and recipe != fixed.get("fp8_recipe", usual),
            abs(math.log(benchmark.gpus / gpus)),
            benchmark.model != scenario.model,
        )

    size = vars(scenario.shape).get
    same = (each for each in release.benchmarks if is_same_model(each.shape.get, size))
    return sorted((b for b in same if b.defaults.get("precision") in precisions), key=unfitness)


def _from_benchmark(
    space: ListedSpace, benchmark: Benchmark, fixed: dict[str, Any]
) -> Iterator[Candidate]:
    scenario, switches, own = space.scenario, fixed["switches"], benchmark.defaults

    def is_studys(knob: str) -> bool:
        if knob in _WITH_LAYOUT or ROWS[knob].affects == "layout":
            return False
        is_fixed = knob in fixed or knob in scenario.overridden or knob in WORKLOAD_KNOBS
        return is_fixed or not may_switch(knob, switches, own["precision"], scenario)

    taken = [knob for knob in own if not is_studys(knob)]
    kept = {knob: value for knob, value in fixed.items() if knob in own and is_studys(knob)}
    as_recipe = replace(scenario, defaults=Settings(own), overridden=frozenset())
    name = {"benchmark": benchmark.name, "benchmark_numerics": switches == "benchmark"}
    layout = {knob: own[knob] for knob in _LAYOUT}
    for ep in _halvings(own["ep"]):
        for sizes in _scaled(layout | {"ep": ep}, benchmark.seq_length, scenario):
            scaled = candidate_of(Settings(kept | sizes), as_recipe)
            values = {knob: scaled.value(knob) for knob in taken}
            wanted = {k: v for k, v in values.items() if k in scaled.resolved or k in OPTIONAL}
            yield _stating_least(space, fixed, wanted | name)


def _stating_least(space: ListedSpace, fixed: dict[str, Any], wanted: dict[str, Any]) -> Candidate:
    """The candidate with these values. Its settings name only those that would not follow."""
    named = {"benchmark", *fixed, *space.choices}
    while True:
        stated = {knob: value for knob, value in wanted.items() if knob in named}
        candidate = space.candidate(Settings(fixed | stated))
        in_effect = {knob: candidate.value(knob) for knob in OPTIONAL} | dict(candidate.resolved)
        other = {knob for knob in wanted if in_effect.get(knob, wanted[knob]) != wanted[knob]}
        if other <= named:
            return candidate
        named |= other


def _benchmarked(scenario: Scenario) -> Benchmarked | None:
    if not (shape := scenario.shape):
        return None
    same = (m for m in BENCHMARKED.values() if is_same_model(m._asdict().get, vars(shape).get))
    return next((model for model in same if model.task == scenario.task), None)


def _published(
    model: Benchmarked, scenario: Scenario, precisions: list[str]
) -> Iterator[dict[str, Any]]:
    """The lines that apply, the fittest first: by precision, by GPU, then by source."""
    name = scenario.gpu.name if scenario.gpu else ""
    is_bridge = scenario.release.core >= _FIRST_BRIDGE_CORE
    lines = model.bridge + model.nemo if is_bridge else model.nemo + model.bridge
    for precision in precisions:
        other = "bf16" if precision == "fp8" else "fp8"
        for gpu in served_by(name):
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
    published: dict[str, Any], seq_length: int, scenario: Scenario
) -> Iterator[dict[str, Any]]:
    """As published, then with less of what a small batch or few GPUs rule out."""
    cp, micro_batch = published["cp"], published["micro_batch_size"]
    longer = 2 ** round(math.log2((scenario.seq_length or seq_length) / seq_length))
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
