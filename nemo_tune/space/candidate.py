"""A candidate: settings, completed with the recipe's values, and what follows from them."""

from dataclasses import dataclass, field
from typing import Any

from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings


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


def candidate_of(settings: Settings, scenario: Scenario) -> Candidate:
    values = {"nodes": scenario.nodes, **scenario.defaults, **settings}
    _settle_left_out(values, settings, scenario)
    _drop_idle(values)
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


def _drop_idle(values: dict[str, Any]) -> None:
    """Forget the knobs that do nothing here, so that their values make no new candidates."""
    if values.get("precision") == "bf16":
        values.pop("fp8_recipe", None)
        values.pop("fp8_params", None)
    if values.get("recompute") in ("none", "selective"):
        values.pop("recompute_layers", None)
