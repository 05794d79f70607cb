"""The chance that a candidate trains at all: it fits in memory, and no knob of it is broken.

Each part of the memory estimate has an unknown factor. Many draws of the factors are weighed by
the fits, overflows and peaks that each explains.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from nemo_tune.estimate import MemoryParts
from nemo_tune.outcomes import Outcome
from nemo_tune.search.belief import Reading, belief_of
from nemo_tune.search.features import SIZE_KNOBS, Array, Features, table_of
from nemo_tune.search.history import History, Observation
from nemo_tune.search.past import PastStudy
from nemo_tune.search.priors import memory_prior, memory_scale
from nemo_tune.search.transfer import TRUST

_DRAWS = 4096
_KEPT = 256
# In logs. Frameworks and allocators set the factors.
_FACTOR_MEANS = np.array(MemoryParts(0, 0, 0, 0.2, 0, 0.2, 0))
_FACTOR_SPREADS = np.array(MemoryParts(0.2, 0.3, 0.2, 0.4, 0.5, 0.6, 1.0))
_FAR_OFF = 0.15  # the chance that the GPU or the model is not as described
_BLUR = 0.06  # what the factors leave unexplained
_PEAK_ERROR = 0.2
_MOST_JOBS = 200  # of each kind: more add time and no knowledge
_PAST_JOBS = 20  # all the past jobs together count as no more than this many of the study's own
_CLEARANCE = 0.3  # how far from the limit a job is taken to be, where nothing tells

_BROKEN = 0.03  # the odds that one value of one knob always fails
_BROKEN_BEFORE = 1.0  # those of a value that only ever failed in the past


@dataclass(frozen=True)
class _Seen:
    """What jobs showed of their memory. Each array has a row for each."""

    parts_gb: Array  # estimated
    capacity_gb: Array
    overflowed: Array
    peak_gb: Array  # NaN where it is not known


class Survival:
    def __init__(self, features: Features, seed: int, past: Sequence[PastStudy] = ()) -> None:
        self._features = features
        draw = np.random.default_rng(seed)
        shape = (_DRAWS, len(_FACTOR_MEANS))
        self._factors = np.exp(draw.normal(_FACTOR_MEANS, _FACTOR_SPREADS, shape))
        far_off = draw.random((2, _DRAWS)) < (1 if features.rough else _FAR_OFF)
        model, self._capacity_factors = np.exp(far_off * draw.normal(size=(2, _DRAWS)))
        self._factors *= np.sqrt(model)[:, None]
        self._log_weights = np.zeros(_DRAWS)
        seen = _seen_before(past)
        if len(seen.peak_gb):
            evidence = self._evidence(seen) * min(1, _PAST_JOBS / len(seen.peak_gb))
            self._log_weights = np.log(TRUST * softmax(evidence) + (1 - TRUST) / _DRAWS)
        crashed = _only_crashed(past)
        self._odds = np.array(
            [_BROKEN_BEFORE if name in crashed else _BROKEN for name in features.value_names]
        )

    def chances(self, history: History) -> Array:
        row = self._features.row
        survivors = {row[job.candidate] for job in history if _trained(job)}
        dead = [
            j for j in history if j.outcome != Outcome.RUNNING and row[j.candidate] not in survivors
        ]
        fits = self.memory(history)[0]
        return np.asarray(fits * self._unbroken(sorted(survivors), dead, fits))

    def memory(self, history: History) -> tuple[Array, Array]:
        """Each candidate's chance of fitting, and the likeliest factor of each part."""
        parts, row = self._features.memory_parts, self._features.row
        trained = [job for job in history if _trained(job)]
        survivors = {job.candidate for job in trained}
        overflows = [
            j for j in history if j.outcome == Outcome.OOM and j.candidate not in survivors
        ]
        trained, overflows = trained[-_MOST_JOBS:], overflows[-_MOST_JOBS:]
        if parts is None:
            return self._fits_like_neighbours(trained, overflows), np.ones(len(_FACTOR_MEANS))
        jobs, capacity_gb = [*trained, *overflows], self._features.capacity_gb or 1.0
        seen = _Seen(
            parts_gb=parts[[row[job.candidate] for job in jobs]],
            capacity_gb=np.full(len(jobs), capacity_gb),
            overflowed=np.arange(len(jobs)) >= len(trained),
            peak_gb=np.array([j.peak_memory_gb or None for j in trained + overflows], dtype=float),
        )
        weights = softmax(self._log_weights + self._evidence(seen))
        kept = np.searchsorted(weights.cumsum(), (np.arange(_KEPT) + 0.5) / _KEPT)
        total = np.zeros(len(row))
        for some in kept.reshape(-1, 32):
            need_gb = parts @ self._factors[some].T
            total += _chance_within(need_gb, capacity_gb * self._capacity_factors[some]).sum(axis=1)
        fits = total / _KEPT * _after_overflows(parts.sum(axis=1), seen, capacity_gb)
        return fits, np.exp(weights @ np.log(self._factors))

    def _evidence(self, seen: _Seen) -> Array:
        """For each draw, the log of the likelihood of what was seen."""
        need_gb = self._factors @ seen.parts_gb.T
        fits = _chance_within(need_gb, self._capacity_factors[:, None] * seen.capacity_gb)
        evidence = np.log(np.where(seen.overflowed, 0.02 + 1 - fits, 1e-3 + fits)).sum(axis=1)
        has_peak = np.isfinite(seen.peak_gb) & ~seen.overflowed
        if has_peak.any():
            fullest = (seen.peak_gb / seen.capacity_gb)[has_peak].max()
            evidence += np.log(1e-3 + _chance_within(fullest, self._capacity_factors))
            # Heavy tails: a log's peak may be one rank's, or allocated and not reserved.
            misses = np.log(seen.peak_gb[has_peak] / need_gb[:, has_peak]) / _PEAK_ERROR
            evidence -= np.log1p(misses**2).sum(axis=1) * min(1, 8 / has_peak.sum())
        return np.asarray(evidence)

    def _fits_like_neighbours(self, trained: History, overflows: History) -> Array:
        """With no estimates, regress on which side of the limit each job fell."""
        row = self._features.row
        if not overflows:
            return np.ones(len(row))
        sides = {row[job.candidate]: -_CLEARANCE for job in trained}
        sides |= {row[job.candidate]: _CLEARANCE for job in overflows}
        results = [Reading(each, side, _CLEARANCE / 2) for each, side in sides.items()]
        scale, prior = memory_scale(self._features), memory_prior(self._features)
        return belief_of(scale, [prior], results).chance_below(0)

    def _unbroken(self, survivors: list[int], dead: History, fits: Array) -> Array:
        """Blame each failure on the knobs' values that no job has yet trained with."""
        values, row = self._features.values, self._features.row
        rows = [row[job.candidate] for job in dead]
        unexplained = 0.0
        for _ in range(2):
            # Where many jobs fail for no reason, each failure says less. At first 1 in 10 do.
            crashes = (1 + unexplained) / (10 + unexplained + len(survivors))
            odds = self._odds.copy()
            odds[values[survivors]] = 0
            for suspects, works in zip(values[rows], (1 - crashes) * fits[rows], strict=True):
                sound = 1 / (1 + odds[suspects])
                odds[suspects] = (odds[suspects] / (1 - works * sound.prod() / sound)).clip(max=1e6)
            unexplained = float(fits[rows] @ (1 / (1 + odds))[values[rows]].prod(axis=1))
        # A value that no job has tried is no likelier to be broken than the next.
        return np.asarray(((1 + _BROKEN) / (1 + odds.clip(_BROKEN)))[values].prod(axis=1))


def _after_overflows(needs_gb: Array, seen: _Seen, capacity_gb: float) -> Array:
    """Each overflow that the estimates foretold halves the hopes of all that need as much.

    Without this, the search would try one way after another in which they might be wrong.
    """
    totals_gb = seen.parts_gb.sum(axis=1)
    limit_gb = totals_gb[~seen.overflowed].max(initial=capacity_gb)
    foretold_gb = np.sort(totals_gb[totals_gb > limit_gb])
    return np.asarray(0.5 ** np.searchsorted(foretold_gb, needs_gb * (1 + _BLUR)))


def _seen_before(past: Sequence[PastStudy]) -> _Seen:
    pairs = [(s, job) for s in past for job in s.jobs if job.outcome != Outcome.FAILED]
    pairs = pairs[-2 * _MOST_JOBS :]
    return _Seen(
        parts_gb=table_of([job.estimated_gb for _, job in pairs], MemoryParts._fields),
        capacity_gb=np.array([source.capacity_gb for source, _ in pairs]),
        overflowed=np.array([job.outcome == Outcome.OOM for _, job in pairs]),
        peak_gb=np.array([job.peak_memory_gb for _, job in pairs], dtype=float),
    )


def _only_crashed(past: Sequence[PastStudy]) -> set[tuple[str, object]]:
    """The values of switches with which past jobs failed, and none trained."""

    def values(outcome: Outcome) -> set[tuple[str, object]]:
        jobs = (job for source in past for job in source.jobs if job.outcome == outcome)
        return {pair for job in jobs for pair in job.settings.items() if pair[0] not in SIZE_KNOBS}

    return values(Outcome.FAILED) - values(Outcome.OK)


def _trained(job: Observation) -> bool:
    return job.outcome in (Outcome.OK, Outcome.STOPPED) or (
        job.outcome == Outcome.RUNNING and len(job.step_times) > 1
    )


def _chance_within(need_gb: Array, capacity_gb: Array) -> Array:
    return np.asarray(expit(np.log(capacity_gb / need_gb) / _BLUR))
