"""What the past jobs say of this study's candidates, before it has run any.

A Gaussian process is fitted to the errors of the past jobs' estimates. One part of those errors
is the cluster's, and carries over. Another belongs to each study alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from nemo_tune.estimate import TimeParts
from nemo_tune.search import priors
from nemo_tune.search.belief import Prior, Scale
from nemo_tune.search.features import SIZE_KNOBS, Array, Features, table_of
from nemo_tune.search.past import PastJob, PastStudy, model_sizes

TRUST = 0.9  # the weight of the prior that uses the past, until this study's jobs move it
_MOST_JOBS = 400  # the nearest: the fit's time grows with their cube
_ROWS_AT_ONCE = 4096
_SIZES = ("tp", "pp", "cp", "vp", "ep")
_CHOICES = ("precision", "recompute", "fsdp", "distributed_optimizer")

# These were chosen on the sweeps of docs/evidence.md.
_REACH = 3.0  # the doublings or other choices over which two jobs stop being alike
_LEVEL = 0.2  # the spread of an error that all of a cluster's jobs share
_SLOPE = 0.05  # of one that grows with each doubling of a size
_CROWDING = 0.5  # and of one in the waiting, for each doubling of the GPUs that share the network
_OWN_TRENDS = 0.3  # how far one study's trends stray from the cluster's, as a share of their spread
_OWN_SMOOTH = 0.35  # and its smooth part
_STEADY_JOBS = 3  # that a source is no more erratic than usual counts as much as this many jobs
_NEARNESS_POWER = 4  # so that the nearest past jobs tell how erratic a candidate is

_Job = tuple[Mapping[str, Any], int, int, int]  # settings, GPUs, width and sequence length


@dataclass(frozen=True)
class _Points:
    """Jobs or candidates, in terms that all studies share. Each array has a row for each."""

    trends: Array
    places: Array
    smooth: Array
    scatter: Array

    def __getitem__(self, rows: slice) -> "_Points":
        return _Points(self.trends[rows], self.places[rows], self.smooth[rows], self.scatter[rows])

    def likeness(self, other: "_Points") -> Array:
        fading = np.exp(-cdist(self.places, other.places) / _REACH)
        return np.asarray(fading * np.outer(self.smooth, other.smooth))


def informed_prior(
    blind: Prior, features: Features, sources: Sequence[PastStudy], framework: str, narrowing: float
) -> Prior | None:
    """The prior of the step times after the past jobs. None if they have nothing to tell."""
    timed = [(source, job) for source in sources for job in source.jobs if job.step_time_s]
    if features.time_parts is None or not timed:
        return None
    ours = [(c.resolved, c.gpus, *model_sizes(c)) for c in features.candidates]
    choices = sorted({(k, str(settings.get(k) or "")) for settings, *_ in ours for k in _CHOICES})
    places = _places(ours, choices)
    theirs = _places([(j.settings, j.gpus, j.hidden, j.seq_length) for _, j in timed], choices)
    centre = places.mean(axis=0)
    nearest = np.argsort(np.linalg.norm(theirs - centre, axis=1), kind="stable")[:_MOST_JOBS]
    sources, jobs = zip(*(timed[index] for index in nearest), strict=True)
    parts = table_of([job.estimated_s for job in jobs], TimeParts._fields)
    gpus = np.log2([job.gpus for job in jobs])
    past = _points(parts, theirs[nearest] - centre, gpus - gpus.mean(), len(choices))
    growth = np.log2(features.gpus) - gpus.mean()
    rows = _points(features.time_parts, places - centre, growth, len(choices))

    gpu = features.candidates[0].scenario.gpu
    in_source = _same([source.uid for source in sources])
    setups = [(source.gpu, source.framework) for source in sources]
    is_foreign = np.array([setup != (gpu and gpu.name, framework) for setup in setups])
    # Another GPU or framework has errors of its own, as large as those that it shares with ours.
    weight = 1 + _same(setups) * np.outer(is_foreign, is_foreign)
    covariance = (weight + in_source * _OWN_TRENDS**2) * (past.trends @ past.trends.T)
    covariance += (weight + in_source * _OWN_SMOOTH**2) * past.likeness(past)
    errors, noise = _errors(jobs, Scale(np.log(parts.sum(axis=1)), priors.time_skew(features)))
    inverse, erratic = _fit(covariance + np.diag(past.scatter**2 + noise**2), errors, in_source)

    mean, smooth, factor = _predict(rows, past, inverse, errors, erratic)
    factor *= narrowing
    doubt = (1 + _OWN_TRENDS**2) * np.eye(past.trends.shape[1])
    doubt -= past.trends.T @ inverse @ past.trends
    trends = factor[:, None] * rows.trends @ np.linalg.cholesky(doubt)
    is_new_knob = ~np.isin(features.knobs, [*SIZE_KNOBS, *_CHOICES])
    return Prior(
        mean=mean,
        anchored=True,
        trends=np.hstack([trends, priors.knob_trends(features)[:, is_new_knob]]),
        places=blind.places,
        smooth=factor * smooth,
        scatter=factor * rows.scatter,
        offset=0.0,
        weight=TRUST / (1 - TRUST),
    )


def _errors(jobs: Sequence[PastJob], scale: Scale) -> tuple[Array, Array]:
    """Each job's error on that scale, and the noise of its timing."""
    levels = np.log(np.array([job.step_time_s for job in jobs], dtype=float))
    return scale.error(levels), scale.slope(levels) * [job.error for job in jobs]


def _fit(covariance: Array, errors: Array, in_source: Array) -> tuple[Array, Array]:
    """The covariance's inverse, and for each job how erratic its source is: 1 is the usual.

    A source is erratic if the other jobs foretell its jobs badly. Its jobs then count for less.
    """
    more_noise = np.zeros(len(errors))
    for _ in range(4):
        inverse = np.linalg.inv(covariance + np.diag(more_noise))
        misses = inverse @ errors / np.diag(inverse)  # each job's, when it is left out
        usual = 1 / np.diag(inverse) - more_noise
        squares = _STEADY_JOBS + in_source @ (misses**2 / usual)
        ratios = squares / (_STEADY_JOBS + in_source.sum(axis=1))
        more_noise = (ratios - 1).clip(0) * usual
    return inverse, np.sqrt(ratios)


def _predict(
    rows: _Points, past: _Points, inverse: Array, errors: Array, erratic: Array
) -> tuple[Array, Array, Array]:
    """Each row's likely error, the spread left in its smooth part, and how erratic it is."""
    pull = inverse @ errors
    mean = rows.trends @ (past.trends.T @ pull)
    smooth, factor = np.empty((2, len(mean)))
    for start in range(0, len(mean), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        likeness = rows[some].likeness(past)
        mean[some] += likeness @ pull
        explained = np.einsum("ij,ij->i", likeness @ inverse, likeness)
        smooth[some] = np.sqrt((1 + _OWN_SMOOTH**2) * rows.smooth[some] ** 2 - explained)
        nearness = (likeness / past.smooth) ** _NEARNESS_POWER
        factor[some] = np.exp(nearness @ np.log(erratic) / nearness.sum(axis=1))
    return mean, smooth, factor


def _points(time_parts: Array, places: Array, growth: Array, choices: int) -> _Points:
    """`growth` is in doublings of the past's GPUs. The last `choices` places are no sizes."""
    shares = time_parts / time_parts.sum(axis=1, keepdims=True)
    level = np.full(len(shares), _LEVEL)
    crowding = _CROWDING * priors.waiting_share(shares) * growth
    slopes = [_SLOPE] * (places.shape[1] - choices) + [priors.UNKNOWN_KNOB] * choices
    trends = np.column_stack([level, crowding, shares * priors.TIME_SPREADS, places * slopes])
    return _Points(trends, places, *priors.roughness(shares))


def _places(jobs: Sequence[_Job], choices: Sequence[tuple[str, str]]) -> Array:
    """A doubling of a size, or another choice, is a distance of about 1."""
    sizes = [
        [
            *(settings.get(knob) or 1 for knob in _SIZES),
            (settings.get("micro_batch_size") or 1) * seq_length,
            gpus,
            hidden,
        ]
        for settings, gpus, hidden, seq_length in jobs
    ]
    chosen = [[str(s.get(knob) or "") == value for knob, value in choices] for s, *_ in jobs]
    return np.hstack([np.log2(sizes), 0.5**0.5 * np.array(chosen)])


def _same(labels: Sequence[object]) -> Array:
    """For each pair, 1 if their labels are equal."""
    numbers = np.array([labels.index(label) for label in labels])
    return np.asarray(numbers[:, None] == numbers, dtype=float)
