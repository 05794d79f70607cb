"""From the history to each candidate's chance of beating the best, and by how much."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nemo_tune.metrics import PEAK_MEMORY, cost_per_second, is_timed
from nemo_tune.outcomes import Outcome
from nemo_tune.search.base import MARGIN
from nemo_tune.search.belief import Belief, Evidence, belief_of
from nemo_tune.search.features import Array, features_of
from nemo_tune.search.history import History
from nemo_tune.search.priors import custom_prior, memory_prior, time_prior
from nemo_tune.search.survival import Survival
from nemo_tune.search.threads import one_blas_thread
from nemo_tune.search.timings import WINDOW_ERROR, timings_of
from nemo_tune.space.candidate import Candidate

_GREED = 6  # before any result: 12% slower is worth twice the chance of training


@dataclass(frozen=True)
class Prospects:
    """A row for each candidate. Those that have had a job have no chance."""

    chance: Array  # that it trains, and beats the best by the margin
    gain: Array  # expected, in logs
    survives: Array
    step_time_s: Array


class Forecast:
    def __init__(self, candidates: Sequence[Candidate], metrics: Sequence[str], seed: int) -> None:
        """Every job of a history that it is shown must be of one of these candidates."""
        self.features = features_of(candidates)
        self._metrics = metrics
        self._survival = Survival(self.features, seed)
        self._time_prior = time_prior(self.features)
        self._offsets = {
            metric: np.log([cost_per_second(metric, candidate) for candidate in candidates])
            for metric in metrics
            if is_timed(metric)
        }

    @one_blas_thread()
    def step_times_s(self, history: History) -> Array:
        return np.asarray(np.exp(self._time_belief(history)[0].mean))

    @one_blas_thread()
    def prospects(self, history: History, rivals: Iterable[Candidate]) -> Prospects:
        """`rivals` are the candidates of the history that there is any point in beating."""
        survives = self._survival.chances(history)
        time, times = self._time_belief(history)
        beliefs, reached = [], []
        for index, metric in enumerate(self._metrics):
            if is_timed(metric):
                offsets = self._offsets[metric]
                belief = time.shifted(offsets)
                levels = {row: level + offsets[row] for row, level in times.items()}
            else:
                belief, levels = self._value_belief(index, history)
            beliefs.append(belief)
            reached.append(levels)

        answered = {self.features.row[rival] for rival in rivals}.intersection(*reached)
        points = [[levels[row] for levels in reached] for row in answered]
        hoped_for = [row for row in self._pending(history, answered) if survives[row] > 0.5]
        points += [[belief.mean[row] for belief in beliefs] for row in hoped_for]
        if points:
            chance, gain = _against(_front(np.array(points)), beliefs)
            chance *= survives
        else:
            chance = np.ones(len(survives))
            gain = np.exp(-_GREED * (beliefs[0].mean - beliefs[0].mean.min()))
        chance[[self.features.row[job.candidate] for job in history]] = 0
        return Prospects(chance, gain * survives, survives, np.exp(time.mean))

    def _time_belief(self, history: History) -> tuple[Belief, dict[int, float]]:
        results = [
            Evidence(self.features.row[candidate], np.log(timing.step_time_s), timing.error)
            for candidate, timing in timings_of(history).items()
        ]
        levels = {result.row: result.value for result in results}
        return belief_of(self._time_prior, results, self._pending(history, set(levels))), levels

    def _value_belief(self, index: int, history: History) -> tuple[Belief, dict[int, float]]:
        """For a metric that only a whole job tells."""
        values = {
            self.features.row[job.candidate]: job.values[index]
            for job in history
            if job.outcome == Outcome.OK and job.values and np.isfinite(job.values[index])
        }
        levels = dict(zip(values, _as_logs(np.array([*values.values()])), strict=True))
        results = [Evidence(row, level, WINDOW_ERROR) for row, level in levels.items()]
        prior = memory_prior if self._metrics[index] == PEAK_MEMORY.name else custom_prior
        return belief_of(prior(self.features), results, self._pending(history, set(levels))), levels

    def _pending(self, history: History, answered: set[int]) -> list[int]:
        rows = (
            self.features.row[job.candidate] for job in history if job.outcome == Outcome.RUNNING
        )
        return [row for row in rows if row not in answered]


def _against(front: Array, beliefs: Sequence[Belief]) -> tuple[Array, Array]:
    """To count, a candidate must beat each point of the front in some metric."""
    chance = gain = np.array(np.inf)
    for point in front:
        pairs = list(zip(beliefs, point, strict=True))
        chance = np.minimum(chance, np.max([b.chance_below(x - MARGIN) for b, x in pairs], axis=0))
        gain = np.minimum(gain, np.max([b.expected_gain(x) for b, x in pairs], axis=0))
    return chance, gain


def _front(points: Array) -> Array:
    """The points that no other beats in every metric. With one metric, the best."""
    points = np.unique(points, axis=0)
    return np.asarray(points[(points[:, None] >= points).all(axis=2).sum(axis=1) == 1])


def _as_logs(values: Array) -> Array:
    """A custom objective may be zero or negative. Its spread then stands in for its size."""
    if np.all(values > 0):
        return np.asarray(np.log(values))
    return np.asarray(np.log1p((values - values.min()) / (values.std() or 1.0)))
