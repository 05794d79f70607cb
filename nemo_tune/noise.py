"""The one test for noise: how far apart two sets of runs are, and how sure that is."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import fmean, variance
from typing import NamedTuple


class Mean(NamedTuple):
    value: float
    error: float = 0.0  # its standard error, as a share of it


class Gap(NamedTuple):
    size: float  # as a share
    error: float  # its standard error

    def least(self, errors: float = 2) -> float:
        """What is left of the gap once the noise is taken off. Below 0, it is within the noise."""
        return abs(self.size) - errors * self.error


def gap_between(runs: Sequence[Mean], others: Sequence[Mean]) -> Gap:
    """How far `runs` lie above `others`.

    The noise is that of a run's steps, or that between repeated runs where they differ more.
    """
    repeated = [each for each in (runs, others) if len(each) > 1]
    between_runs = sqrt(fmean(map(_relative_variance, repeated))) if repeated else 0.0

    def error(each: Sequence[Mean]) -> float:
        within_run = fmean(run.error for run in each)
        return max(within_run, between_runs) / sqrt(len(each))

    size = (_level(runs) - _level(others)) / _scale(others)
    return Gap(size, hypot(error(runs), error(others)))


def _level(runs: Sequence[Mean]) -> float:
    return fmean(run.value for run in runs)


def _scale(runs: Sequence[Mean]) -> float:
    """A custom objective may be zero or negative."""
    return abs(_level(runs)) or 1.0


def _relative_variance(runs: Sequence[Mean]) -> float:
    return variance(run.value for run in runs) / _scale(runs) ** 2
