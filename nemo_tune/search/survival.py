"""The chance that a candidate trains at all: it fits in memory, and no knob of it is broken."""

import numpy as np
from scipy.special import expit, softmax

from nemo_tune.estimate import MemoryParts
from nemo_tune.outcomes import Outcome
from nemo_tune.search.belief import Evidence, belief_of
from nemo_tune.search.features import Array, Features
from nemo_tune.search.history import History, Observation
from nemo_tune.search.priors import memory_prior

_DRAWS = 4096
_KEPT = 256
# In logs. Each part of the estimate has an unknown factor, which frameworks and allocators set.
_FACTOR_MEANS = np.array(MemoryParts(0, 0, 0, 0.2, 0, 0.2, 0))
_FACTOR_SPREADS = np.array(MemoryParts(0.2, 0.3, 0.2, 0.4, 0.5, 0.6, 1.0))
_FAR_OFF = 0.3  # the chance that the GPU or the model is not as described
_BLUR = 0.06  # what the factors leave unexplained
_PEAK_ERROR = 0.2
_CLEARANCE = 0.3  # how far from the limit a job is taken to be, where nothing tells

_BROKEN = 0.03  # the chance that one value of one knob always fails


class Survival:
    def __init__(self, features: Features, seed: int) -> None:
        self._features = features
        draw = np.random.default_rng(seed)
        shape = (_DRAWS, len(_FACTOR_MEANS))
        self._factors = np.exp(draw.normal(_FACTOR_MEANS, _FACTOR_SPREADS, shape))
        far_off = draw.random((2, _DRAWS)) < (1 if features.rough else _FAR_OFF)
        model, gpu = np.exp(far_off * draw.normal(size=(2, _DRAWS)))
        self._factors *= np.sqrt(model)[:, None]
        self._capacities_gb = (features.capacity_gb or 1.0) * gpu

    def chances(self, history: History) -> Array:
        row = self._features.row
        trained = [job for job in history if _trained(job)]
        survivors = {row[job.candidate] for job in trained}
        dead = [
            j for j in history if j.outcome != Outcome.RUNNING and row[j.candidate] not in survivors
        ]
        fits = self._fits(trained, [job for job in dead if job.outcome == Outcome.OOM])
        return np.asarray(fits * self._unbroken(sorted(survivors), dead, fits))

    def _fits(self, trained: History, out_of_memory: History) -> Array:
        """Weigh each draw of the factors by the fits, overflows and peaks that it explains."""
        parts, row = self._features.memory_parts, self._features.row
        if parts is None:
            return self._fits_like_neighbours(trained, out_of_memory)
        evidence = np.zeros(_DRAWS)
        peaks = [job.peak_memory_gb for job in trained if job.peak_memory_gb]
        capacities_gb = self._capacities_gb
        if peaks:
            evidence += np.log(1e-3 + _chance_within(np.array(max(peaks)), capacities_gb))
        for job in (*trained, *out_of_memory):
            need_gb = self._factors @ parts[row[job.candidate]]
            fits = _chance_within(need_gb, capacities_gb)
            evidence += np.log(0.02 + 1 - fits if job.outcome == Outcome.OOM else 1e-3 + fits)
            if job.peak_memory_gb and job.outcome != Outcome.OOM:
                # Heavy tails: a log's peak may be one rank's, or allocated and not reserved.
                miss = np.log(job.peak_memory_gb / need_gb) / _PEAK_ERROR
                evidence -= np.log1p(miss**2) * min(1, 8 / len(peaks))
        kept = np.searchsorted(softmax(evidence).cumsum(), (np.arange(_KEPT) + 0.5) / _KEPT)
        total = np.zeros(len(row))
        for some in kept.reshape(-1, 32):
            total += _chance_within(parts @ self._factors[some].T, capacities_gb[some]).sum(axis=1)
        return total / _KEPT

    def _fits_like_neighbours(self, trained: History, out_of_memory: History) -> Array:
        """With no estimates, regress on which side of the limit each job fell."""
        row = self._features.row
        if not out_of_memory:
            return np.ones(len(row))
        sides = {row[job.candidate]: -_CLEARANCE for job in trained}
        sides |= {row[job.candidate]: _CLEARANCE for job in out_of_memory}
        results = [Evidence(each, side, _CLEARANCE / 2) for each, side in sides.items()]
        return belief_of(memory_prior(self._features), results).chance_below(0)

    def _unbroken(self, survivors: list[int], dead: History, fits: Array) -> Array:
        """Blame each failure on the knobs' values that no job has yet trained with."""
        values, row = self._features.values, self._features.row
        odds = np.full(values.max(initial=0) + 1, _BROKEN)
        odds[values[survivors]] = 0
        # Where many jobs fail that should have fitted, each failure says less. At first 1 in 10 do.
        unexplained = sum(fits[row[job.candidate]] for job in dead)
        crashes = (1 + unexplained) / (10 + unexplained + len(survivors))
        for job in dead:
            suspects = values[row[job.candidate]]
            sound = 1 / (1 + odds[suspects])
            works = (1 - crashes) * fits[row[job.candidate]]
            odds[suspects] = (odds[suspects] / (1 - works * sound.prod() / sound)).clip(max=1e6)
        # A value that no job has tried is no likelier to be broken than the next.
        return np.asarray(((1 + _BROKEN) / (1 + odds.clip(_BROKEN)))[values].prod(axis=1))


def _trained(job: Observation) -> bool:
    return job.outcome in (Outcome.OK, Outcome.STOPPED) or (
        job.outcome == Outcome.RUNNING and len(job.step_times) > 1
    )


def _chance_within(need_gb: Array, capacity_gb: Array) -> Array:
    return np.asarray(expit(np.log(capacity_gb / need_gb) / _BLUR))
