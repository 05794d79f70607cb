"""The candidates as arrays: their knobs as coordinates, and their estimates part by part."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nemo_tune.estimate import MemoryParts, TimeParts, estimate
from nemo_tune.space.candidate import Candidate

Array = NDArray[Any]

# The knobs whose effect the estimates know: sizes, which run the same code on other shapes. A
# switch, such as the precision, runs other code, whose speed only a job can tell.
SIZE_KNOBS = {
    *("tp", "pp", "cp", "vp", "ep", "etp", "micro_batch_size", "global_batch_size", "nodes"),
    *("recompute_layers", "lora_rank"),
}


@dataclass(frozen=True)
class Features:
    """Each array has a row for each candidate."""

    candidates: Sequence[Candidate]
    row: dict[Candidate, int]
    coordinates: Array  # a doubling of a size, or another choice, is a distance of 1
    knobs: Array  # for each coordinate, the name of its knob
    values: Array  # for each knob that varies, a number that stands for this knob and value
    value_names: list[tuple[str, Any]]  # for each of those numbers
    gpus: Array
    time_parts: Array | None
    memory_parts: Array | None
    capacity_gb: float | None
    rough: bool  # there are no estimates, or they are a CPU's

    @cached_property
    def kinds(self) -> Array:
        """A number for each kind of layout: the ways of splitting the model that it uses."""
        uses = [
            (c.tp > 1, c.tp > c.scenario.gpus_per_node, c.pp > 1, c.cp > 1, c.ep > 1)
            for c in self.candidates
        ]
        return np.packbits(np.array(uses, dtype=bool), axis=1).ravel()

    @cached_property
    def blind_values(self) -> Array:
        """The columns of `values` whose knobs never change an estimated step time."""
        if self.time_parts is None:
            return self.values
        totals_s = self.time_parts.sum(axis=1)
        # Sums of random numbers tell apart the rows that differ in any of the other knobs.
        marks = np.random.default_rng(0).integers(2**50, size=len(self.value_names))[self.values]
        is_blind = []
        for others in (marks.sum(axis=1, keepdims=True) - marks).T:
            _, first, twin = np.unique(others, return_index=True, return_inverse=True)
            is_blind.append(len(first) < len(twin) and np.allclose(totals_s, totals_s[first][twin]))
        return np.asarray(self.values[:, np.array(is_blind, dtype=bool)])


def features_of(candidates: Sequence[Candidate]) -> Features:
    coordinates, knobs, values = [np.zeros((len(candidates), 0))], [], []
    names: list[tuple[str, Any]] = []
    # Only the knobs that the space chooses: the others follow from them.
    for knob in sorted({knob for candidate in candidates for knob in candidate.settings}):
        codes: dict[Any, int] = {}
        chosen = (c.resolved.get(knob, c.settings.get(knob)) for c in candidates)
        column = np.array([codes.setdefault(value, len(codes)) for value in chosen])
        if len(codes) > 1:
            places = _places(list(codes), knob in SIZE_KNOBS)
            coordinates.append(places[column])
            knobs += [knob] * places.shape[1]
            values.append(column + len(names))
            names += [(knob, value) for value in codes]
    time_parts, memory_parts = _estimated_parts(candidates)
    gpu = candidates[0].scenario.gpu if candidates else None
    joined = np.hstack(coordinates)
    return Features(
        candidates=candidates,
        row={candidate: row for row, candidate in enumerate(candidates)},
        coordinates=joined - joined.mean(axis=0),
        knobs=np.array(knobs, dtype=str),
        values=np.array(values, dtype=int).reshape(len(values), len(candidates)).T,
        value_names=names,
        gpus=np.array([candidate.gpus for candidate in candidates]),
        time_parts=time_parts,
        memory_parts=memory_parts,
        capacity_gb=gpu.memory_gb if gpu else None,
        rough=time_parts is None or gpu is None or gpu.is_cpu,
    )


def table_of(rows: Sequence[Mapping[str, float]], names: Sequence[str]) -> Array:
    """A column for each name, with 0 where a row lacks it."""
    cells = [[row.get(name, 0.0) for name in names] for row in rows]
    return np.array(cells, dtype=float).reshape(len(rows), len(names))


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
        return np.array([[math.log2(value or 0.5)] for value in values])
    ranks = np.argsort(np.argsort(np.array(numbers)))
    return np.array(ranks * min(1, 4 / (len(values) - 1)), dtype=float)[:, None]


def _number(value: Any) -> float | None:
    """Environment variables give their numbers as text."""
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        return None
