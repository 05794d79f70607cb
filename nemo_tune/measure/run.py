"""The steps of one run: a log holds several where the job was restarted."""

import itertools
import math
import statistics
from collections import deque
from collections.abc import Sequence

from nemo_tune.measure.dialects import Step

_SAME_SPEED_RATIO = 1.25  # a run's first step, which warms up, is slower by far more
RANKS_APART_STEPS = 2  # where several ranks print each step, one may be this far ahead
_RECENT_STEPS = 32
_STEPS_BEFORE = 5  # before the window, that also show how often the log prints
_LEAST_LOSSES = 5  # fewer show no trend
_IDLE_LEARNING_RATE = 1e-6  # below it, a healthy loss stays flat too
_CONVERGED_LOSS = 0.1  # on mock data that is learnt by heart, the norm rounds to 0
_LEAST_FALL = 0.001  # as a share of the loss


class Run:
    def __init__(self, window: tuple[int, int], first: Step) -> None:
        self.window = window
        self.first = self.furthest = first
        self.step_times: dict[int, float] = {}  # up to the window's end
        self._without_gradient: dict[int, Step] = {}  # since the last step that had one
        self._after: int | None = None  # the first step past the window
        self._recent: deque[int] = deque(maxlen=_RECENT_STEPS)

    def take(self, step: Step) -> None:
        if step.number <= self.window[1]:
            self.step_times[step.number] = step.time_s
            if step.gradient_norm == 0:
                self._without_gradient[step.number] = step
            else:
                self._without_gradient.clear()
        elif self._after is None:
            self._after = step.number
        if step.number >= self.furthest.number:
            self.furthest = step
        if step.number not in self._recent:
            self._recent.append(step.number)

    def is_ended_by(self, step: Step, *, follows_error: bool) -> bool:
        """Whether this step is another run's. Numbers also go back where several ranks print."""
        back = self.furthest.number - step.number
        if follows_error:
            return back > 0 or step.time_s > _SAME_SPEED_RATIO * self.furthest.time_s
        if back <= 0:
            return False
        times = (step.time_s, self.step_times.get(step.number, step.time_s))
        starts_over = step.number <= self.first.number and back > RANKS_APART_STEPS
        return starts_over or max(times) > _SAME_SPEED_RATIO * min(times)

    def window_times(self) -> list[float]:
        """Empty unless the window is whole. The first timed step warms up, and never counts."""
        first, last = self.window
        # 100 steps numbered from 0 end at 99, and that is enough for a window that ends at 100.
        # A log that is numbered from 1 has no step 0 to miss.
        if self.first.number > max(first, 1) or self.furthest.steps_run < last or self.hole():
            return []
        counted = (n for n in self.step_times if n >= first and n != self.first.number)
        return [self.step_times[n] for n in counted]

    def fails_to_train(self) -> bool:
        """No step of the window has a gradient, and the loss bears that out.

        A norm of 0 alone proves nothing: a job that does not clip prints it too.
        """
        counted = {n for n in self.step_times if n >= self.window[0]}
        steps = list(self._without_gradient.values())
        losses = [step.loss for step in steps if step.loss is not None]
        if len(losses) < _LEAST_LOSSES or not counted <= self._without_gradient.keys():
            return False
        is_warming_up = 0 < (steps[-1].learning_rate or 0) < _IDLE_LEARNING_RATE
        has_converged = 0 < statistics.fmean(losses) < _CONVERGED_LOSS
        return not (is_warming_up or has_converged or _falls(losses))

    def hole(self) -> tuple[int, int] | None:
        """The two steps around the first stretch of the window that is missing."""
        first, last = self.window
        numbers = sorted(self.step_times) + ([self._after] if self._after else [])
        before = sum(number < first for number in numbers)
        numbers = numbers[max(0, before - _STEPS_BEFORE) :]
        stride = _stride(numbers)
        for low, high in itertools.pairwise(numbers):
            if high - low > stride and low + stride <= last and high - stride >= first:
                return low, high
        return None

    def nearest_window(self) -> tuple[int, int] | None:
        """The end of its longest stretch with no hole, and no longer than the window."""
        numbers = sorted({*self.step_times, *self._recent})
        stride = _stride(numbers)
        stretches = [numbers[:1]]
        for low, high in itertools.pairwise(numbers):
            if high - low > stride:
                stretches.append([])
            stretches[-1].append(high)
        steps = max(reversed(stretches), key=len)[1:]
        if len(steps) < 2:
            return None
        length = max(self.window[1] - self.window[0], stride)
        return max(steps[0], steps[-1] - length), steps[-1]


def _falls(losses: Sequence[float]) -> bool:
    """Whether the later half is below the earlier, by more than the noise from step to step."""
    half = len(losses) // 2
    before, after = statistics.fmean(losses[:half]), statistics.fmean(losses[-half:])
    noise = statistics.median(abs(b - a) for a, b in itertools.pairwise(losses))
    return before - after > max(_LEAST_FALL * before, 2 * noise / math.sqrt(half))


def _stride(numbers: Sequence[int]) -> int:
    """How often the log prints a step."""
    return statistics.median_high([high - low for low, high in itertools.pairwise(numbers)] or [1])
