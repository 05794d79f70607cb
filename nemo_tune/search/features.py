"""The candidates as arrays: their knobs as coordinates, and their estimates part by part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nemo_tune.estimate import MemoryParts, TimeParts, estimate
from nemo_tune.space.candidate import Candidate

Array = NDArray[Any]

# The knobs whose effect the estimates know: sizes, which run the same code on other shapes. A
# switch, such as the precision, runs other code, whose speed only a job can tell.
_ESTIMATED = {
    *("tp", "pp", "cp", "vp", "ep", "etp", "micro_batch_size", "global_batch_size", "nodes"),
    *("recompute_layers", "lora_rank"),
}


@dataclass(frozen=True)
class Features:
    """Each array has a row for each candidate."""

    row: dict[Candidate, int]
    coordinates: Array  # a doubling of a size, or another choice, is a distance of 1
    estimated: Array  # for each coordinate, whether the estimates know its knob
    values: Array  # for each knob that varies, a number that stands for this knob and value
    gpus: Array
    time_parts: Array | None
    memory_parts: Array | None
    capacity_gb: float | None
    rough: bool  # there are no estimates, or they are a CPU's


def features_of(candidates: Sequence[Candidate]) -> Features:
    resolved = [candidate.resolved for candidate in candidates]
    coordinates, estimated, values = [np.zeros((len(candidates), 0))], [], []
    numbered = 0
    # A knob that was left out only follows the chosen ones.
    for knob in sorted({knob for candidate in candidates for knob in candidate.settings}):
        codes: dict[Any, int] = {}
        column = np.array([codes.setdefault(each.get(knob), len(codes)) for each in resolved])
        if len(codes) > 1:
            places = _places(list(codes), knob in _ESTIMATED)
            coordinates.append(places[column])
            estimated += [knob in _ESTIMATED] * places.shape[1]
            values.append(column + numbered)
            numbered += len(codes)
    time_parts, memory_parts = _estimated_parts(candidates)
    gpu = candidates[0].scenario.gpu if candidates else None
    joined = np.hstack(coordinates)
    return Features(
        row={candidate: row for row, candidate in enumerate(candidates)},
        coordinates=joined - joined.mean(axis=0),
        estimated=np.array(estimated, dtype=bool),
        values=np.array(values, dtype=int).reshape(len(values), len(candidates)).T,
        gpus=np.array([candidate.gpus for candidate in candidates]),
        time_parts=time_parts,
        memory_parts=memory_parts,
        capacity_gb=gpu.memory_gb if gpu else None,
        rough=time_parts is None or gpu is None or gpu.is_cpu,
    )


def _estimated_parts(candidates: Sequence[Candidate]) -> tuple[Array, Array] | tuple[None, None]:
    time_parts = np.empty((len(candidates), len(TimeParts._fields)))
    memory_parts = np.empty((len(candidates), len(MemoryParts._fields)))
    for row, candidate in enumerate(candidates):
        if (prior := estimate(candidate)) is None:
            return None, None
        time_parts[row], memory_parts[row] = prior.time, prior.memory
    return time_parts, memory_parts


def _places(values: list[Any], estimated: bool) -> Array:
    """A row of coordinates for each value of one knob."""
    numbers = [_number(value) for value in values]
    if None in numbers or (len(values) == 2 and not estimated):
        return np.diag(np.full(len(values), 0.5**0.5))
    if estimated:
        return np.array([[math.log2(value)] for value in values])
    ranks = np.argsort(np.argsort(np.array(numbers)))
    return np.array(ranks * min(1, 4 / (len(values) - 1)), dtype=float)[:, None]


def _number(value: Any) -> float | None:
    """Environment variables give their numbers as text."""
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return None
