"""How far each estimate is trusted, before any job. Spreads are in logs: 0.1 is about 10%."""

import numpy as np

from nemo_tune.estimate import TimeParts
from nemo_tune.search.belief import Prior
from nemo_tune.search.features import Array, Features

# Arithmetic is well known. Traffic depends on the fabric and on what the framework overlaps.
_TIME_SPREADS = np.array(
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
_TRAFFIC = np.array([name.endswith("traffic") or name == "host" for name in TimeParts._fields])
_ESTIMATED_KNOB = 0.03
_UNKNOWN_KNOB = 0.1
_REACH = 4.0
_SMOOTH = 0.04
_SMOOTH_T = 0.2
_SCATTER = 0.01
_SCATTER_T = 0.1
_PARTS = 1.0


def time_prior(features: Features) -> Prior:
    if features.time_parts is None:
        return rough_prior(features, np.zeros(len(features.gpus)))
    total = features.time_parts.sum(axis=1)
    if features.rough:
        return rough_prior(features, np.log(total))
    shares = features.time_parts / total[:, None]
    knobs = features.coordinates * np.where(features.estimated, _ESTIMATED_KNOB, _UNKNOWN_KNOB)
    traffic = shares[:, _TRAFFIC].sum(axis=1)
    return Prior(
        mean=np.log(total),
        trends=np.hstack([shares * _TIME_SPREADS * _PARTS, knobs]),
        places=features.coordinates / _REACH,
        smooth=_SMOOTH + _SMOOTH_T * traffic,
        scatter=_SCATTER + _SCATTER_T * traffic,
    )


def memory_prior(features: Features) -> Prior:
    if features.memory_parts is None:
        return rough_prior(features, np.zeros(len(features.gpus)))
    total = features.memory_parts.sum(axis=1)
    if features.rough:
        return rough_prior(features, np.log(total))
    knobs = features.coordinates * np.where(features.estimated, _ESTIMATED_KNOB, _UNKNOWN_KNOB)
    return Prior(
        mean=np.log(total),
        trends=np.hstack([0.4 * features.memory_parts / total[:, None], knobs]),
        places=features.coordinates / _REACH,
        smooth=np.full(len(total), 0.1),
        scatter=np.full(len(total), 0.03),
    )


def rough_prior(features: Features, mean: Array) -> Prior:
    """For what no estimate describes well: any knob may matter, alone or with others."""
    return Prior(
        mean=mean,
        trends=0.15 * features.coordinates,
        places=features.coordinates / 2,
        smooth=np.full(len(mean), 0.3),
        scatter=np.full(len(mean), 0.1),
    )
