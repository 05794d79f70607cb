"""A candidate: settings, completed with the recipe's values, and what follows from them."""

from dataclasses import dataclass, field
from typing import Any

from nemo_tune.knobs import OPTIONAL
from nemo_tune.space.scenario import Options, Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.space.stages import Stages


@dataclass(frozen=True, slots=True)
class Candidate:
    """Two candidates are equal when they would run the same job."""

    settings: Settings = field(compare=False)  # what the space chose
    resolved: Settings  # those, and every other knob whose value is known. See KnobRow.optional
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

    @property
    def options(self) -> Options:
        return self.scenario.options

    def value(self, knob: str) -> Any:
        """What the job runs with, even for an optional knob. None if unknown."""
        own = self.scenario.defaults.get(knob) if knob in OPTIONAL else None
        return self.resolved.get(knob, own)


def candidate_of(settings: Settings, scenario: Scenario) -> Candidate:
    scenario = scenario.under(settings)
    own, stated = dict(scenario.defaults.items()), dict(settings.items())
    values = {"nodes": scenario.nodes} | own | stated
    if scenario.settle:
        scenario.settle(values, settings, scenario)
    for knob in OPTIONAL:
        is_stated = knob in stated or knob in scenario.overridden
        if not is_stated and values.get(knob) == own.get(knob):
            values.pop(knob, None)
    tp = values.get("tp", 1)
    chosen = {knob: values[knob] for knob in settings if knob in values}
    values.pop("switches", None)  # the job sees only the switches that it stands for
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
