"""Studies' winners side by side, each against the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.metrics import TOKENS, TOKENS_PER_GPU
from nemo_tune.noise import Gap, Mean, gap_between
from nemo_tune.policy.costs import Costs
from nemo_tune.reports import about, outcome
from nemo_tune.reports.stalls import with_lasting_stalls
from nemo_tune.search.experience.studies import Unusable, as_run
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.scenario import Scenario, Shape
from nemo_tune.storage import Record, Standing, StoredStudy

TOLERANCE = 0.03
# The noise, in standard errors: a one-sided test at 90%. A window with its stalls is far from
# normal, and needs more. Chosen on measured runs: see docs/evidence.md.
_CALM_ERRORS, _STALLED_ERRORS = 1.28, 2
# Frameworks pad the vocabulary differently, and a mock tokenizer sets it. Tying changes no work.
_NOT_WORK = ("vocab", "tied_embeddings")
_TIMINGS = {"replayed": "replayed", "cpu": "from CPU", "gpu": "from GPUs"}


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"


@dataclass(frozen=True)
class Compared:
    study: StoredStudy
    winner: Standing
    change: float  # of the speed, as a share, by the mean step times. Positive if faster
    calm_change: float  # the same without the steps that stalled
    noise: float  # what a change must exceed, beyond the tolerance
    verdict: Verdict

    def data(self) -> dict[str, Any]:
        return {
            "name": self.study.name,
            "settings": dict(self.winner.settings),
            "step_time_s": self.winner.step_time_s,
            "tokens_per_second_per_gpu": self.winner.mean("tokens_per_second_per_gpu"),
            "change": self.change,
            "verdict": self.verdict.value,
        }


def compare(studies: Sequence[StoredStudy], tolerance: float = TOLERANCE) -> list[Compared]:
    """Speed is tokens a second, and for each GPU if that is the first study's metric."""
    require_tolerance(tolerance)
    winners = list(map(outcome.winner_of, studies))
    for study in studies[1:]:
        require_comparable(studies[0], study)
    metric = speed_metric(studies[0])
    first_whole, first_calm = _runs(studies[0], winners[0], metric)
    compared = []
    for study, winner in zip(studies, winners, strict=True):
        own_whole, own_calm = _runs(study, winner, metric)
        whole, calm = gap_between(first_whole, own_whole), gap_between(first_calm, own_calm)
        verdict = verdict_of(calm, _CALM_ERRORS, tolerance)
        if verdict == Verdict.SAME:  # stalls that keep coming are a change too
            verdict = verdict_of(whole, _STALLED_ERRORS, tolerance)
        noise = _CALM_ERRORS * calm.error
        compared.append(Compared(study, winner, whole.size, calm.size, noise, verdict))
    return compared


def speed_metric(study: StoredStudy) -> str:
    return (TOKENS_PER_GPU if study.state.metrics[0] == TOKENS_PER_GPU.name else TOKENS).name


def require_several(given: Sequence[object]) -> None:
    if len(given) < 2:
        raise InputError("There is nothing to compare with. Give two studies or more, or a log.")


def require_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < 1:
        raise InputError(f"The tolerance {tolerance:g} is no share below 1. Write 3% as 0.03.")


def require_comparable(first: StoredStudy, other: StoredStudy) -> None:
    ours, theirs = dict(work_of(first)), dict(work_of(other))
    reasons = [
        f"  {name}: {value} against {theirs[name]}\n"
        for name, value in ours.items()
        if theirs.get(name, value) != value
    ]
    if reasons:
        raise InputError(
            f"{first.name} and {other.name} did not time the same work, so neither is the faster:\n"
            + "".join(reasons)
            + "Compare studies of one model, task and sequence length, timed in the same way."
        )


def work_of(study: StoredStudy) -> Iterator[tuple[str, Any]]:
    """What must be the same for two speeds to compare."""
    scenario = _scenario(study)
    has_batch = "global_batch_size" in scenario.defaults or any(
        "global_batch_size" in record.resolved for record in study.records
    )
    yield "timings", _TIMINGS[about.timings(study)]
    yield "task", scenario.task
    yield "sequence length", scenario.seq_length or "unknown"
    yield "global batch", "known" if has_batch else "unknown"
    yield "the model's shape", "known" if scenario.shape else "unknown"
    if scenario.shape:
        yield from _sizes(scenario.shape).items()
        yield "layer pattern", scenario.options.hybrid_override_pattern or "none"
    else:
        yield "recipe", str(about.section(study, "workload")["recipe"]).rpartition(":")[2]


def _sizes(shape: Shape) -> dict[str, Any]:
    """With those that a model may leave out filled in, so that two spellings of it agree."""
    sizes = vars(shape) | {
        "ffn_hidden": shape.ffn_hidden if shape.has_dense_layers else 0,
        "head_size": shape.head_size or shape.hidden // shape.heads,
        "expert_ffn_hidden": shape.expert_width if shape.experts else 0,
        "expert_layers": (shape.expert_layers or shape.layers) if shape.experts else 0,
    }
    return {name: size for name, size in sizes.items() if name not in _NOT_WORK}


def _scenario(study: StoredStudy) -> Scenario:
    try:
        return as_run(study)[1]
    except Unusable as reason:
        raise InputError(f"{study.name} cannot be compared: {reason}.") from None


def _runs(study: StoredStudy, winner: Standing, metric: str) -> tuple[list[Mean], list[Mean]]:
    """The cost of each of the winner's runs: with its stalls, and without."""
    candidate = candidate_of(winner.resolved, _scenario(study))
    costs = Costs(metric, about.window(study)[0], lambda _: candidate)

    def whole(record: Record) -> Mean:
        lasting = with_lasting_stalls(record)
        if not lasting:
            return costs.whole(record)
        return Mean(costs.per_second(record) * lasting.value, lasting.error)

    return list(map(whole, winner.records)), list(map(costs.calm, winner.records))


def verdict_of(change: Gap, errors: float, tolerance: float) -> Verdict:
    if change.least(errors) <= tolerance:
        return Verdict.SAME
    return Verdict.FASTER if change.size > 0 else Verdict.SLOWER
