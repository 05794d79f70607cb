"""How far the estimates are trusted, before any job.

A spread of 0.1 is about 10%. They are round figures, checked on the sweeps of
docs/evidence.md. The belief scales them by the study's own results.
"""

from dataclasses import replace

import numpy as np

from nemo_tune.estimate import TimeParts
from nemo_tune.search.belief import Prior, Scale
from nemo_tune.search.features import SIZE_KNOBS, Array, Features

_WAITING = np.array([name.endswith("traffic") or name == "host" for name in TimeParts._fields])
# Arithmetic is well known. Waiting depends on the fabric and on what the framework overlaps.
TIME_SPREADS = np.where(_WAITING, 0.55, 0.2)
_LEVEL = 0.3  # of an error that all the candidates share
_ESTIMATED_KNOB = 0.03  # for each doubling of a size, beyond what the estimates say
UNKNOWN_KNOB = 0.07
_REACH = 3.0  # the doublings or other choices over which two candidates stop being alike


def time_skew(features: Features) -> float:
    """Much can slow a job down, and nothing speeds it past its arithmetic.

    With a skew of 1, a step time's error is the share of it that the estimate leaves unexplained.
    """
    return 0.0 if features.rough else 1.0


def time_scale(features: Features) -> Scale:
    return Scale(_log_total(features, features.time_parts), time_skew(features))


def memory_scale(features: Features) -> Scale:
    return Scale(_log_total(features, features.memory_parts))


def time_prior(features: Features) -> Prior:
    if features.time_parts is None or features.rough:
        return _rough_prior(features)
    shares = features.time_parts / features.time_parts.sum(axis=1, keepdims=True)
    smooth, scatter = roughness(shares)
    # What the links inside a node do says little of the network between the nodes.
    crosses_nodes = [c.tp > c.scenario.gpus_per_node for c in features.candidates]
    tensor = (shares * TIME_SPREADS)[:, TimeParts._fields.index("tensor_traffic")]
    trends = [shares * TIME_SPREADS, tensor * crosses_nodes, knob_trends(features)]
    return Prior(
        mean=np.zeros(len(shares)),
        anchored=True,
        trends=_by_size(np.column_stack(trends), features.gpus),
        places=features.coordinates / _REACH,
        smooth=smooth,
        scatter=scatter,
        offset=_LEVEL,
    )


def roughness(shares: Array) -> tuple[Array, Array]:
    """The spreads of the smooth part and of the scatter. A job that waits is harder to foresee."""
    waiting = waiting_share(shares)
    return 0.04 + 0.14 * waiting, 0.01 + 0.1 * waiting


def waiting_share(shares: Array) -> Array:
    """Of each step's time, for traffic and for the host."""
    return np.asarray(shares[:, _WAITING].sum(axis=1))


def memory_prior(features: Features) -> Prior:
    if features.memory_parts is None or features.rough:
        return _rough_prior(features)
    shares = features.memory_parts / features.memory_parts.sum(axis=1, keepdims=True)
    return Prior(
        mean=np.zeros(len(shares)),
        anchored=True,
        trends=np.hstack([0.4 * shares, knob_trends(features)]),
        places=features.coordinates / _REACH,
        smooth=np.full(len(shares), 0.1),
        scatter=np.full(len(shares), 0.03),
    )


def custom_prior(features: Features) -> Prior:
    """A user's objective may go with the step time, the memory, or neither."""
    prior = _rough_prior(features)
    totals = [_log_total(features, parts) for parts in (features.time_parts, features.memory_parts)]
    return replace(prior, trends=np.column_stack([prior.trends, *(t - t.mean() for t in totals)]))


def knob_trends(features: Features) -> Array:
    is_size = np.isin(features.knobs, [*SIZE_KNOBS])
    return np.asarray(features.coordinates * np.where(is_size, _ESTIMATED_KNOB, UNKNOWN_KNOB))


def _by_size(trends: Array, gpus: Array) -> Array:
    """Where the number of GPUs varies, each number has a level and half the trends of its own."""
    sizes = np.unique(gpus)
    if len(sizes) == 1:
        return trends
    shared = trends * 0.5**0.5
    own = np.column_stack([shared, np.full(len(gpus), _LEVEL / 2)])
    return np.hstack([shared, *(own * (gpus == size)[:, None] for size in sizes)])


def _rough_prior(features: Features) -> Prior:
    """For what no estimate describes well: any knob may matter, alone or with others."""
    rows = len(features.row)
    return Prior(
        mean=np.zeros(rows),
        anchored=False,
        trends=0.15 * features.coordinates,
        places=features.coordinates / 2,
        smooth=np.full(rows, 0.3),
        scatter=np.full(rows, 0.1),
    )


def _log_total(features: Features, parts: Array | None) -> Array:
    return np.zeros(len(features.row)) if parts is None else np.log(parts.sum(axis=1))
