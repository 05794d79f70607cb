"""What the results so far imply for every candidate: a Gaussian process over a prior mean.

A handful of results cannot pin down a kernel's scales. So the belief is a mixture over a small
grid of them, each weighted by how well it explains the results.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr, softmax

from nemo_tune.search.features import Array

_OFFSET = 0.5  # the spread of an error that all the rows share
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

    @property
    def mean(self) -> Array:
        return np.asarray(self.weights @ self.means)

    def shifted(self, by: Array) -> "Belief":
        return Belief(self.weights, self.means + by, self.spreads)

    def chance_below(self, level: float) -> Array:
        return np.asarray(self.weights @ ndtr((level - self.means) / self.spreads))

    def expected_gain(self, level: float) -> Array:
        z = (level - self.means) / self.spreads
        density = np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
        return np.asarray(self.weights @ (self.spreads * (z * ndtr(z) + density)))


def belief_of(prior: Prior, results: Sequence[Evidence], pending: Sequence[int] = ()) -> Belief:
    """A pending row counts as if it had come out as expected, so its neighbours lose appeal."""
    known = len(results)
    rows = np.array([*(result.row for result in results), *pending], dtype=int)
    errors = np.array([*(result.error for result in results), *[0.01] * len(pending)])
    residuals = np.array([result.value for result in results]) - prior.mean[rows[:known]]
    level = 0.0 if prior.anchored or not known else residuals.mean()
    residuals -= level
    shared = _covariance(prior, rows) + _OFFSET**2
    own = (prior.trends**2).sum(axis=1) + prior.smooth**2 + _OFFSET**2

    fits, evidence = [], []
    for scale, scatter in itertools.product(_SCALES, _SCATTERS):
        noise = (scatter * prior.scatter[rows]) ** 2 + errors**2
        factor = np.linalg.cholesky(scale**2 * shared[:, rows] + np.diag(noise))
        whiten = solve_triangular(factor, np.eye(len(rows)), lower=True) if len(rows) else factor
        surprise = whiten[:known, :known] @ residuals
        fit = -0.5 * surprise @ surprise - np.log(np.diag(factor)[:known]).sum()
        evidence.append(fit + np.log(_SCALES[scale] * _SCATTERS[scatter]))
        fits.append((scale, scatter, whiten, surprise))

    weights = softmax(evidence)
    means, spreads = [], []
    for scale, scatter, whiten, surprise in itertools.compress(fits, weights > _LEAST_WEIGHT):
        explained = (scale**2 * whiten) @ shared
        variance = scale**2 * own - np.einsum("ij,ij->j", explained, explained)
        means.append(prior.mean + level + surprise @ explained[:known])
        spreads.append(np.sqrt(variance.clip(0) + (scatter * prior.scatter) ** 2))
    weights = weights[weights > _LEAST_WEIGHT]
    return Belief(weights / weights.sum(), np.array(means), np.array(spreads))


def _covariance(prior: Prior, rows: Array) -> Array:
    """Of these rows with all the rows: the trends, and an exponential kernel."""
    squares = (prior.places**2).sum(axis=1)
    kernel = squares[rows, None] + squares - 2 * prior.places[rows] @ prior.places.T
    np.exp(-np.sqrt(kernel.clip(0, out=kernel), out=kernel), out=kernel)
    kernel *= np.outer(prior.smooth[rows], prior.smooth)
    return np.asarray(kernel + prior.trends[rows] @ prior.trends.T)
