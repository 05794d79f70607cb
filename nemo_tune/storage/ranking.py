"""Each candidate's result, from all its trials, and their order."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nemo_tune.metrics import sign_of
from nemo_tune.outcomes import Outcome
from nemo_tune.space.settings import Settings
from nemo_tune.storage.record import Record


@dataclass(frozen=True)
class Standing:
    """One candidate's measured trials or, if it has none, those that were screened."""

    records: tuple[Record, ...]

    @property
    def number(self) -> int:
        return self.records[0].number

    @property
    def settings(self) -> Settings:
        return self.records[0].settings

    @property
    def resolved(self) -> Settings:
        return self.records[0].resolved

    @property
    def gpus(self) -> int:
        return self.records[0].gpus

    @property
    def is_measured(self) -> bool:
        return self.records[0].outcome == Outcome.OK

    @property
    def values(self) -> tuple[float, ...]:
        columns = zip(*(record.values or () for record in self.records), strict=True)
        return tuple(map(statistics.fmean, columns))

    @property
    def step_time_s(self) -> float:
        return self.mean("step_time_s" if self.is_measured else "screened_step_time_s") or math.nan

    def mean(self, figure: str) -> float | None:
        """The mean of one of Record's figures."""
        values = [getattr(record, figure) for record in self.records]
        known = [value for value in values if value is not None]
        return statistics.fmean(known) if known else None


def by_settings(records: Iterable[Record]) -> list[tuple[Record, ...]]:
    groups: dict[Settings, list[Record]] = {}
    for record in records:
        groups.setdefault(record.resolved, []).append(record)
    return list(map(tuple, groups.values()))


def is_screen(record: Record) -> bool:
    """It was stopped early, with an estimate of its step time."""
    return record.outcome == Outcome.STOPPED and bool(record.screened_step_time_s)


def ranked(records: Iterable[Record], metrics: Sequence[str]) -> list[Standing]:
    """The measured candidates, the best first by the first metric."""
    groups = by_settings(record for record in records if record.outcome == Outcome.OK)
    return sorted(map(Standing, groups), key=lambda standing: _costs(standing, metrics))


def only_screened(records: Sequence[Record]) -> list[Standing]:
    """The candidates that were screened and never measured, the fastest first."""
    measured = {record.resolved for record in records if record.outcome == Outcome.OK}
    groups = by_settings(r for r in records if is_screen(r) and r.resolved not in measured)
    return sorted(map(Standing, groups), key=lambda standing: standing.step_time_s)


def pareto_front(standings: Sequence[Standing], metrics: Sequence[str]) -> list[Standing]:
    costs = [_costs(standing, metrics) for standing in standings]
    return [
        standing
        for standing, own in zip(standings, costs, strict=True)
        if not any(other != own and all(map(float.__le__, other, own)) for other in costs)
    ]


def _costs(standing: Standing, metrics: Sequence[str]) -> tuple[float, ...]:
    return tuple(sign_of(m) * value for m, value in zip(metrics, standing.values, strict=True))
