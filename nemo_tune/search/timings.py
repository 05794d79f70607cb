"""Each candidate's step time as the history shows it: measured, or only screened."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from math import exp, hypot, log
from statistics import fmean, median

from nemo_tune.noise import Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import History, Observation
from nemo_tune.search.steps import SCREEN_STEPS, first_steps, screen_of, screened_step_time_s
from nemo_tune.space.candidate import Candidate

WINDOW_ERROR = 0.005


def timings_of(history: History) -> dict[Candidate, Mean]:
    """A screen counts for nothing once the candidate's full run has failed."""
    measured = [job for job in history if job.outcome == Outcome.OK and job.step_time_s]
    drift_by = cache(partial(_drift, measured[-5:]))
    timings: dict[Candidate, Mean] = {}
    for job in history:
        if job.outcome not in (Outcome.RUNNING, Outcome.STOPPED):
            timings.pop(job.candidate, None)
        elif screened := _screen(job, drift_by):
            timings[job.candidate] = screened
    windows = defaultdict(list)
    for job in measured:
        windows[job.candidate].append(job.step_time_s or 0.0)
    return timings | {c: Mean(fmean(times), WINDOW_ERROR) for c, times in windows.items()}


def _screen(job: Observation, drift_by: Callable[[int], tuple[float, float]]) -> Mean | None:
    seen = screen_of(job.step_times)
    if not seen or (job.outcome == Outcome.RUNNING and len(job.step_times) < SCREEN_STEPS):
        return None
    drift, doubt = drift_by(max(job.step_times))
    return Mean(seen.value * exp(drift), hypot(seen.error, doubt))


def _drift(measured: History, last_step: int) -> tuple[float, float]:
    """In logs: how these jobs' windows differed from their first steps, and its spread."""
    drifts = []
    for job in measured:
        early_s = screened_step_time_s(first_steps(job.step_times, last_step))
        if job.step_time_s and early_s:
            drifts.append(log(job.step_time_s / early_s))
    # One job's drift may be its own, so it counts by half, and the rest of it as doubt.
    drift = median([0.0, *drifts])
    return drift, median([abs(each - drift) for each in drifts] or [0.0])
