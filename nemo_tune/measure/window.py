"""A log → the mean step time over the window, or the fault that there is none."""

import statistics
from dataclasses import dataclass

from nemo_tune.measure.causes import Fault, fault
from nemo_tune.measure.log import Log
from nemo_tune.outcomes import Outcome

# Numbers also go back where several ranks print each step. Only a restart warms up again.
_WARM_UP_RATIO = 1.25


@dataclass(frozen=True)
class Measurement:
    fault: Fault | None = None
    step_time_s: float | None = None
    spread_s: float | None = None  # the standard deviation of the window's steps
    count: int = 0
    median_s: float | None = None  # far below the mean where a step stalled

    @property
    def outcome(self) -> Outcome:
        return self.fault.cause.outcome if self.fault else Outcome.OK


def measure(log: Log) -> Measurement:
    if log.diverged or (log.fault and log.fault.cause.name == "void"):
        return Measurement(log.fault)
    first, last = log.window
    if log.first_step is None or log.last_step is None:
        return Measurement(log.fault or fault("short_log", "it has no step timing"))
    times = [time for step, time in log.step_times.items() if step >= first and _counts(step, log)]
    # 100 steps numbered from 0 end at 99, and that is enough for a window that ends at 100.
    # A log that is numbered from 1 has no step 0 to miss.
    if times and log.first_step <= max(first, 1) and log.last_step >= last - 1:
        mean_s, spread_s = statistics.fmean(times), statistics.pstdev(times)
        return Measurement(None, mean_s, spread_s, len(times), statistics.median(times))
    span = f"it has steps {log.first_step}–{log.last_step}, and the window is {first}–{last}"
    return Measurement(log.fault or fault("short_log", span))


def _counts(step: int, log: Log) -> bool:
    """A run's first timed step never counts."""
    if step not in log.restarts:
        return step != log.first_step
    following = min((later for later in log.step_times if later > step), default=step)
    is_warm_up = log.step_times[step] > _WARM_UP_RATIO * log.step_times[following]
    return step != log.first_step and not is_warm_up
