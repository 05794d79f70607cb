"""The settings that an export is compared with."""

from nemo_tune.knobs import ROWS
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.listing import WORKLOAD_KNOBS
from nemo_tune.space.settings import Settings, Value

# With the same of these, one seed gives the same weights.
_SHARDING = [row.name for row in ROWS.values() if row.affects == "layout"]
_NOT_LAYOUT = ("fsdp", "precision_aware_optimizer")


def own_settings(space: Space, winner: Candidate) -> Candidate:
    """With the winner's nodes, batch and sizes, without which no step would have the same data."""
    defaults = {"nodes": space.scenario.nodes, **space.scenario.defaults}
    values = {knob: winner.resolved.get(knob) for knob in WORKLOAD_KNOBS}
    other = {knob: value for knob, value in values.items() if value and value != defaults.get(knob)}
    return space.candidate(Settings(other | _sizes(winner), switches="recipe"))


def references(space: Space, winner: Candidate) -> list[Candidate]:
    """The workload's own settings, and in case those cannot run, its numerics in the winner's."""
    layout = {
        knob: value
        for knob, value in winner.resolved.items()
        if knob in ROWS and ROWS[knob].affects != "numerics" and knob not in _NOT_LAYOUT
    }
    layout |= _sizes(winner)
    both = [own_settings(space, winner), space.candidate(Settings(layout, switches="recipe"))]
    return [
        candidate
        for candidate in dict.fromkeys(both)
        if _can_run(space, candidate)
        and (shares_a_checkpoint(candidate, winner) or _has_same_shards(candidate, winner))
    ]


def shares_a_checkpoint(reference: Candidate, winner: Candidate) -> bool:
    """FSDP has a format of its own, and adapters load only with their run's progress."""
    is_same_format = bool(reference.value("fsdp")) == bool(winner.value("fsdp"))
    return is_same_format and winner.scenario.task != "lora"


def _sizes(winner: Candidate) -> dict[str, Value]:
    """The dotted knobs that set the sequence's length or the model's shape."""
    return {path: v for path, v in winner.resolved.items() if path in winner.scenario.paths.sizes}


def _has_same_shards(reference: Candidate, winner: Candidate) -> bool:
    return all(reference.value(knob) == winner.value(knob) for knob in _SHARDING)


def _can_run(space: Space, candidate: Candidate) -> bool:
    """The study's constraints say what may win, and not what can run."""
    rejection = space.rejection(candidate)
    return not rejection or rejection.rule not in space.rule_names
