"""What the results so far imply for every candidate: a Gaussian process over a prior mean.

A handful of results cannot pin down a kernel's scales. So the belief is a mixture over a small
grid of them, and over rival priors, each weighted by how well it explains the results.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox, inv_boxcox, ndtr, softmax

from nemo_tune.search.features import Array

# Factors on the prior's spreads, each with its prior weight. The tails are for the cluster on which
# the estimates are of little use, or on which similar settings time very differently.
_SCALES = {0.5: 0.4, 1.0: 0.5, 2.0: 0.09, 4.0: 0.01}
_SCATTERS = {0.3: 0.3, 1.0: 0.5, 3.0: 0.18, 8.0: 0.02}
# The first prior keeps this weight. Results that bear out another's level say little of whether
# it ranks the untried rows well.
_LEAST_FIRST_SHARE = 0.1
_LEAST_WEIGHT = 1e-3
_NEAR_RATIOS = (0.9, 1.3)  # of the result that is least above its estimate, to that estimate
_UNLUCKY_RATIO = 2.5  # more, shared among the results: the first few may all have been slow ones
_SURPRISE = 1.7  # how much more a made-up cluster's rows differ, so that it costs as real ones do
_MOST_RATIO = 30.0  # of a result to its estimate, where the scale is skewed


@dataclass(frozen=True)
class Scale:
    """Turns the log of a result into its error: the number that is taken to be normal.

    Near the estimate an error of 0.1 is about 10%. A skew above 0 says that a result may be far
    above its estimate, and hardly as far below: Box and Cox's transform, with a power of -skew.
    """

    estimate: Array  # its log, for each row
    skew: float = 0.0

    def __getitem__(self, rows: Array) -> "Scale":
        return Scale(self.estimate[rows], self.skew)

    def error(self, level: float | Array) -> Array:
        return np.asarray(boxcox(np.exp(level - self.estimate), -self.skew))

    def level(self, error: Array) -> Array:
        slowest = boxcox(_MOST_RATIO, -self.skew) if self.skew else np.inf
        return np.asarray(self.estimate + np.log(inv_boxcox(error.clip(max=slowest), -self.skew)))

    def slope(self, level: float | Array) -> Array:
        """How much the error changes with the level."""
        return np.exp(-self.skew * (level - self.estimate))


@dataclass(frozen=True)
class Prior:
    """Of the errors. Each array has a row for each candidate."""

    mean: Array
    anchored: bool  # the estimates' level means something, and not only their differences
    trends: Array  # columns, each of which enters with a standard normal factor
    places: Array  # the smooth part fades over a distance of 1
    smooth: Array  # its spread
    scatter: Array  # the spread of what a candidate shares with no other
    offset: float = 0.5  # the spread of an error that all the rows share
    weight: float = 1.0  # against the other priors, before any result

    def __getitem__(self, rows: Array) -> "Prior":
        arrays = ("mean", "trends", "places", "smooth", "scatter")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    def drawn(self, chance: np.random.Generator, level: float) -> Array:
        """An error for each row, in its own spreads. `level` is the part that all share."""
        own = np.hypot(self.smooth, self.scatter)
        errors = self.trends @ chance.normal(size=self.trends.shape[1])
        errors = _SURPRISE * (errors + own * chance.normal(size=len(own))) + level * self.offset
        return np.asarray(errors / np.sqrt((self.trends**2).sum(axis=1) + own**2 + self.offset**2))


@dataclass(frozen=True)
class Reading:
    row: int
    level: float  # the log of its result
    noise: float  # as a share of the result


@dataclass(frozen=True)
class Belief:
    """A mixture of normals for each candidate: `means` and `spreads` are components × rows."""

    scale: Scale
    weights: Array
    means: Array
    spreads: Array
    trust: Array  # the weight that each prior has now

    @property
    def likely(self) -> Array:
        """The log of each row's likely result."""
        return self.scale.level(self.weights @ self.means)

    def at(self, spreads: Array) -> Array:
        """The log of each row's result, if it is that many spreads above the likely one."""
        return self.scale.level(self.weights @ (self.means + spreads * self.spreads))

    def of_rows(self, rows: Array) -> "Belief":
        means, spreads = self.means[:, rows], self.spreads[:, rows]
        return replace(self, scale=self.scale[rows], means=means, spreads=spreads)

    def shifted(self, by: Array) -> "Belief":
        return replace(self, scale=Scale(self.scale.estimate + by, self.scale.skew))

    def chance_below(self, level: float | Array) -> Array:
        return self._share_below(self.scale.error(level))

    def expected_gain(self, level: float) -> Array:
        """In logs."""
        z = (self.scale.error(level) - self.means) / self.spreads
        density = np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi)
        gain = self.weights @ (self.spreads * (z * ndtr(z) + density))
        return np.asarray(level - self.scale.level(self.scale.error(level) - gain))

    def quantile(self, share: float) -> Array:
        """By bisection, to a few parts in a thousand of the spread."""
        error = self.weights @ self.means
        step = 2 * np.sqrt(self.weights @ self.spreads**2) + self.means.std(axis=0)
        for _ in range(10):
            error = error + np.where(self._share_below(error) < share, step, -step)
            step = step / 2
        return self.scale.level(error)

    def _share_below(self, error: Array) -> Array:
        return np.asarray(self.weights @ ndtr((error - self.means) / self.spreads))


def belief_of(
    scale: Scale,
    priors: Sequence[Prior],
    results: Sequence[Reading],
    pending: Sequence[int] = (),
    gpus: Array | None = None,
) -> Belief:
    """The first prior knows only the estimates. Any others have learned from the past.

    A pending row counts as if it had come out as expected, so its neighbours lose appeal.
    """
    rows = np.array([*(result.row for result in results), *pending], dtype=int)
    levels, known = np.array([result.level for result in results]), rows[: len(results)]
    if scale.skew and results:
        shift = np.full(len(scale.estimate), _level_shift(scale[known], levels))
        sizes = np.zeros(len(shift)) if gpus is None else gpus
        for size in np.unique(sizes[known]):  # a cluster may be slow only for large jobs
            is_theirs = sizes[known] == size
            shift[sizes == size] = _level_shift(scale[known[is_theirs]], levels[is_theirs])
        scale = Scale(scale.estimate + shift, scale.skew)
    noise = np.array([result.noise for result in results]) * scale[known].slope(levels)
    noise = np.append(noise, [0.01] * len(pending))
    fits = [_Fit(prior, rows, scale[known].error(levels), noise) for prior in priors]
    weights = softmax([fit.log_evidence for fit in fits])
    if weights[0].sum() < _LEAST_FIRST_SHARE:
        weights *= (1 - _LEAST_FIRST_SHARE) / weights[1:].sum()
        weights[0] = _LEAST_FIRST_SHARE * softmax(fits[0].log_evidence)
    is_kept = weights > _LEAST_WEIGHT
    parts = [fits[index].component(point) for index, point in np.argwhere(is_kept)]
    means, spreads = map(np.array, zip(*parts, strict=True))
    kept = weights[is_kept] / weights[is_kept].sum()
    return Belief(scale, kept, means, spreads, trust=weights.sum(axis=1))


def _level_shift(scale: Scale, levels: Array) -> float:
    """A skewed scale holds only near the estimates. If all the results are far off, they move."""
    low, high = _NEAR_RATIOS
    high += _UNLUCKY_RATIO / (1 + len(levels))
    nearest = (levels - scale.estimate).min()
    return float(nearest - nearest.clip(np.log(low), np.log(high)))


class _Fit:
    """One prior against the results, at each point of the grid of scales and scatters."""

    def __init__(self, prior: Prior, rows: Array, errors: Array, noise: Array) -> None:
        """`errors` are those of the first rows. The other rows are pending."""
        self._prior, known = prior, len(errors)
        residuals = errors - prior.mean[rows[:known]]
        self._level = 0.0 if prior.anchored or not known else residuals.mean()
        self._shared = _covariance(prior, rows) + prior.offset**2
        self._own = (prior.trends**2).sum(axis=1) + prior.smooth**2 + prior.offset**2

        self._grid = np.array([*itertools.product(_SCALES, _SCATTERS)])
        scales, scatters = self._grid.T[:, :, None]
        own = (scatters * prior.scatter[rows]) ** 2 + noise**2
        signal = scales[:, :, None] ** 2 * self._shared[:, rows]
        factors = np.linalg.cholesky(signal + own[:, :, None] * np.eye(len(rows)))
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
