"""A log → the mean step time over the window, or the fault that there is none."""

import statistics
from dataclasses import dataclass

from nemo_tune.measure.causes import Fault, fault
from nemo_tune.measure.log import Log
from nemo_tune.measure.run import Run
from nemo_tune.outcomes import Outcome

STALL = 1.5  # a step that takes this many times the usual one has stalled


@dataclass(frozen=True)
class Measurement:
    fault: Fault | None = None
    step_time_s: float | None = None
    spread_s: float | None = None  # the standard deviation of the window's steps
    count: int = 0

    @property
    def outcome(self) -> Outcome:
        return self.fault.cause.outcome if self.fault else Outcome.OK


def measure(log: Log) -> Measurement:
    run = log.run
    if not log.is_window_training or (log.fault and log.fault.cause.name == "void"):
        return Measurement(log.fault)
    if run is None:
        return Measurement(log.fault or fault("short_log", "it has no step timing"))
    # A run numbered from 0 may end one step short of the window, but not by dying there.
    has_died = log.fault and run.furthest.number < log.window[1] and not run.furthest.is_final
    times = run.window_times()
    if has_died or not times:
        return Measurement(log.fault or log.diverged or fault("short_log", _shortfall(log, run)))
    mean_s, spread_s = statistics.fmean(times), statistics.pstdev(times)
    return Measurement(None, mean_s, spread_s, len(times))


def _shortfall(log: Log, run: Run) -> str:
    span = (run.first.number, run.furthest.number)
    holder = "it" if span == (log.first_step, log.last_step) else "its last run"
    hole = run.hole()
    missing = f" with none between {hole[0]} and {hole[1]}" if hole else ""
    first, last = log.window
    return f"{holder} has steps {span[0]}–{span[1]}{missing}, and the window is {first}–{last}"
