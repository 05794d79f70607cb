"""How far the estimates are trusted, before any job.

Spreads are in logs: 0.1 is about 10%. They are round figures, checked on the sweeps that
docs/search.md lists as used for tuning. The belief scales them by the study's own results.
"""

from dataclasses import replace

import numpy as np

from nemo_tune.estimate import TimeParts
from nemo_tune.search.belief import Prior
from nemo_tune.search.features import Array, Features

# Arithmetic is well known. Traffic depends on the fabric and on what the framework overlaps.
TIME_SPREADS = np.array(
    TimeParts(
        matmul=0.2,
        attention=0.3,
        memory_bound=0.4,
        host=0.8,
        recompute=0.3,
        tensor_traffic=0.6,
        context_traffic=0.8,
        expert_traffic=0.8,
        pipeline_traffic=0.8,
        bubble=0.3,
        data_traffic=1.0,
        optimizer=0.8,
    )
)
_WAITING = np.array([name.endswith("traffic") or name == "host" for name in TimeParts._fields])
_ESTIMATED_KNOB = 0.03  # for each doubling of a size, beyond what the estimates say
_UNKNOWN_KNOB = 0.1
_REACH = 3.0  # the doublings or other choices over which two candidates stop being alike


def time_prior(features: Features) -> Prior:
    if features.time_parts is None or features.rough:
        return _rough_prior(features, _log_total(features, features.time_parts))
    shares = features.time_parts / features.time_parts.sum(axis=1, keepdims=True)
    smooth, scatter = roughness(shares)
    return Prior(
        mean=_log_total(features, features.time_parts),
        anchored=True,
        trends=np.hstack([shares * TIME_SPREADS, knob_trends(features)]),
        places=features.coordinates / _REACH,
        smooth=smooth,
        scatter=scatter,
    )


def roughness(shares: Array) -> tuple[Array, Array]:
    """The spreads of the smooth part and of the scatter. A job that waits is harder to foresee."""
    waiting = shares[:, _WAITING].sum(axis=1)
    return 0.06 + 0.3 * waiting, 0.01 + 0.06 * waiting


def memory_prior(features: Features) -> Prior:
    mean = _log_total(features, features.memory_parts)
    if features.memory_parts is None or features.rough:
        return _rough_prior(features, mean)
    shares = features.memory_parts / features.memory_parts.sum(axis=1, keepdims=True)
    return Prior(
        mean=mean,
        anchored=True,
        trends=np.hstack([0.4 * shares, knob_trends(features)]),
        places=features.coordinates / _REACH,
        smooth=np.full(len(mean), 0.1),
        scatter=np.full(len(mean), 0.03),
    )


def custom_prior(features: Features) -> Prior:
    """A user's objective may go with the step time, the memory, or neither."""
    prior = _rough_prior(features, np.zeros(len(features.row)))
    totals = [_log_total(features, parts) for parts in (features.time_parts, features.memory_parts)]
    return replace(prior, trends=np.column_stack([prior.trends, *(t - t.mean() for t in totals)]))


def _rough_prior(features: Features, mean: Array) -> Prior:
    """For what no estimate describes well: any knob may matter, alone or with others."""
    return Prior(
        mean=mean,
        anchored=False,
        trends=0.15 * features.coordinates,
        places=features.coordinates / 2,
        smooth=np.full(len(mean), 0.3),
        scatter=np.full(len(mean), 0.1),
    )


def knob_trends(features: Features) -> Array:
    return np.asarray(
        features.coordinates * np.where(features.estimated, _ESTIMATED_KNOB, _UNKNOWN_KNOB)
    )


def _log_total(features: Features, parts: Array | None) -> Array:
    return np.zeros(len(features.row)) if parts is None else np.log(parts.sum(axis=1))
