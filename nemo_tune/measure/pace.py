"""Split a long run into spells of one speed. Its steps wait in a file, so memory stays flat."""

import struct
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt
from typing import IO

import numpy as np
from numpy.typing import NDArray

from nemo_tune.noise import Mean

_ROW = struct.Struct("dd")  # a step's number and its time
_MOST_BLOCKS = 1000
_BLOCK_ROWS = 20  # unless the log is short or long
_LEAST_BLOCKS = 3  # of a spell
_DATING_BLOCKS = 10  # on each side of a change
_RARE = 0.05  # stalls count once they hit more than this share of a block's steps
_LEAST_CHANGE = 0.01  # between two spells
_BURST = 0.2  # a block that is further from its spell counts as this far
_SURE_ERRORS = 6  # many places are tried for a split, and neighbouring blocks are alike


@dataclass(frozen=True)
class Spell:
    first_step: int
    last_step: int
    rows: int  # the logged steps
    step_time_s: Mean


def spells_of(steps: Iterable[tuple[int, float]]) -> list[Spell]:
    """From each logged step's number and time. In the log's order."""
    with tempfile.TemporaryFile() as file:
        file.writelines(_ROW.pack(*step) for step in steps)
        count = file.tell() // _ROW.size
        return _Blocks(file, count).spells() if count else []


class _Blocks:
    def __init__(self, file: IO[bytes], count: int) -> None:
        self._file = file
        size = max(1, min(_BLOCK_ROWS, count // (2 * _LEAST_BLOCKS)), count // _MOST_BLOCKS)
        self._edges = [*range(0, count - size + 1, size), count]
        self._levels = np.array(
            [_level(self._rows(*edges)[:, 1]) for edges in pairwise(self._edges)]
        )
        # The median of five blocks keeps a lasting change where it is, and drops a burst.
        padded = np.pad(self._levels, 2, mode="reflect")
        self._smooth = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)

    def spells(self) -> list[Spell]:
        splits = self._that_matter(self._splits(0, len(self._levels)))
        blocks = [0, *splits, len(self._levels)]
        rows = [0, *map(self._row_of_change, blocks, splits, blocks[2:]), self._edges[-1]]
        levels, sizes = [self._median(*ends) for ends in pairwise(blocks)], np.diff(blocks)
        # A short spell may be calm by chance, so the noise is that of the whole log.
        residuals = self._levels / np.repeat(levels, sizes) - 1
        spread = float(np.clip(residuals, -_BURST, _BURST).std())
        spells = []
        for level, size, (start, end) in zip(levels, sizes, pairwise(rows), strict=True):
            time_s = Mean(level, spread / sqrt(size))
            spells.append(Spell(self._number(start), self._number(end - 1), end - start, time_s))
        return spells

    def _splits(self, low: int, high: int) -> list[int]:
        """The blocks at which the speed surely changes."""
        if high - low < 2 * _LEAST_BLOCKS:
            return []
        levels = np.log(self._smooth[low:high])
        split = _LEAST_BLOCKS + int(np.argmax(_explained(levels, _LEAST_BLOCKS)))
        before, after = levels[:split], levels[split:]
        spread = sqrt((before.var() * len(before) + after.var() * len(after)) / (len(levels) - 2))
        error = spread * sqrt(1 / len(before) + 1 / len(after))
        if abs(after.mean() - before.mean()) <= max(_SURE_ERRORS * error, _LEAST_CHANGE / 10):
            return []
        return [*self._splits(low, low + split), low + split, *self._splits(low + split, high)]

    def _that_matter(self, splits: list[int]) -> list[int]:
        kept = [0]
        for split, end in pairwise([*splits, len(self._levels)]):
            before, after = self._median(kept[-1], split), self._median(split, end)
            if abs(after / before - 1) > _LEAST_CHANGE:
                kept.append(split)
        return kept[1:]

    def _median(self, low: int, high: int) -> float:
        return float(np.median(self._levels[low:high]))

    def _row_of_change(self, before: int, block: int, after: int) -> int:
        """Near the start of this block. The others are where the spells beside it end."""
        start = self._edges[max(block - _DATING_BLOCKS, (before + block) // 2)]
        end = self._edges[min(block + _DATING_BLOCKS, (block + after) // 2)]
        times = self._rows(start, end)[:, 1]
        # Ranks, as in Pettitt's test, are blind to a stall's size. Times are sharper with none.
        ranks = np.searchsorted(np.sort(times), times).astype(float)
        return start + 1 + int(np.argmax(np.maximum(_explained(ranks), _explained(times))))

    def _number(self, row: int) -> int:
        return int(self._rows(row, row + 1)[0, 0])

    def _rows(self, start: int, end: int) -> NDArray[np.float64]:
        self._file.seek(start * _ROW.size)
        return np.frombuffer(self._file.read((end - start) * _ROW.size)).reshape(-1, 2)


def _level(times: NDArray[np.float64]) -> float:
    """Their mean, with the few slowest cut down to the rest."""
    return float(np.minimum(times, np.quantile(times, 1 - _RARE, method="lower")).mean())


def _explained(values: NDArray[np.float64], least: int = 1) -> NDArray[np.float64]:
    """The share of their variance that two means explain, for each split with `least` a side."""
    sizes = np.arange(least, len(values) - least + 1)
    sums = np.cumsum(values - values.mean())[sizes - 1]
    between = sums**2 / (sizes * (len(values) - sizes))
    return np.asarray(between / (values.var() or 1.0))
