"""The estimates, corrected by a study's own jobs and by the past's."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp

import numpy as np

from nemo_tune.estimate import Breakdown, MemoryParts, TimeParts
from nemo_tune.metrics import STEP_TIME
from nemo_tune.search.features import Array, table_of
from nemo_tune.search.forecast import Forecast
from nemo_tune.search.goal import Goal
from nemo_tune.search.history import History
from nemo_tune.search.past import PastJob, PastStudy, past_jobs
from nemo_tune.search.priors import TIME_SPREADS
from nemo_tune.search.threads import one_blas_thread
from nemo_tune.search.timings import timings_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

_BY_STEP_TIME = Goal((STEP_TIME.name,))
_TAIL = 0.05  # on each side of the interval
_Z_OF_TAIL = 1.645
_UNEXPLAINED = 0.1  # of a job's log step time, by a factor for each part


@dataclass(frozen=True, slots=True)
class Corrected(Breakdown):
    interval_s: tuple[float, float]  # holds the step time 9 times in 10
    chance_of_fitting: float


@dataclass(frozen=True)
class Hindsight:
    """How well the past foretold a study's own step times. Errors are medians, as shares."""

    jobs: int
    error: float
    blind_error: float  # of the estimates alone
    trust: float  # the weight that the search now gives the past


@one_blas_thread()
def corrected(
    spec: Spec, candidates: Sequence[Candidate], history: History, past: Sequence[PastStudy]
) -> dict[Candidate, Corrected]:
    """Empty without estimates. The parts of a candidate that ran add up to what it measured."""
    rows = list(dict.fromkeys([*candidates, *(job.candidate for job in history)]))
    forecast = Forecast(spec, rows, _BY_STEP_TIME, past, narrowing=1.0)
    features = forecast.features
    if features.time_parts is None or features.memory_parts is None:
        return {}
    belief = forecast.step_times(history)
    step_time_s = np.exp(belief.quantile(0.5))
    intervals_s = np.exp([belief.quantile(_TAIL), belief.quantile(1 - _TAIL)]).T
    for candidate, timing in timings_of(history).items():
        row, width = features.row[candidate], exp(_Z_OF_TAIL * timing.error)
        step_time_s[row] = timing.value
        intervals_s[row] = timing.value / width, timing.value * width
    jobs = [*past_jobs(history), *(job for source in past for job in source.jobs)]
    time = features.time_parts * _time_factors([job for job in jobs if job.step_time_s])
    time *= (step_time_s / time.sum(axis=1))[:, None]
    fits, factors = forecast.survival.memory(history)
    memory = features.memory_parts * factors
    for job in history:
        if job.peak_memory_gb and job.step_times:
            row = features.row[job.candidate]
            memory[row] *= job.peak_memory_gb / memory[row].sum()
    columns = zip(time.tolist(), memory.tolist(), intervals_s.tolist(), fits.tolist(), strict=True)
    return {
        candidate: Corrected(TimeParts(*time_s), MemoryParts(*memory_gb), tuple(interval_s), chance)
        for candidate, (time_s, memory_gb, interval_s, chance) in zip(
            features.candidates, columns, strict=True
        )
    }


def hindsight_of(past: Sequence[PastStudy], spec: Spec, history: History) -> Hindsight | None:
    """None until a job is timed, or if the past has no step times to offer."""
    if not (timings := timings_of(history)):
        return None
    forecast = Forecast(spec, [*{job.candidate: None for job in history}], _BY_STEP_TIME, past)
    if len(forecast.time_priors) == 1:
        return None
    rows = [forecast.features.row[candidate] for candidate in timings]
    times_s = np.array([timing.value for timing in timings.values()])
    blind, informed = (
        float(np.median(abs(np.exp(forecast.time_scale.level(prior.mean)[rows]) / times_s - 1)))
        for prior in forecast.time_priors
    )
    return Hindsight(len(rows), informed, blind, float(forecast.step_times(history).trust[1]))


def _time_factors(jobs: Sequence[PastJob]) -> Array:
    """A factor for each part of the step, by ridge regression of the jobs' errors on the shares."""
    parts = table_of([job.estimated_s for job in jobs], TimeParts._fields)
    totals_s = parts.sum(axis=1)
    errors = np.log(np.array([job.step_time_s for job in jobs], dtype=float) / totals_s)
    shares = parts / totals_s[:, None]
    ridge = np.diag((_UNEXPLAINED / TIME_SPREADS) ** 2)
    return np.asarray(np.exp(np.linalg.solve(shares.T @ shares + ridge, shares.T @ errors)))
