"""The steps of a long run's log, apart from its warm-ups, checkpoints and validation."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nemo_tune.measure import dialects, stated
from nemo_tune.measure.dialects import Step, Timing
from nemo_tune.measure.log import RESUMED, lines_of
from nemo_tune.measure.run import RANKS_APART_STEPS
from nemo_tune.measure.stated import Stated
from nemo_tune.measure.window import STALL

WARM_UP_STEPS = 10  # of each job
NEW_JOB = b" - arguments -\n"  # between two logs. It also voids a line that was cut short
_RECENT_STEPS = 20
_STAMP_WITHIN = 80  # characters of the start of a step's line
_PAUSE = re.compile(
    r"sav(?:e|ing|ed)\W+(?:checkpoint|model)|checkpoint sav|\bvalidati(?:on|ng)\b|\bevaluat"
)
# Megatron's timers, in ms: "evaluate ....: (least, most)", and before that "evaluate: time".
_TIMER = re.compile(r"(?:save-checkpoint|evaluate)[ .]*: (?:\([\d.]+, )?(\d+\.\d+)")
_BATCH = re.compile(r"global[ _]batch[ _]size[:=] *([1-9]\d{0,11})")
_STARTS = ("- arguments -", *RESUMED)
_PAUSES = ("checkpoint", "saving", "validat", "evaluat")
_KEYWORDS = (*dialects.KEYWORDS, *stated.KEYWORDS, *_STARTS, *_PAUSES)


class _Pause(NamedTuple):
    """What the lines between two steps have said."""

    is_seen: bool = False
    timed_s: float = 0.0
    stamp_s: float | None = None  # the time of day on its last line

    def taking(self, line: str) -> "_Pause":
        if not _PAUSE.search(line):
            return self
        timed_s = self.timed_s + sum(map(float, _TIMER.findall(line))) / 1000
        return _Pause(True, timed_s, dialects.time_of_day_s(line) or self.stamp_s)


class _Line(NamedTuple):
    step: Timing | Step
    steps: int  # since the line before. Its time is their mean
    scale: float  # from its global batch and GPUs to those that were asked for
    follows_pause: bool
    timed_s: float  # of that pause, by the log's timers. 0 if it has none
    passed_s: float  # since the line before, by their stamps. 0 if they have none


class LongRun:
    """Its totals are whole once `steps` has been read to its end. Its memory stays flat."""

    def __init__(self, batch: int | None = None, gpus: int | None = None) -> None:
        """Step times are scaled to this global batch and these GPUs, where the log names others."""
        self.pauses = 0  # for checkpoints and validation
        self.total_s = self.paused_s = self.stalled_s = 0.0
        self.stated = Stated()  # by the latest job that stated its model or GPUs
        self.other_batch: int | None = None  # the latest that was scaled
        self.other_gpus: int | None = None
        self._batch, self._gpus = batch, gpus
        self._stamped = dialects.StampedSteps()
        self._recent_s: deque[float] = deque(maxlen=_RECENT_STEPS)

    def steps(self, pieces: Iterable[bytes]) -> Iterator[tuple[int, float]]:
        """The number and time of each logged step that shows the run's speed."""
        lines = self._warm_lines(pieces)
        before, line = None, next(lines, None)
        while line:
            after = next(lines, None)
            if self._is_plain(before, line, after):
                yield line.step.number, line.step.time_s * line.scale
            before, line = line, after

    def _is_plain(self, before: _Line | None, line: _Line, after: _Line | None) -> bool:
        """Adds the line to the totals. Some frameworks time a pause with the step beside it."""
        time_s = line.step.time_s
        self._recent_s.append(time_s * line.scale)
        usual_s = sorted(self._recent_s)[(len(self._recent_s) - 1) // 3] / line.scale
        excess_s = max(0.0, time_s - usual_s) * line.steps
        has_stalled = time_s > STALL * usual_s
        self.total_s += time_s * line.steps
        if line.follows_pause:
            pause_s = max(excess_s, line.timed_s or line.passed_s - usual_s * line.steps)
            self.pauses += 1
            self.paused_s += pause_s
            self.total_s += pause_s - excess_s
            # A run that pauses between all its lines has no others to show its speed.
            return bool(before and before.follows_pause) and not has_stalled
        if has_stalled and after and after.follows_pause:
            self.paused_s += excess_s
            return False
        self.stalled_s += excess_s * has_stalled
        return True

    def _warm_lines(self, pieces: Iterable[bytes]) -> Iterator[_Line]:
        first, last, clock_s = 0, None, None  # of the present job
        pause, stating = _Pause(), Stated()  # since the last step
        for text in lines_of(pieces, _KEYWORDS):
            lowered = text.lower()
            if any(words in lowered for words in _STARTS):
                last = None
                continue
            step = dialects.timing_in(text) or self._stamped.step_in(text)
            if not step:
                stating.take(lowered)
                pause = pause.taking(lowered)
                continue
            if not stating.is_empty:
                # NeMo states its micro batches again around each validation.
                self.stated = stating if stating.gpus or stating.model else self.stated
                stating = Stated()
            stamp_s = dialects.time_of_day_s(text[:_STAMP_WITHIN])
            if last is None or step.number < last - RANKS_APART_STEPS:
                first, clock_s = step.number, stamp_s
            elif step.number <= last:
                continue  # another rank's line, or a progress bar that is drawn again
            else:
                steps, known_s = step.number - last, pause.stamp_s or clock_s
                if stamp_s is None and known_s is not None:  # NeMo stamps only its other lines
                    stamp_s = known_s + step.time_s * steps
                passed_s, clock_s = dialects.seconds_between(clock_s, stamp_s) or 0, stamp_s
                if step.number - first >= WARM_UP_STEPS:
                    scale = self._scale(text)
                    yield _Line(step, steps, scale, pause.is_seen, pause.timed_s, passed_s)
            last, pause = step.number, _Pause()

    def _scale(self, text: str) -> float:
        logged, scale = _BATCH.search(text), 1.0
        batch, gpus = int(logged[1]) if logged else self.stated.batch, self.stated.gpus
        if batch and self._batch and batch != self._batch:
            self.other_batch, scale = batch, self._batch / batch
        if gpus and self._gpus and gpus != self._gpus:
            self.other_gpus, scale = gpus, scale * gpus / self._gpus
        return scale
