"""What a study should still cost: the real scheduler, run on clusters drawn from the estimates."""

import copy
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from operator import add
from typing import NamedTuple

import numpy as np

from nemo_tune.estimate import Estimate, estimate
from nemo_tune.metrics import PEAK_MEMORY, STEP_TIME, cost_per_second
from nemo_tune.policy.evidence import Evidence
from nemo_tune.policy.simulation import MadeUpJob, Simulation
from nemo_tune.search import Experience, History
from nemo_tune.search.cost import WARM_UP_STEPS, startup_s
from nemo_tune.search.forecast import Forecast
from nemo_tune.search.goal import Goal
from nemo_tune.search.guided import SMALL_SPACE
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record, StoredStudy

# A made-up cluster for each: how far all its step times are from the likely ones, in spreads.
# Most are slower, as the estimates know of nothing that goes wrong.
_LEVELS = (-0.3, 0.5, 1.2)
# Between steps, and between a job's first steps and its window: the middle of the public series.
_JITTER, _WANDER = 0.015, 0.04
_SLOWEST = 2.5  # times its likely step time
_SHORTLIST = 60  # of each group's candidates. The search seldom looks further
_MOST_JOBS = 40  # of one simulation
# Real clusters surprise the guided search more than those drawn from its own beliefs. Fitted on
# the sweeps of docs/evidence.md.
_OVERRUN = 1.3
_LEAST_RANGE = 2.0  # either way. A few made-up clusters understate how much real ones differ

Estimates = Mapping[Candidate, Estimate | None]


class Bill(NamedTuple):
    gpu_hours: float
    jobs: float
    hours: float  # without the waits in the queue


@dataclass(frozen=True)
class Price:
    likely: Bill
    low: Bill
    high: Bill

    def after(self, spent: Bill) -> "Price":
        """With what has been spent already."""
        return Price(*(Bill(*map(add, spent, rest)) for rest in (self.likely, self.low, self.high)))


def price_of(space: Space, study: StoredStudy, estimates: Estimates | None = None) -> Price | None:
    """Of the jobs that are still to end, each that runs counted whole. None without estimates.

    `estimates` are those of the valid candidates, for a caller that has them already.
    """
    estimates = estimates or {candidate: estimate(candidate) for candidate in space.valid}
    known = {candidate: guess for candidate in space.valid if (guess := estimates[candidate])}
    if not known:
        return None
    search = space.spec.search
    is_guided = search.sampler == "guided" and not study.state.own_sampler
    history = Evidence(space, study).history({})
    tried = {job.candidate for job in history}
    untried = [candidate for candidate in known if candidate not in tried]
    if is_guided:
        only, factor = _shortlist(space, known), 1.0
    else:
        # The other samplers go on to the end, so a sample of their jobs stands for all.
        jobs = max(0, min(len(untried), (search.budget.trials or len(known)) - len(tried)))
        only = random.Random(0).sample(untried, min(jobs, _MOST_JOBS // 2))
        factor = jobs / max(len(only), 1)
        space = copy.copy(space)
        space.spec = space.spec.model_copy(
            update={"search": search.model_copy(update={"sampler": "grid"})}
        )
    only = list(dict.fromkeys([*only, *(candidate for candidate in known if candidate in tried)]))
    most_candidates = min(len(known), search.budget.trials or inf)
    bills, is_open_ended = [], is_guided and most_candidates > SMALL_SPACE
    overrun = _OVERRUN if is_open_ended else 1
    for cluster in _made_up_clusters(space, study, only, history):
        simulation = Simulation(space, study, cluster.job, startup_s(history), only)
        bill = _bill(simulation.run(_MOST_JOBS), max(factor, 1), search.parallel)
        bills.append(Bill(*(overrun * figure for figure in bill)))
    budget = search.budget
    left_gpu_hours = (budget.gpu_hours or inf) - study.gpu_hours
    return _price(bills, Bill(left_gpu_hours, inf, (budget.hours or inf) - study.state.hours))


def grid_gpu_hours(space: Space, estimates: Estimates) -> float:
    """Of every candidate run over the whole window."""
    steps = space.spec.objective.steps[1] + 1 + WARM_UP_STEPS
    return sum(
        candidate.gpus * (startup_s([]) + guess.fits * steps * guess.step_time_s) / 3600
        for candidate, guess in estimates.items()
        if guess
    )


def _shortlist(space: Space, estimates: Mapping[Candidate, Estimate]) -> list[Candidate]:
    """The best of each group that should fit, and half as many of the rest, the smallest first."""
    metric, goal = space.spec.objective.metric[0], Goal((), space.spec.search.best_for_each)

    def cost(candidate: Candidate) -> float:
        guess = estimates[candidate]
        if metric == PEAK_MEMORY.name or not guess.fits:
            return guess.memory_gb
        return guess.step_time_s * cost_per_second(metric, candidate)

    kinds: dict[object, list[Candidate]] = {}
    for candidate in sorted(estimates, key=cost):
        kinds.setdefault((goal.group(candidate), estimates[candidate].fits), []).append(candidate)
    lists = (
        each[: _SHORTLIST if estimates[each[0]].fits else _SHORTLIST // 2]
        for each in kinds.values()
    )
    return [candidate for each in lists for candidate in each]


@dataclass(frozen=True)
class _Cluster:
    """A made-up one. A flip takes as long as the estimates say, on its layout's scale."""

    step_times_s: Mapping[Candidate, float]  # 0 if it does not fit
    steps: int

    def job(self, candidate: Candidate) -> MadeUpJob:
        guess = estimate(candidate)
        step_s = self.step_times_s.get(candidate)
        if step_s is None:
            step_s = self._like_its_layout(candidate)
        if not step_s:
            return MadeUpJob(())
        chance = random.Random(str(candidate.settings))
        early_s = step_s * min(1, chance.gauss(1, _WANDER))
        levels_s = [early_s if 2 * step < self.steps else step_s for step in range(self.steps)]
        times = [level_s * chance.gauss(1, _JITTER) for level_s in levels_s]
        return MadeUpJob(times, min(guess.memory_gb, 0.95 * guess.capacity_gb) if guess else None)

    def _like_its_layout(self, flip: Candidate) -> float:
        base = max(self.step_times_s, key=lambda c: len(c.resolved.items() & flip.resolved.items()))
        before, after = estimate(base), estimate(flip)
        ratio = after.step_time_s / before.step_time_s if before and after else 1
        return self.step_times_s[base] * ratio


def _made_up_clusters(
    space: Space, study: StoredStudy, only: Sequence[Candidate], history: History
) -> list[_Cluster]:
    """They agree with the study's own jobs so far, and lean on those of the past."""
    starts = filter(None, (*space.requested(), space.recommended(), space.baseline()))
    rows = list(dict.fromkeys([*only, *starts, *(job.candidate for job in history)]))
    past = Experience.of(study.state.experience).sources
    forecast = Forecast(space.spec, rows, Goal((STEP_TIME.name,)), past)
    belief, survives = forecast.step_times(history), forecast.survival.chances(history)
    timed_s = {candidate: timing.value for candidate, timing in timings_of(history).items()}
    chance, clusters = np.random.default_rng(0), []
    for level in _LEVELS:
        times_s = np.exp(belief.at(forecast.time_priors[0].drawn(chance, level)))
        times_s = times_s.clip(max=_SLOWEST * np.exp(belief.likely))
        times_s *= survives > chance.uniform(0.2, 0.95, len(rows))
        drawn_s = dict(zip(rows, times_s.tolist(), strict=True))
        clusters.append(_Cluster(drawn_s | timed_s, space.spec.objective.steps[1] + 1))
    return clusters


def _bill(records: Sequence[Record], factor: float, parallel: int) -> Bill:
    """`factor` times as many jobs run as were simulated, and the others are mostly screens."""
    usual = sorted(records, key=lambda record: record.steps_run)[: len(records) * 9 // 10]
    more = (factor - 1) * len(records) / max(len(usual), 1)
    weighted = [(1.0, record) for record in records] + [(more, record) for record in usual]
    hours = sum(weight * record.gpu_hours / record.gpus for weight, record in weighted)
    longest = max((record.gpu_hours / record.gpus for record in records), default=0)
    return Bill(
        gpu_hours=sum(weight * record.gpu_hours for weight, record in weighted),
        jobs=factor * len(records),
        hours=max(hours / parallel, longest),
    )


def _price(bills: Sequence[Bill], budget: Bill) -> Price:
    figures = np.array(bills)
    likely = figures.mean(axis=0)
    low = np.minimum(figures.min(axis=0), likely / _LEAST_RANGE)
    high = np.maximum(figures.max(axis=0), likely * _LEAST_RANGE)
    most = np.maximum(budget, 0)
    return Price(*(Bill(*np.minimum(each, most).tolist()) for each in (likely, low, high)))
