"""A job that trained, as the review compares it with others."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import fmean, median, pstdev

from nemo_tune.metrics import cost_per_second
from nemo_tune.outcomes import Outcome
from nemo_tune.search.steps import screen_error, screened_step_time_s
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record

_STALL = 1.5  # a step that takes this many times the window's median has stalled


@dataclass(frozen=True)
class TrainedJob:
    record: Record
    candidate: Candidate
    may_win: bool  # the study's space still holds it
    scale: float  # turns a step time into the cost that ranks the candidates
    step_time_s: float  # over the window, or as its first steps foretell
    calm_s: float  # the same without its stalls
    error: float  # of calm_s, as a share of it

    @property
    def number(self) -> int:
        return self.record.number

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(self.record.nodes)

    @property
    def is_measured(self) -> bool:
        return self.record.outcome == Outcome.OK

    @property
    def has_stall(self) -> bool:
        return self.step_time_s > 1.01 * self.calm_s

    @property
    def cost(self) -> float:
        return self.scale * self.step_time_s

    @property
    def calm_cost(self) -> float:
        return self.scale * self.calm_s


@dataclass(frozen=True)
class Finding:
    """What one look at the runs found. The fields mean what those of `Review` do."""

    spoiled: frozenset[int] = frozenset()
    nodes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()


def run_of(
    record: Record, candidate: Candidate, may_win: bool, metric: str, window_start: int
) -> TrainedJob | None:
    """None for a trial that has no step time, measured or screened."""
    scale = cost_per_second(metric, candidate)
    if record.outcome == Outcome.STOPPED and (seen_s := record.screened_step_time_s):
        error = screen_error(record.step_times)
        return TrainedJob(record, candidate, may_win, scale, seen_s, seen_s, error)
    if record.outcome != Outcome.OK or not (mean_s := record.step_time_s):
        return None
    window = [time for step, time in record.step_times.items() if step >= window_start]
    window = window[-record.steps_counted :] or [mean_s]
    calm = [time for time in window if time <= _STALL * median(window)]
    calm_s = fmean(calm) if len(calm) < len(window) else mean_s
    error = pstdev(calm) / calm_s / sqrt(len(calm))
    return TrainedJob(record, candidate, may_win, scale, mean_s, calm_s, error)


def slowness(run: TrainedJob, other: TrainedJob) -> tuple[float, float]:
    """One's step time ÷ the other's, over the steps that both have, and the error of that."""
    if run.is_measured and other.is_measured:
        return run.calm_s / other.calm_s, hypot(run.error, other.error)
    last = min(max(each.record.step_times, default=0) for each in (run, other))
    ours, theirs = (
        {step: time for step, time in each.record.step_times.items() if step <= last}
        for each in (run, other)
    )
    ours_s, theirs_s = screened_step_time_s(ours), screened_step_time_s(theirs)
    if not (ours_s and theirs_s):
        return 1.0, 1.0
    return ours_s / theirs_s, hypot(screen_error(ours), screen_error(theirs))


def by_candidate(runs: Iterable[TrainedJob]) -> list[list[TrainedJob]]:
    groups: dict[Candidate, list[TrainedJob]] = {}
    for run in runs:
        groups.setdefault(run.candidate, []).append(run)
    return list(groups.values())


def trials(runs: Iterable[TrainedJob | Record]) -> str:
    """`trial 3`, or `trials 3, 5`."""
    numbers = sorted({run.number for run in runs})
    shown = ", ".join(map(str, numbers[:8])) + " and more" * (len(numbers) > 8)
    return f"trial{'s' * (len(numbers) > 1)} {shown}"
