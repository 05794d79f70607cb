"""Which settings won, and whether the gap is more than noise."""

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
    """One candidate's `ok` trials: one, or more where it was confirmed."""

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
    def values(self) -> tuple[float, ...]:
        columns = zip(*(record.values or () for record in self.records), strict=True)
        return tuple(map(statistics.fmean, columns))

    @property
    def step_time_s(self) -> float:
        return self.mean("step_time_s") or math.nan

    def mean(self, figure: str) -> float | None:
        """The mean of one of Record's figures."""
        known = [value for r in self.records if (value := getattr(r, figure)) is not None]
        return statistics.fmean(known) if known else None


def ranked(records: Iterable[Record], metrics: Sequence[str]) -> list[Standing]:
    """Best first, by the first metric."""
    groups: dict[Settings, list[Record]] = {}
    for record in records:
        if record.outcome == Outcome.OK:
            groups.setdefault(record.resolved, []).append(record)
    standings = [Standing(tuple(group)) for group in groups.values()]
    return sorted(standings, key=lambda standing: _costs(standing, metrics))


def pareto_front(standings: Sequence[Standing], metrics: Sequence[str]) -> list[Standing]:
    costs = [_costs(standing, metrics) for standing in standings]
    return [
        standing
        for standing, own in zip(standings, costs, strict=True)
        if not any(other != own and all(map(float.__le__, other, own)) for other in costs)
    ]


def tied_with_winner(standings: Sequence[Standing]) -> list[Standing]:
    """Runners-up within two standard errors of the winner. It takes repeated runs to tell."""
    repeated = [[r.values[0] for r in s.records if r.values] for s in standings if s.records[1:]]
    if not repeated or not all(map(statistics.fmean, repeated)):
        return []
    between_runs = statistics.fmean(
        statistics.variance(values) / statistics.fmean(values) ** 2 for values in repeated
    )

    def variance(standing: Standing) -> float:
        within_run = ((standing.mean("spread_s") or 0) / standing.step_time_s) ** 2 / (
            standing.mean("steps_counted") or 1
        )
        return max(between_runs, within_run) * standing.values[0] ** 2 / len(standing.records)

    winner, *others = standings
    return [
        other
        for other in others
        if abs(other.values[0] - winner.values[0])
        <= 2 * math.sqrt(variance(winner) + variance(other))
    ]


def _costs(standing: Standing, metrics: Sequence[str]) -> tuple[float, ...]:
    return tuple(sign_of(m) * value for m, value in zip(metrics, standing.values, strict=True))
