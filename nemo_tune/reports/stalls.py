"""Tell a stall that passed from stalls that keep coming, as a long run would have them."""

from dataclasses import replace
from itertools import groupby
from math import sqrt
from statistics import fmean, median, pstdev
from typing import Any

from nemo_tune.measure.window import STALL
from nemo_tune.metrics import METRICS, is_timed
from nemo_tune.noise import Mean
from nemo_tune.reports import about
from nemo_tune.storage import Record, Standing, StoredStudy

_WARM_UP_STEPS = 10
_OFTEN = 3  # separate stalls in one job
_RATES = ("tokens_per_second", "tokens_per_second_per_gpu", "mfu")


def with_lasting_stalls(record: Record) -> Mean | None:
    """The mean of all its warm steps, which a window is too short for. None if stalls are rare."""
    times = [record.step_times[step] for step in sorted(record.step_times)][_WARM_UP_STEPS:]
    stalled = _stalled(times)
    beginnings = sum(is_stalled for is_stalled, _ in groupby(stalled))
    if beginnings < _OFTEN:
        return None
    return Mean(fmean(times), pstdev(times) / fmean(times) / sqrt(len(times)))


def steady(study: StoredStudy, standing: Standing) -> Standing:
    """Its figures without a passing stall: one that neither its job nor its other runs repeat."""
    records = standing.records
    if not standing.is_measured or any(map(with_lasting_stalls, records)):
        return standing
    calm_s = [_calm_s(study, record) for record in records]
    if len(records) > 1 and all(calm_s):
        return standing
    return Standing(
        tuple(
            at_step_time(study, record, time_s) if time_s else record
            for record, time_s in zip(records, calm_s, strict=True)
        )
    )


def at_step_time(study: StoredStudy, record: Record, step_time_s: float) -> Record:
    """A measured trial, had its steps taken this long."""
    assert record.step_time_s and record.values
    gain = record.step_time_s / step_time_s
    rates = {name: rate * gain for name in _RATES if (rate := getattr(record, name))}
    figures: dict[str, Any] = rates | {"step_time_s": step_time_s}
    values = tuple(
        figures.get(str(METRICS[metric].figure), value) if is_timed(metric) else value
        for metric, value in zip(study.state.metrics, record.values, strict=True)
    )
    return replace(record, values=values, spread_s=None, **figures)


def _calm_s(study: StoredStudy, record: Record) -> float | None:
    """The window's mean without its stalls. None if it has none."""
    first = about.window(study)[0]
    window = [time for step, time in record.step_times.items() if step >= first]
    calm = [time for time, stalled in zip(window, _stalled(window), strict=True) if not stalled]
    return fmean(calm) if len(calm) < len(window) else None


def _stalled(times: list[float]) -> list[bool]:
    limit_s = STALL * median(times) if times else 0
    return [time > limit_s for time in times]
