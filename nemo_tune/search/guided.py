"""The guided search: launch what promises most for its cost, and end when nothing does."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from scipy.special import ndtr

from nemo_tune.search.base import MARGIN, TIME_METRICS, Search, cost_per_second
from nemo_tune.search.belief import Belief, Result, belief_of
from nemo_tune.search.features import Array, Features, features_of
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.priors import memory_prior, rough_prior, time_prior
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.search.survival import Survival
from nemo_tune.search.timings import WINDOW_ERROR, Timing, timings_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

STARTUP_S = 120.0  # until a job has shown its own
_LEAST_CHANCE = 0.04
_LEAST_SAVING_S = 30.0  # queueing and polling make a second job cost at least this
_RIVALS = 5
_GREED = 6
_PLAIN = 1.0


@dataclass(frozen=True)
class _Outlook:
    """For each row: its chance of beating the best by the margin, and its gain for its cost."""

    chance: Array
    promise: Array


class GuidedSearch(Search):
    def __init__(self, spec: Spec, candidates: Sequence[Candidate], custom_objective: bool) -> None:
        super().__init__(spec, candidates, custom_objective)
        self._outsiders: list[Candidate] | None = None
        self._members = set(candidates)

    def reason_to_stop(self, running: Observation, history: History) -> str | None:
        if not self._may_stop(running, history):
            return None
        return super().reason_to_stop(running, history) or self._reason_to_wait(running, history)

    def expected_step_time_s(self, candidate: Candidate, history: History) -> float | None:
        timed = timings_of(history)
        if candidate in timed or not timed or candidate not in self._members:
            return super().expected_step_time_s(candidate, history)
        row = self._prepare(history).row[candidate]
        return float(np.exp(self._time_belief(history).mean[row]))

    def _explore(self, history: History) -> Candidate | Ended:
        tried = {job.candidate for job in history}
        if self._members <= tried:
            return self._all_tried()
        outlook = self._outlook(history)
        worthy = np.flatnonzero(outlook.chance >= _LEAST_CHANCE)
        if len(worthy):
            return self._candidates[int(worthy[outlook.promise[worthy].argmax()])]
        goal = "beating the best" if len(self._metrics) == 1 else "advancing the Pareto front"
        return Ended(
            f"None of the {len(self._members - tried):,} untried candidates has a "
            f"{_LEAST_CHANCE:.0%} chance of {goal} by {MARGIN:.0%}."
        )

    def _benefit_of_doubt(self, screened: Timing) -> float:
        quick = screened.step_time_s * self._spec.objective.steps[1] < _LEAST_SAVING_S
        return 0.0 if quick else screened.error  # a quick job is only ever stopped as a loser

    def _reason_to_wait(self, running: Observation, history: History) -> str | None:
        """Set a contender aside if going on costs more than the new start that it may need."""
        others = [job for job in history if job.candidate != running.candidate]
        jobs = [*others, running]
        timing = timings_of(jobs).get(running.candidate)
        if timing is None or len(running.step_times) > 2 * SCREEN_STEPS:
            return None
        last, step = self._spec.objective.steps[1], max(running.step_times)
        rest_s = (last - step) * timing.step_time_s
        again_s = _startup_s(jobs) + (last + 1) * timing.step_time_s
        if rest_s < _LEAST_SAVING_S or not self._affords(2 * again_s, running.candidate, jobs):
            return None
        wins = 1.0
        if leader := self._leader(others):
            lead = np.log(self._cost(*leader) / self._cost(running.candidate, timing.step_time_s))
            wins = ndtr(lead / timing.error)
        if len({job.candidate for job in jobs}) < (self._spec.search.budget.trials or np.inf):
            rivals = np.sort(self._outlook(jobs).chance)[-_RIVALS:]
            wins *= np.prod(1 - _PLAIN * rivals[rivals >= _LEAST_CHANCE])
        if wins * again_s >= rest_s:
            return None
        return (
            f"Screened at {timing.step_time_s:.3g} s a step by step {step}. "
            "It runs the whole window if it leads at the end."
        )

    def _affords(self, seconds: float, candidate: Candidate, history: History) -> bool:
        """Whether the budgets would leave that much more time for the candidate."""
        search, startup_s = self._spec.search, _startup_s(history)
        held = [(j.candidate.gpus, startup_s + sum(j.step_times.values())) for j in history]
        gpu_hours = (sum(gpus * time for gpus, time in held) + candidate.gpus * seconds) / 3600
        hours = (sum(time for _, time in held) / search.parallel + seconds) / 3600
        budget = search.budget
        return gpu_hours <= (budget.gpu_hours or np.inf) and hours <= (budget.hours or np.inf)

    def _prepare(self, history: History) -> Features:
        """The candidates' features, and after them those of jobs from outside the space."""
        outsiders = [j.candidate for j in history if j.candidate not in self._members]
        outsiders = list(dict.fromkeys(outsiders))
        if outsiders != self._outsiders:
            self._outsiders = outsiders
            self._features = features_of([*self._candidates, *outsiders])
            self._time_prior = time_prior(self._features)
            self._survival = Survival(self._features, self._spec.search.seed)
        return self._features

    def _outlook(self, history: History) -> _Outlook:
        features = self._prepare(history)
        survives = self._survival.chances(history)
        time = self._time_belief(history)
        beliefs, reached = zip(
            *(self._metric_belief(metric, history, time) for metric in self._metrics), strict=True
        )
        points = [[each[row] for each in reached] for row in reached[0]]
        points += [
            [belief.mean[row] for belief in beliefs]
            for row in self._pending(history, set(reached[0]))
            if survives[row] > 0.5
        ]
        if points:
            # To count, a candidate must beat each point of the front in some metric.
            chance = gain = np.full(len(survives), np.inf)
            for point in _front(np.array(points)):
                pairs = list(zip(beliefs, point, strict=True))
                chances = [belief.chance_below(level - MARGIN) for belief, level in pairs]
                gains = [belief.expected_gain(level) for belief, level in pairs]
                chance = np.minimum(chance, np.max(chances, axis=0))
                gain = np.minimum(gain, np.max(gains, axis=0))
            chance = chance * survives
        else:
            chance = np.ones(len(survives))
            gain = np.exp(-_GREED * (beliefs[0].mean - beliefs[0].mean.min()))
        chance[len(self._candidates) :] = 0
        chance[[features.row[job.candidate] for job in history]] = 0
        stops = self._by_time and self._spec.search.early_stop
        steps = SCREEN_STEPS if stops else self._spec.objective.steps[1]
        cost = features.gpus * (_startup_s(history) + survives * steps * np.exp(time.mean))
        ties = 1 + 1e-6 * np.random.default_rng(self._spec.search.seed).random(len(cost))
        return _Outlook(chance, gain * survives / cost * ties)

    def _timings(self, history: History) -> dict[int, Result]:
        row = self._features.row
        return {
            row[candidate]: Result(row[candidate], np.log(timing.step_time_s), timing.error)
            for candidate, timing in timings_of(history).items()
        }

    def _pending(self, history: History, answered: set[int]) -> list[int]:
        rows = (self._features.row[job.candidate] for job in history if job.outcome == "running")
        return [row for row in rows if row not in answered]

    def _time_belief(self, history: History) -> Belief:
        timings = self._timings(history)
        pending = self._pending(history, set(timings))
        return belief_of(self._time_prior, list(timings.values()), pending)

    def _metric_belief(
        self, metric: str, history: History, time: Belief
    ) -> tuple[Belief, dict[int, float]]:
        """In logs, least is best: the belief, and what each answered row reached."""
        features = self._features
        values = {
            features.row[job.candidate]: job.values[self._metrics.index(metric)]
            for job in history
            if job.outcome == "ok" and job.values
        }
        if metric in TIME_METRICS:
            offsets = np.log([cost_per_second(metric, candidate) for candidate in features.row])
            timings = self._timings(history)
            rows = timings.keys() if self._by_time else values.keys()
            return time.shifted(offsets), {row: timings[row].value + offsets[row] for row in rows}
        if metric == "peak_memory":
            prior = memory_prior(features)
        else:
            prior = rough_prior(features, np.zeros(len(features.row)))
        reached = dict(zip(values, _as_logs(np.array([*values.values()])), strict=True))
        results = [Result(row, value, WINDOW_ERROR) for row, value in reached.items()]
        return belief_of(prior, results, self._pending(history, set(reached))), reached


def _startup_s(history: History) -> float:
    seen = [job.startup_s for job in history if job.startup_s is not None and job.step_times]
    return max(median(seen or [STARTUP_S]), 1.0)


def _as_logs(values: Array) -> Array:
    """A custom objective may be zero or negative. Its spread then stands in for its size."""
    if np.all(values > 0):
        return np.asarray(np.log(values))
    return np.asarray(np.log1p((values - values.min()) / (values.std() or 1.0)))


def _front(points: Array) -> Array:
    """The points that no other beats in every metric."""
    points = np.unique(points, axis=0)
    return np.asarray(points[(points[:, None] >= points).all(axis=2).sum(axis=1) == 1])
