"""Each candidate's step time as the history shows it: measured, or only screened."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from math import exp, hypot, log
from statistics import fmean, median

from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import History, Observation
from nemo_tune.search.steps import SCREEN_STEPS, screen_error, screened_step_time_s
from nemo_tune.space.candidate import Candidate

WINDOW_ERROR = 0.005


@dataclass(frozen=True)
class Timing:
    step_time_s: float
    error: float  # as a share of it
    measured: bool  # over the whole window


def timings_of(history: History) -> dict[Candidate, Timing]:
    """A screen counts for nothing once the candidate's full run has failed."""
    measured = [job for job in history if job.outcome == Outcome.OK and job.step_time_s]
    drift_by = cache(partial(_drift, measured[-5:]))
    timings: dict[Candidate, Timing] = {}
    for job in history:
        if job.outcome not in (Outcome.RUNNING, Outcome.STOPPED):
            timings.pop(job.candidate, None)
        elif screened := _screen(job, drift_by):
            timings[job.candidate] = screened
    windows = defaultdict(list)
    for job in measured:
        windows[job.candidate].append(job.step_time_s or 0.0)
    return timings | {c: Timing(fmean(times), WINDOW_ERROR, True) for c, times in windows.items()}


def first_steps(job: Observation, last_step: int) -> Mapping[int, float]:
    return {step: time for step, time in job.step_times.items() if step <= last_step}


def _screen(job: Observation, drift_by: Callable[[int], tuple[float, float]]) -> Timing | None:
    seen = screened_step_time_s(job.step_times)
    if seen is None or (job.outcome == Outcome.RUNNING and len(job.step_times) < SCREEN_STEPS):
        return None
    drift, doubt = drift_by(max(job.step_times))
    return Timing(seen * exp(drift), hypot(screen_error(job.step_times), doubt), False)


def _drift(measured: History, last_step: int) -> tuple[float, float]:
    """In logs: how these jobs' windows differed from their first steps, and its spread."""
    drifts = [
        log(job.step_time_s / early)
        for job in measured
        if job.step_time_s and (early := screened_step_time_s(first_steps(job, last_step)))
    ]
    # One job's drift may be its own, so it counts by half, and the rest of it as doubt.
    drift = median([0.0, *drifts])
    return drift, median([abs(each - drift) for each in drifts] or [0.0])
