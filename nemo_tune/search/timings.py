"""Each candidate's step time as the history shows it, and the noise in that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from math import exp, hypot, log, sqrt
from statistics import fmean, median

from nemo_tune.noise import Gap, Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import HISTORIES, History, Observation
from nemo_tune.space.candidate import Candidate

_USUAL_NOISE = 0.007  # between jobs of the same settings. It counts as one pair of them
_ENOUGH_TO_AGREE = 3  # jobs


def timings_of(history: History) -> Mapping[Candidate, Mean]:
    """Measured, or only screened. A screen counts for nothing once a full run has failed."""
    return _timings_of(tuple(history))


def job_noise(history: History) -> float:
    """How much jobs of the same settings differ, as a share: from the study's own repeats."""
    return _job_noise(tuple(history))


@lru_cache(HISTORIES)
def _timings_of(history: History) -> Mapping[Candidate, Mean]:
    measured = [job for job in history if job.outcome == Outcome.OK and job.step_time_s]
    noise = job_noise(history)
    timings: dict[Candidate, Mean] = {}
    for job in history:
        if job.outcome not in (Outcome.RUNNING, Outcome.STOPPED):
            timings.pop(job.candidate, None)
        elif job.screen:
            drifts = _drifts(measured[-5:], max(job.step_times))
            error = max(job.screen.error * _share_of_error(drifts), job.blur)
            value = job.screen.value * exp(_shared(drifts))
            timings[job.candidate] = Mean(value, hypot(error, noise))
    windows = defaultdict(list)
    for job in measured:
        windows[job.candidate].append(job.step_time_s or 0.0)
    return timings | {c: Mean(fmean(each), noise / sqrt(len(each))) for c, each in windows.items()}


@lru_cache(HISTORIES)
def _job_noise(history: History) -> float:
    runs: dict[Candidate, list[Observation]] = defaultdict(list)
    for job in history:
        if job.outcome in (Outcome.OK, Outcome.STOPPED) and job.step_times:
            runs[job.candidate].append(job)
    spreads = [_USUAL_NOISE]
    for one, other in (pair for jobs in runs.values() for pair in pairwise(jobs)):
        last_step = min(max(one.step_times), max(other.step_times))
        first, second = one.screen_by(last_step), other.screen_by(last_step)
        if first and second:
            spreads.append(abs(log(first.value / second.value)) / sqrt(2))
    return median(spreads)


def _drifts(measured: History, last_step: int) -> list[Gap]:
    """In logs: how each window differed from its job's screen at that step."""
    screens = ((job.step_time_s, job.screen_by(last_step)) for job in measured)
    return [
        Gap(log(whole_s / screen.value), screen.error)
        for whole_s, screen in screens
        if whole_s and screen
    ]


def _share_of_error(drifts: Sequence[Gap]) -> float:
    """Where windows have borne their screens out, other screens deserve more trust."""
    squares = [min(abs(drift.size) / drift.error, 1) ** 2 for drift in drifts if drift.error]
    return sqrt(fmean([1, *squares]))


def _shared(drifts: Sequence[Gap]) -> float:
    """The drift that all jobs have, as when a router settles.

    Jobs whose first steps flattered them are the ones that run on, so it takes several that agree.
    """
    sizes = [drift.size for drift in drifts]
    agree = len(sizes) >= _ENOUGH_TO_AGREE and min(sizes) * max(sizes) > 0
    return min(sizes, key=abs) if agree else 0.0
