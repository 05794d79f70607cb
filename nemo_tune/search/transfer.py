"""What the past jobs say of this study's candidates, before it has run any.

A Gaussian process is fitted to the past jobs' log(measured ÷ estimated). One part of that error
is the cluster's and carries over. Another belongs to each study alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from nemo_tune.estimate import TimeParts
from nemo_tune.search.belief import Prior
from nemo_tune.search.features import Array, Features, table_of
from nemo_tune.search.past import PastJob, Source, model_sizes
from nemo_tune.search.priors import TIME_SPREADS, knob_trends, roughness

TRUST = 0.9  # the weight of the belief that uses the past, until this study's jobs move it
_MOST_JOBS = 400  # the fit's time grows with their cube
_ROWS_AT_ONCE = 4096
_REACH = 4.0  # the doublings or other choices over which two jobs stop being alike
_LEVEL = 0.3  # the spread of an error that all of a cluster's jobs share
_SLOPE = 0.03  # and of one that grows with each doubling of a size
_OWN_TRENDS = 0.3  # how far one study's trends stray from the cluster's, as a share of their spread
_OWN_SMOOTH = 0.5  # and its smooth part
_STEADY_JOBS = 3  # the usual scatter counts as much as this many jobs of a source
_SIZES = ("tp", "pp", "cp", "vp", "ep")
_CHOICES = ("precision", "recompute", "fsdp", "distributed_optimizer")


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
    blind: Prior, features: Features, sources: Sequence[Source], framework: str
) -> Prior | None:
    """The prior of the step times after the past jobs. None if they have nothing to tell."""
    timed = [(s, job) for s in sources for job in s.jobs if job.step_time_s]
    if features.time_parts is None or not timed:
        return None
    gpu = features.candidates[0].scenario.gpu
    assert gpu
    ours = [(c.resolved, c.gpus, *model_sizes(c)) for c in features.candidates]
    choices = sorted({(k, str(s.get(k))) for s, *_ in ours for k in _CHOICES})
    places = _places(ours, choices)
    theirs = _places([(j.settings, j.gpus, j.hidden, j.seq_length) for _, j in timed], choices)
    centre = places.mean(axis=0)
    kept = np.argsort(np.linalg.norm(theirs - centre, axis=1), kind="stable")[:_MOST_JOBS]
    sources, jobs = [timed[index][0] for index in kept], [timed[index][1] for index in kept]
    parts = table_of([job.estimated_s for job in jobs], TimeParts._fields)
    past, rows = (
        _points(parts, theirs[kept] - centre),
        _points(features.time_parts, places - centre),
    )

    in_source = _same([source.uid for source in sources])
    setups = [(source.gpu, source.framework) for source in sources]
    is_foreign = np.array([setup != (gpu.name, framework) for setup in setups])
    # Another GPU or framework has errors of its own, as large as those that it shares with ours.
    weight = 1 + _same(setups) * np.outer(is_foreign, is_foreign)
    covariance = (weight + in_source * _OWN_TRENDS**2) * (past.trends @ past.trends.T)
    covariance += (weight + in_source * _OWN_SMOOTH**2) * past.likeness(past)
    residuals = np.log(np.array([job.step_time_s for job in jobs]) / parts.sum(axis=1))
    inverse, erratic = _fit(covariance, residuals, past.scatter, jobs, in_source)

    pull = inverse @ residuals
    mean, smooth = rows.trends @ (past.trends.T @ pull), np.empty(len(blind.mean))
    scatter = np.empty(len(mean))
    for start in range(0, len(mean), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        likeness = rows[some].likeness(past)
        mean[some] += likeness @ pull
        explained = np.einsum("ij,ij->i", likeness @ inverse, likeness)
        smooth[some] = np.sqrt((1 + _OWN_SMOOTH**2) * rows.smooth[some] ** 2 - explained)
        nearness = (likeness / past.smooth) ** 4 + 1e-300
        scatter[some] = rows.scatter[some] * np.exp(nearness @ np.log(erratic) / nearness.sum(1))
    doubt = (1 + _OWN_TRENDS**2) * np.eye(past.trends.shape[1])
    doubt -= past.trends.T @ inverse @ past.trends
    unknown_knobs = knob_trends(features)[:, ~features.estimated]
    return replace(
        blind,
        weight=TRUST / (1 - TRUST),
        mean=blind.mean + mean,
        offset=0.0,
        anchored=True,
        trends=np.hstack([rows.trends @ np.linalg.cholesky(doubt), unknown_knobs]),
        smooth=smooth,
        scatter=scatter,
    )


def _fit(
    covariance: Array, residuals: Array, scatter: Array, jobs: Sequence[PastJob], in_source: Array
) -> tuple[Array, Array]:
    """The covariance's inverse with noise added, and how many times the usual each job scatters.

    A source is erratic if the other jobs foretell its jobs badly.
    """
    errors, erratic = np.array([job.error for job in jobs]), np.ones(len(jobs))
    for _ in range(5):
        noise = (erratic * scatter) ** 2 + errors**2
        inverse = np.linalg.inv(covariance + np.diag(noise))
        # The expected square of each job's own scatter, given all the results.
        own = (erratic * scatter) ** 2
        squares = (own * (inverse @ residuals)) ** 2 + own - own**2 * np.diag(inverse)
        total = _STEADY_JOBS + in_source @ (squares / scatter**2)
        erratic = np.sqrt(total / (_STEADY_JOBS + in_source.sum(axis=1)))
    return inverse, erratic


def _points(time_parts: Array, places: Array) -> _Points:
    shares = time_parts / time_parts.sum(axis=1, keepdims=True)
    level = np.full((len(shares), 1), _LEVEL)
    trends = np.hstack([level, shares * TIME_SPREADS, places * _SLOPE])
    return _Points(trends, places, *roughness(shares))


def _places(
    jobs: Sequence[tuple[Mapping[str, Any], int, int, int]], choices: Sequence[tuple[str, str]]
) -> Array:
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
    chosen = [[str(s.get(knob)) == value for knob, value in choices] for s, *_ in jobs]
    return np.hstack([np.log2(sizes), 0.5**0.5 * np.array(chosen)])


def _same(labels: Sequence[object]) -> Array:
    """For each pair, 1 if their labels are equal."""
    numbers = np.array([labels.index(label) for label in labels])
    return np.asarray(numbers[:, None] == numbers, dtype=float)
