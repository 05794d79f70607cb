"""What the first steps of a job say about its window.

The constants were fitted on 82 series of Megatron-LM's functional tests; see docs/evidence.md.
"""

from collections.abc import Mapping
from itertools import pairwise
from math import hypot, log, sqrt
from statistics import correlation, linear_regression, median

from nemo_tune.noise import Mean

SCREEN_STEPS = 6  # warm-up has been seen to last five
_STRETCH = 9  # steps whose median no burst of spikes is likely to move
_LEAST_MARGIN = 0.05  # a job may still speed up by this much, with no sign of it
_FIRST_MARGIN = 0.3  # more, at the first look
# A long step is bound by its arithmetic and traffic. Warm-up that is still to come, such as the
# capture of CUDA graphs, can save little of it.
_LONG_STEP_S = 5.0
_LONG_MARGIN = 0.25
_STEADY_RATIO = 1.03
# A job's level wanders between its screen and its window, the more so if its steps jitter.
_WANDER_PER_JITTER, _MOST_WANDER = 3.0, 0.03
_CLEAR = 0.03  # more steps would sharpen a screen whose median is less certain than this
_LONGEST_SCREEN = 11  # steps
_CLEAR_TREND = -0.9  # a correlation of time with step


def screened_step_time_s(step_times: Mapping[int, float]) -> float | None:
    """The steady step time as a few steps show it, whatever their warm-up and spikes."""
    times = _after_first(step_times)
    if not times:
        return None
    level = median(times[len(times) // 3 :])
    # Steps that were all slower than the last by far were still warming up.
    still_warming = 1 < len(times) < _STRETCH and min(times[:-1]) > 1.15 * times[-1]
    return times[-1] if still_warming else level


def screen_of(step_times: Mapping[int, float]) -> Mean | None:
    """The screened step time, and how far from it the window's mean is likely to be."""
    seen_s = screened_step_time_s(step_times)
    if seen_s is None:
        return None
    wander = min(_WANDER_PER_JITTER * _jitter(_after_first(step_times)), _MOST_WANDER)
    return Mean(seen_s, hypot(wander, blur_of(step_times)))


def blur_of(step_times: Mapping[int, float]) -> float:
    """The standard error of the steps' median, as a share of it."""
    times = _after_first(step_times)
    return 1.5 * _jitter(times) / sqrt(len(times))


def is_past_warm_up(step_times: Mapping[int, float]) -> bool:
    return len(step_times) >= SCREEN_STEPS or _are_long_and_steady(_after_first(step_times))


def is_blurred(step_times: Mapping[int, float]) -> bool:
    """Whether the steps jump about so much that a few more would tell much."""
    return len(step_times) < _LONGEST_SCREEN and blur_of(step_times) > _CLEAR


def first_steps(step_times: Mapping[int, float], last_step: int) -> Mapping[int, float]:
    return {step: time for step, time in step_times.items() if step <= last_step}


def least_step_time_s(step_times: Mapping[int, float], window_start: int) -> float | None:
    """A time that the job's window is unlikely to beat. None while it is too early to say."""
    times = _after_first(step_times)
    if len(times) < SCREEN_STEPS - 1:
        return min(times) / (1 + _LONG_MARGIN) if _are_long_and_steady(times) else None
    starts = range(max(1, len(times) - _STRETCH + 1))
    best_stretch = min(median(times[start : start + _STRETCH]) for start in starts)
    level = min(best_stretch, times[-1], _carried_on(step_times, window_start))
    youth = (SCREEN_STEPS - 1) / len(times)
    return level / (1 + _LEAST_MARGIN + _FIRST_MARGIN * youth**4 + _jitter(times) * sqrt(youth))


def _after_first(step_times: Mapping[int, float]) -> list[float]:
    """The first timed step holds compilation and allocation. A time of 0 is a rounding."""
    return [step_times[step] for step in sorted(step_times)[1:] if step_times[step] > 0]


def _are_long_and_steady(times: list[float]) -> bool:
    last = times[-2:]
    return len(last) == 2 and _LONG_STEP_S < min(last) <= max(last) < _STEADY_RATIO * min(last)


def _jitter(times: list[float]) -> float:
    return median([abs(log(later / earlier)) for earlier, later in pairwise(times)] or [0.3])


def _carried_on(step_times: Mapping[int, float], window_start: int) -> float:
    """Where the times will be at the window, if they are clearly falling and go on so."""
    steps = sorted(step_times)[len(step_times) // 3 :]
    times = [step_times[step] for step in steps]
    if len(set(times)) < 3 or correlation(steps, times) > _CLEAR_TREND:
        return max(times)
    slope = linear_regression(steps, times).slope
    return times[-1] + slope * max(0, window_start - steps[-1])
