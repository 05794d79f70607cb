"""How each framework logs a step and its memory."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

# A number that runs into a letter was cut short, and another writer went on.
_NUMBER = r"((?>\d+\.?\d*(?:[eE][-+]?\d+)?))(?![A-Za-z])"


class Dialect:
    def __init__(self, step: str, time: str, unit_s: float, first_number: int) -> None:
        self.step = re.compile(step)
        self.time = re.compile(time)
        self.unit_s = unit_s
        self.first_number = first_number  # of a run's first step


@dataclass(frozen=True)
class Step:
    number: int
    time_s: float
    steps_run: int
    is_finite: bool  # its loss and its gradient
    is_final: bool = False  # the job says that it is its last
    time_text: str = field(default="", compare=False)  # as printed
    loss: float | None = field(default=None, compare=False)
    gradient_norm: float | None = field(default=None, compare=False)
    learning_rate: float | None = field(default=None, compare=False)


_NEMO_2_TIME = rf"train_step_timing in s: {_NUMBER}"
_ITERATION = r"\biteration[ :=] *(\d+) */ *(\d*)"
_PER_ITERATION = r"elapsed[ _]time[ _]per[ _]iteration[ _]\(?"
DIALECTS = (
    Dialect(rf"\bglobal_step: {_NUMBER}", _NEMO_2_TIME, 1, 0),
    Dialect(_ITERATION, _NEMO_2_TIME, 1, 0),
    # NeMo 1's progress bars.
    Dialect(rf"\bglobal_step={_NUMBER}", rf"train_step_timing in s={_NUMBER}", 1, 0),
    # Megatron-LM, Megatron-Bridge and the forks, of which some print seconds or underscores.
    Dialect(_ITERATION, rf"{_PER_ITERATION}ms\)?[:=] *{_NUMBER}", 1e-3, 1),
    Dialect(_ITERATION, rf"{_PER_ITERATION}s(?:ec)?\)?[:=] *{_NUMBER}", 1, 1),
    Dialect(_ITERATION, rf"{_PER_ITERATION}ms: (\d+\.?\d*)K\b", 1, 1),  # nanotron's 11.5K
    Dialect(r"\biter (\d+): loss", r", time (\d+\.?\d*)ms", 1e-3, 0),  # nanoGPT
    Dialect(r"completed step: (\d+)", rf"seconds: {_NUMBER}", 1, 0),  # MaxText
)
# These print no step time, but the time of day. Each has the number of a run's first step.
_STAMPED_DIALECTS = (
    (re.compile(r"(?<!validate )\bstep: +(\d{1,12}) +loss: .*\bmfu:"), 1),  # torchtitan
    (re.compile(r"\bstep (\d{1,12}) \| epoch \d+ \| loss .*\| tps "), 0),  # NeMo AutoModel
)
_TIME_OF_DAY = re.compile(r"(?<![\d:])(\d\d):(\d\d):(\d\d(?:[.,]\d+)?)")
_DAY_S = 86400
_IS = r"(?: ?[:=] *| )"
_LOSS = re.compile(rf"loss(?<!val_loss){_IS}{_NUMBER}")
_GRADIENT_NORM = re.compile(rf"grad[ _]norm{_IS}{_NUMBER}")
_LEARNING_RATE = re.compile(rf"\b(?:lr|learning[ _]rate){_IS}{_NUMBER}")
# A pattern, and how many of its units make 2^30 bytes.
_PEAKS = (
    (re.compile(rf"(?:peak_memory_usage|max_memory_reserved)(?:: |=){_NUMBER}"), 2**30),
    (re.compile(rf"max reserved: {_NUMBER}"), 2**10),
    (re.compile(rf"mem-max-reserved-gigabytes: {_NUMBER}"), 2**30 / 1e9),
    (re.compile(r"\bmemory: +(\d+\.\d+)GiB\("), 1),  # torchtitan's peak of reserved memory
)
# Megatron leaves out a loss that is not finite, and skips a step whose gradient is not.
_NOT_FINITE = re.compile(
    rf"(?:loss(?<!val_loss)|grad[ _]norm){_IS}[-+]?(?:nan|inf)\b"
    r"|number[ _]of[ _](?:nan|skipped)[ _]iterations[:=] *[1-9]"
)

# Only a line that holds one of these, in any case, is worth parsing.
KEYWORDS = (
    *("train_step_timing", "elapsed", "reserved", "peak_memory_usage"),
    *(", time ", "completed step", "mfu:", "| tps "),
)


class Timing(NamedTuple):
    number: int
    first_number: int  # of a run's first step
    time_s: float
    time_text: str


def step_in(line: str) -> Step | None:
    """Of a line that gives its own time."""
    timing = timing_in(line)
    return _step(line, *timing) if timing else None


def timing_in(line: str) -> Timing | None:
    """Without the loss and the other figures, which take most of the time to find."""
    for dialect in DIALECTS:
        time = dialect.time.search(line)
        step = time and dialect.step.search(line)
        if time and step:
            number, time_s = float(step[1]), float(time[1]) * dialect.unit_s
            if number < 1e12 and 0 < time_s < 1e9:
                return Timing(int(number), dialect.first_number, time_s, time[1])
    return None


class StampedSteps:
    """Times a step by the time of day on its line, and on that of the step before."""

    def __init__(self) -> None:
        self._number: int | None = None
        self._clock_s = 0.0

    def step_in(self, line: str) -> Step | None:
        for pattern, first_number in _STAMPED_DIALECTS:
            step = pattern.search(line)
            clock_s = time_of_day_s(line) if step else None
            if step and clock_s is not None:
                time_s = self._time_s(int(step[1]), clock_s)
                return _step(line, int(step[1]), first_number, time_s) if time_s else None
        return None

    def _time_s(self, number: int, clock_s: float) -> float | None:
        if number == self._number:  # another rank's line
            return None
        steps = 0 if self._number is None else number - self._number
        passed_s = seconds_between(self._clock_s, clock_s)
        self._number, self._clock_s = number, clock_s
        return passed_s / steps if steps > 0 and passed_s else None


def time_of_day_s(line: str) -> float | None:
    stamp = _TIME_OF_DAY.search(line)
    if not stamp:
        return None
    return int(stamp[1]) * 3600 + int(stamp[2]) * 60 + float(stamp[3].replace(",", "."))


def seconds_between(earlier_s: float | None, later_s: float | None) -> float | None:
    """Of two times of day. Over half a day is a clock that went back."""
    if earlier_s is None or later_s is None:
        return None
    passed_s = (later_s - earlier_s) % _DAY_S
    return passed_s if passed_s < _DAY_S / 2 else None


def _step(line: str, number: int, first_number: int, time_s: float, time_text: str = "") -> Step:
    progress = re.search(_ITERATION, line)
    return Step(
        number,
        time_s,
        steps_run=number + 1 - first_number,
        is_finite=not _NOT_FINITE.search(line.lower()),
        is_final=bool(progress and progress[1] == progress[2]),
        time_text=time_text,
        loss=_figure(_LOSS, line),
        gradient_norm=_figure(_GRADIENT_NORM, line),
        learning_rate=_figure(_LEARNING_RATE, line),
    )


def _figure(pattern: re.Pattern[str], line: str) -> float | None:
    found = pattern.search(line)
    return float(found[1]) if found else None


def peak_memory_gb_in(line: str) -> float | None:
    for pattern, per_gb in _PEAKS:
        peak = _figure(pattern, line)
        if peak and peak < 1e15:
            return peak / per_gb
    return None
