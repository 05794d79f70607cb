"""How each framework logs a step and its memory."""

import re
from dataclasses import dataclass, field

# A number that runs into a letter was cut short, and another writer went on.
_NUMBER = r"((?>\d+\.?\d*(?:[eE][-+]?\d+)?))(?![A-Za-z])"


@dataclass(frozen=True)
class Dialect:
    step: re.Pattern[str]
    time: re.Pattern[str]
    unit_s: float
    first_number: int  # of a run's first step


@dataclass(frozen=True)
class Step:
    number: int
    time_s: float
    steps_run: int
    is_finite: bool  # its loss and its gradient
    is_final: bool = False  # the job says that it is its last
    time_text: str = field(default="", compare=False)  # as printed


_NEMO_2_TIME = re.compile(rf"train_step_timing in s: {_NUMBER}")
_ITERATION = re.compile(r"\biteration[ :=] *(\d+) */ *(\d*)")
_PER_ITERATION = r"elapsed[ _]time[ _]per[ _]iteration[ _]\(?"
DIALECTS = (
    Dialect(re.compile(rf"\bglobal_step: {_NUMBER}"), _NEMO_2_TIME, 1, 0),
    Dialect(_ITERATION, _NEMO_2_TIME, 1, 0),
    # NeMo 1's progress bars.
    Dialect(
        re.compile(rf"\bglobal_step={_NUMBER}"),
        re.compile(rf"train_step_timing in s={_NUMBER}"),
        1,
        0,
    ),
    # Megatron-LM, Megatron-Bridge and the forks, of which some print seconds or underscores.
    Dialect(_ITERATION, re.compile(rf"{_PER_ITERATION}ms\)?[:=] *{_NUMBER}"), 1e-3, 1),
    Dialect(_ITERATION, re.compile(rf"{_PER_ITERATION}s(?:ec)?\)?[:=] *{_NUMBER}"), 1, 1),
)
# A pattern, and how many of its units make 2^30 bytes.
_PEAKS = (
    (re.compile(rf"(?:peak_memory_usage|max_memory_reserved)(?:: |=){_NUMBER}"), 2**30),
    (re.compile(rf"max reserved: {_NUMBER}"), 2**10),
    (re.compile(rf"mem-max-reserved-gigabytes: {_NUMBER}"), 2**30 / 1e9),
)
# Megatron leaves out a loss that is not finite, and skips a step whose gradient is not.
_NOT_FINITE = re.compile(
    r"(?:loss(?<!val_loss)|grad[ _]norm) ?[:=] *[-+]?(?:nan|inf)\b"
    r"|number[ _]of[ _](?:nan|skipped)[ _]iterations[:=] *[1-9]"
)

# Only a line that holds one of these, in any case, is worth parsing.
KEYWORDS = ("train_step_timing", "elapsed", "reserved", "peak_memory_usage")


def step_in(line: str) -> Step | None:
    for dialect in DIALECTS:
        if (time := dialect.time.search(line)) and (step := dialect.step.search(line)):
            number, time_s = float(step[1]), float(time[1]) * dialect.unit_s
            if number < 1e12 and 0 < time_s < 1e9:
                progress = _ITERATION.search(line)
                return Step(
                    int(number),
                    time_s,
                    steps_run=int(number) + 1 - dialect.first_number,
                    is_finite=not _NOT_FINITE.search(line.lower()),
                    is_final=bool(progress and progress[1] == progress[2]),
                    time_text=time[1],
                )
    return None


def peak_memory_gb_in(line: str) -> float | None:
    for pattern, per_gb in _PEAKS:
        if (match := pattern.search(line)) and float(match[1]) < 1e15:
            return float(match[1]) / per_gb
    return None
