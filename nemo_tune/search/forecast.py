"""From the history to each candidate's chance of beating the best, and by how much."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log

import numpy as np

from nemo_tune.metrics import PEAK_MEMORY, cost_per_second, is_timed
from nemo_tune.noise import Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.belief import Belief, Reading, Scale, belief_of
from nemo_tune.search.features import Array, features_of
from nemo_tune.search.goal import Goal, Group
from nemo_tune.search.history import History
from nemo_tune.search.past import PastStudy
from nemo_tune.search.priors import custom_prior, memory_prior, memory_scale, time_prior, time_scale
from nemo_tune.search.survival import Survival
from nemo_tune.search.threads import one_blas_thread
from nemo_tune.search.timings import job_noise, timings_of
from nemo_tune.search.transfer import informed_prior
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage.safety import Risk

_GREED = 6  # before any result: 12% slower is worth twice the chance of training
_CAUTION = 8  # the power of that chance grows by this much with each crash
# Of the spreads that the past leaves. A search may be bold, as the blind prior stays in the mixture
# and its own jobs correct it. Chosen on the sweeps of docs/evidence.md.
_NARROWING = 0.7
# A screen is far off more often than a normal error would be, so the fit trusts it half as much.
_WIDENING = 2
FARTHEST = 6  # in errors of a screen: no window is looked for further from it
_TINY = 1e-7  # where the other jobs rule out all that a screen allows, it stands alone
_MOST_RESULTS = 160  # a fit's time grows with their cube

Levels = dict[int, float]  # row: the log of its result


@dataclass(frozen=True)
class Prospects:
    """A row for each candidate. Those that have had a job have no chance."""

    chance: Array  # that it trains, and beats the best of its group by the margin
    gain: Array  # expected, in logs
    survives: Array
    step_time_s: Array


class Forecast:
    @one_blas_thread()
    def __init__(
        self,
        spec: Spec,
        candidates: Sequence[Candidate],
        goal: Goal,
        past: Sequence[PastStudy] = (),
        narrowing: float = _NARROWING,
    ) -> None:
        """Every job of a history that it is shown must be of one of these candidates."""
        self.features = features_of(candidates)
        self.survival = Survival(self.features, spec.search.seed, past)
        self._goal = goal
        self.time_scale, blind = time_scale(self.features), time_prior(self.features)
        informed = informed_prior(blind, self.features, past, spec.workload.framework, narrowing)
        self.time_priors = [blind, informed] if informed else [blind]

    @cached_property
    def groups(self) -> dict[Group, Array]:
        """The rows of each group."""
        rows: dict[Group, list[int]] = {}
        for row, candidate in enumerate(self.features.candidates):
            rows.setdefault(self._goal.group(candidate), []).append(row)
        return {group: np.array(members) for group, members in rows.items()}

    @cached_property
    def risks(self) -> list[Risk]:
        """Of what each row changes besides speed."""
        safety = self._goal.safety()
        return [safety.change_risk(c.resolved) for c in self.features.candidates]

    @one_blas_thread()
    def step_times(self, history: History) -> Belief:
        """Of their logs."""
        return self._time_belief(history)[0]

    @one_blas_thread()
    def screened_quantile_s(self, screened: Candidate, history: History, share: float) -> float:
        """Of its window's step time: what the other jobs imply, weighed by its own screen."""
        timings = dict(timings_of(history))
        screen = timings.pop(screened)
        others = _most_telling([self._reading(*pair) for pair in timings.items()])
        rows = np.array([self.features.row[screened], *(other.row for other in others)])
        belief = belief_of(
            self.time_scale[rows],
            [prior[rows] for prior in self.time_priors],
            [replace(other, row=row) for row, other in enumerate(others, start=1)],
            gpus=self.features.gpus[rows],
        )
        errors = np.linspace(-FARTHEST, FARTHEST, 49)
        levels = log(screen.value) + errors * screen.error
        implied = np.gradient(belief.of_rows(np.zeros(len(levels), int)).chance_below(levels))
        weights = (implied + _TINY) * (1 + errors**2 / 3) ** -2  # Student's t, of 3 degrees
        below = (weights.cumsum() - weights / 2) / weights.sum()
        return float(np.exp(np.interp(share, below, levels)))

    @one_blas_thread()
    def prospects(
        self, history: History, rivals: Iterable[Candidate], margin: float, edges: Array
    ) -> Prospects:
        """`rivals` are the candidates of the history that there is any point in beating.

        A row's edge, in logs, counts as speed.
        """
        survives = self.survival.chances(history)
        time, times = self._time_belief(history)
        beliefs, reached = [], []
        for index, metric in enumerate(self._goal.metrics):
            if is_timed(metric) or self._goal.by_time:
                offsets = self._offsets(metric, time, times)
                belief = time.shifted(offsets - edges)
                levels = {row: level + offsets[row] for row, level in times.items()}
            else:
                belief, levels = self._value_belief(index, history)
            beliefs.append(belief)
            reached.append(levels)

        answered = {self.features.row[rival] for rival in rivals}.intersection(*reached)
        points = {row: [levels[row] for levels in reached] for row in answered}
        for row in self._pending(history, answered):
            if survives[row] > 0.5:
                points[row] = [belief.likely[row] for belief in beliefs]
        # After crashes with nothing to show, finding settings that train matters more than speed.
        caution = survives ** (_CAUTION * sum(job.outcome == Outcome.FAILED for job in history))
        chance, gain = np.empty((2, len(survives)))
        for rows in self.groups.values():
            ours = [belief.of_rows(rows) for belief in beliefs]
            if to_beat := [points[row] for row in np.intersect1d(rows, [*points])]:
                chance[rows], gain[rows] = _against(_front(np.array(to_beat)), ours, margin)
                chance[rows] *= survives[rows]
            else:
                behind = ours[0].likely - ours[0].likely.min()
                chance[rows], gain[rows] = 1, caution[rows] * np.exp(-_GREED * behind)
        tried = [self.features.row[job.candidate] for job in history]
        chance[tried] = gain[tried] = 0
        return Prospects(chance, gain * survives, survives, np.exp(time.likely))

    def _offsets(self, metric: str, time: Belief, times: Levels) -> Array:
        """What turns the log of each row's step time into the log of its cost."""
        if not self._goal.custom_cost:
            return self._metric_offsets[metric]
        # A custom cost need not be in proportion to the time, so ask it at the likely time.
        likely = time.likely
        likely[[*times]] = [*times.values()]
        costs = map(self._goal.cost, self.features.candidates, np.exp(likely).tolist())
        return np.asarray(np.log([*costs]) - likely)

    @cached_property
    def _metric_offsets(self) -> dict[str, Array]:
        return {
            metric: np.log([cost_per_second(metric, c) for c in self.features.candidates])
            for metric in filter(is_timed, self._goal.metrics)
        }

    def _time_belief(self, history: History) -> tuple[Belief, Levels]:
        results = [self._reading(*pair) for pair in timings_of(history).items()]
        levels = {result.row: result.level for result in results}
        pending = self._pending(history, set(levels))
        results, gpus = _most_telling(results), self.features.gpus
        return belief_of(self.time_scale, self.time_priors, results, pending, gpus), levels

    def _reading(self, candidate: Candidate, timing: Mean) -> Reading:
        return Reading(self.features.row[candidate], log(timing.value), _WIDENING * timing.error)

    def _value_belief(self, index: int, history: History) -> tuple[Belief, Levels]:
        """For a metric that only a whole job tells."""
        values = {
            self.features.row[job.candidate]: job.values[index]
            for job in history
            if job.outcome == Outcome.OK and job.values and np.isfinite(job.values[index])
        }
        levels = dict(zip(values, _as_logs(np.array([*values.values()])), strict=True))
        noise = job_noise(history)
        results = [Reading(row, level, noise) for row, level in levels.items()]
        scale, prior = Scale(np.zeros(len(self.features.row))), custom_prior(self.features)
        if self._goal.metrics[index] == PEAK_MEMORY.name:
            scale, prior = memory_scale(self.features), memory_prior(self.features)
        pending = self._pending(history, set(levels))
        return belief_of(scale, [prior], _most_telling(results), pending), levels

    def _pending(self, history: History, answered: set[int]) -> list[int]:
        rows = (
            self.features.row[job.candidate] for job in history if job.outcome == Outcome.RUNNING
        )
        return [row for row in rows if row not in answered]


def _most_telling(results: list[Reading]) -> list[Reading]:
    """Of many results: the best, the latest, and an even sample of all."""
    if len(results) <= _MOST_RESULTS:
        return results
    third = _MOST_RESULTS // 3
    best = sorted(results, key=lambda result: result.level)[:third]
    return list(dict.fromkeys([*best, *results[-third:], *results[:: len(results) // third]]))


def _against(front: Array, beliefs: Sequence[Belief], margin: float) -> tuple[Array, Array]:
    """To count, a candidate must beat each point of the front in some metric, by the margin."""
    chance = gain = np.array(np.inf)
    for point in front:
        pairs = list(zip(beliefs, point, strict=True))
        chances = np.array([belief.chance_below(x - margin) for belief, x in pairs])
        beyond = np.array([belief.expected_gain(x - margin) for belief, x in pairs])
        chance = np.minimum(chance, chances.max(axis=0))
        gain = np.minimum(gain, (beyond + margin * chances).max(axis=0))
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
