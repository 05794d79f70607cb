"""What the results so far imply for every candidate: a Gaussian process over a prior mean.

A handful of results cannot pin down a kernel's scales. So the belief is a mixture over a small
grid of them, and over rival priors, each weighted by how well it explains the results.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, softmax

from nemo_tune.search.features import Array

# Factors on the prior's spreads, each with its prior weight. The tails are for the cluster on which
# the estimates are of little use, or on which similar settings time very differently.
_SCALES = {0.5: 0.35, 1.0: 0.5, 2.0: 0.12, 5.0: 0.03}
_SCATTERS = {0.3: 0.3, 1.0: 0.5, 3.0: 0.15, 8.0: 0.045, 24.0: 0.005}
_LEAST_WEIGHT = 1e-3


@dataclass(frozen=True)
class Prior:
    """A row for each candidate. All is in logs, so a spread of 0.1 is about 10%."""

    mean: Array
    anchored: bool  # the mean's level is an estimate, and not only its differences
    trends: Array  # columns, each of which enters with a standard normal factor
    places: Array  # the smooth part fades over a distance of 1
    smooth: Array  # its spread
    scatter: Array  # the spread of what a candidate shares with no other
    offset: float = 0.5  # the spread of an error that all the rows share
    weight: float = 1.0  # against the other priors, before any result


@dataclass(frozen=True)
class Evidence:
    row: int
    value: float
    error: float


@dataclass(frozen=True)
class Belief:
    """A mixture of normals for each candidate: `means` and `spreads` are components × rows."""

    weights: Array
    means: Array
    spreads: Array
    trust: Array  # the weight that each prior has now

    @property
    def mean(self) -> Array:
        return np.asarray(self.weights @ self.means)

    def of_rows(self, rows: Array) -> "Belief":
        return replace(self, means=self.means[:, rows], spreads=self.spreads[:, rows])

    def shifted(self, by: Array) -> "Belief":
        return replace(self, means=self.means + by)

    def chance_below(self, level: float | Array) -> Array:
        return np.asarray(self.weights @ ndtr((level - self.means) / self.spreads))

    def expected_gain(self, level: float) -> Array:
        z = (level - self.means) / self.spreads
        density = np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
        return np.asarray(self.weights @ (self.spreads * (z * ndtr(z) + density)))

    def quantile(self, share: float) -> Array:
        """By bisection, to a few parts in a thousand of the spread."""
        level, step = self.mean, 2 * np.sqrt(self.weights @ self.spreads**2) + self.means.std(0)
        for _ in range(10):
            level = level + np.where(self.chance_below(level) < share, step, -step)
            step = step / 2
        return level


def belief_of(
    priors: Sequence[Prior], results: Sequence[Evidence], pending: Sequence[int] = ()
) -> Belief:
    """A pending row counts as if it had come out as expected, so its neighbours lose appeal."""
    fits = [_Fit(prior, results, pending) for prior in priors]
    weights = softmax([fit.log_evidence for fit in fits])
    is_kept = weights > _LEAST_WEIGHT
    parts = [fits[index].component(point) for index, point in np.argwhere(is_kept)]
    means, spreads = map(np.array, zip(*parts, strict=True))
    return Belief(weights[is_kept] / weights[is_kept].sum(), means, spreads, weights.sum(axis=1))


class _Fit:
    """One prior against the results, at each point of the grid of scales and scatters."""

    def __init__(self, prior: Prior, results: Sequence[Evidence], pending: Sequence[int]) -> None:
        self._prior, known = prior, len(results)
        rows = np.array([*(result.row for result in results), *pending], dtype=int)
        errors = np.array([*(result.error for result in results), *[0.01] * len(pending)])
        residuals = np.array([result.value for result in results]) - prior.mean[rows[:known]]
        self._level = 0.0 if prior.anchored or not known else residuals.mean()
        self._shared = _covariance(prior, rows) + prior.offset**2
        self._own = (prior.trends**2).sum(axis=1) + prior.smooth**2 + prior.offset**2

        self._grid = np.array([*itertools.product(_SCALES, _SCATTERS)])
        scales, scatters = self._grid.T[:, :, None]
        noise = (scatters * prior.scatter[rows]) ** 2 + errors**2
        signal = scales[:, :, None] ** 2 * self._shared[:, rows]
        factors = np.linalg.cholesky(signal + noise[:, :, None] * np.eye(len(rows)))
        self._whiten = np.linalg.inv(factors)
        self._surprise = self._whiten[:, :known, :known] @ (residuals - self._level)
        odds = prior.weight * np.outer([*_SCALES.values()], [*_SCATTERS.values()]).ravel()
        volume = np.log(factors.diagonal(axis1=1, axis2=2)[:, :known]).sum(axis=1)
        self.log_evidence = np.log(odds) - 0.5 * (self._surprise**2).sum(axis=1) - volume

    def component(self, point: int) -> tuple[Array, Array]:
        """Each row's mean and spread."""
        (scale, scatter), surprise = self._grid[point], self._surprise[point]
        explained = (scale**2 * self._whiten[point]) @ self._shared
        variance = scale**2 * self._own - np.einsum("ij,ij->j", explained, explained)
        mean = self._prior.mean + self._level + surprise @ explained[: len(surprise)]
        return mean, np.sqrt(variance.clip(0) + (scatter * self._prior.scatter) ** 2)


def _covariance(prior: Prior, rows: Array) -> Array:
    """Of these rows with all the rows: the trends, and an exponential kernel."""
    squares = (prior.places**2).sum(axis=1)
    kernel = squares[rows, None] + squares - 2 * prior.places[rows] @ prior.places.T
    np.exp(-np.sqrt(kernel.clip(0, out=kernel), out=kernel), out=kernel)
    kernel *= np.outer(prior.smooth[rows], prior.smooth)
    return np.asarray(kernel + prior.trends[rows] @ prior.trends.T)
