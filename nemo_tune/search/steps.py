"""What the first steps of a job say about its window."""

from collections.abc import Mapping
from statistics import median

SCREEN_STEPS = 6


def steady_times(step_times: Mapping[int, float]) -> list[float]:
    """The times in order, less the first, which holds compilation and allocation."""
    return [step_times[step] for step in sorted(step_times)[1:]]


def screened_step_time_s(step_times: Mapping[int, float]) -> float | None:
    """The steady step time as a few steps show it, whatever their warm-up and spikes."""
    times = steady_times(step_times)
    return median(times[len(times) // 3 :]) if times else None


def least_step_time_s(step_times: Mapping[int, float]) -> float | None:
    """A time that the job's window is unlikely to beat."""
    times = steady_times(step_times)
    if len(times) < 5:
        return None
    return min(times[-10:]) / (1 + 0.5 / len(times))


def screen_error(step_times: Mapping[int, float]) -> float:
    return 0.015
