"""What a trial's step costs by the study's metric, with its stalls and without."""

from collections.abc import Callable, Iterable
from math import sqrt
from statistics import fmean, median, pstdev

from nemo_tune.measure.window import STALL
from nemo_tune.metrics import cost_per_second
from nemo_tune.noise import Mean
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record, Standing

_FELT = 0.01  # of the window
_HABIT = 3  # stalls
_UNLIKE = 3  # stalls that cost this many times as much as others have another cause


class Costs:
    """Of trials that were measured or screened. The least cost is the best."""

    def __init__(
        self, metric: str, window_start: int, candidate_of: Callable[[Record], Candidate]
    ) -> None:
        self._metric, self._window_start, self._candidate_of = metric, window_start, candidate_of
        self._calm: dict[int, Mean] = {}

    def per_second(self, record: Record) -> float:
        return cost_per_second(self._metric, self._candidate_of(record))

    def of(self, standing: Standing) -> float:
        return self.per_second(standing.records[0]) * standing.step_time_s

    def whole(self, record: Record) -> Mean:
        step_time_s = record.step_time_s or record.screened_step_time_s or 0
        error = (record.spread_s or 0) / step_time_s / sqrt(record.steps_counted or 1)
        return Mean(self.per_second(record) * step_time_s, error)

    def calm(self, record: Record) -> Mean:
        if record.number not in self._calm:
            self._calm[record.number] = self._without_stalls(record)
        return self._calm[record.number]

    def mean_calm(self, records: Iterable[Record]) -> float:
        return fmean(self.calm(record).value for record in records)

    def stalled_share(self, record: Record) -> float:
        """What its stalls add to its window."""
        return self.whole(record).value / self.calm(record).value - 1

    def has_stall(self, record: Record) -> bool:
        return self.stalled_share(record) > _FELT

    def is_worse_stall(self, record: Record, other: Record) -> bool:
        """Whether the other run's stalls, if it has any, fall far short of explaining its own."""
        return self.stalled_share(record) > _FELT + _UNLIKE * self.stalled_share(other)

    def always_stalls(self, record: Record) -> bool:
        """Whether it stalled again and again before its window, and as badly: that is its way."""
        steps = range(self._window_start // 4, self._window_start)
        earlier = [record.step_times[step] for step in steps if step in record.step_times]
        limit_s = STALL * median(earlier or [0])
        calm = [time for time in earlier if time <= limit_s]
        if len(earlier) - len(calm) < _HABIT:
            return False
        return self.stalled_share(record) <= _UNLIKE * (fmean(earlier) / fmean(calm) - 1)

    def _without_stalls(self, record: Record) -> Mean:
        if not record.step_time_s:  # a screen has left them out already
            return self.whole(record)
        window = [time for step, time in record.step_times.items() if step >= self._window_start]
        window = window[-record.steps_counted :] or [record.step_time_s]
        limit_s = STALL * median(window)
        calm = [time for time in window if time <= limit_s]
        calm_s = fmean(calm) if len(calm) < len(window) else record.step_time_s
        return Mean(self.per_second(record) * calm_s, pstdev(calm) / calm_s / sqrt(len(calm)))
