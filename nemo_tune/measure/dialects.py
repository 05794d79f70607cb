"""How each framework logs a step and its memory."""

import re
from dataclasses import dataclass

_NUMBER = r"(\d+\.?\d*(?:[eE][-+]?\d+)?)"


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
    loss_is_finite: bool


_NEMO_2_TIME = re.compile(rf"train_step_timing in s: {_NUMBER}")
DIALECTS = (
    Dialect(re.compile(rf"\bglobal_step: {_NUMBER}"), _NEMO_2_TIME, 1, 0),
    Dialect(re.compile(r"\biteration +(\d+)/"), _NEMO_2_TIME, 1, 0),
    # NeMo 1's progress bars.
    Dialect(
        re.compile(rf"\bglobal_step={_NUMBER}"),
        re.compile(rf"train_step_timing in s={_NUMBER}"),
        1,
        0,
    ),
    # Megatron-LM and Megatron-Bridge.
    Dialect(
        re.compile(r"\biteration +(\d+)/"),
        re.compile(rf"elapsed time per iteration \(ms\): *{_NUMBER}"),
        1e-3,
        1,
    ),
)
# A pattern, and how many of its units make 2^30 bytes.
_PEAKS = (
    (re.compile(rf"(?:peak_memory_usage|max_memory_reserved)(?:: |=){_NUMBER}"), 2**30),
    (re.compile(rf"max reserved: {_NUMBER}"), 2**10),
    (re.compile(rf"mem-max-reserved-gigabytes: {_NUMBER}"), 2**30 / 1e9),
)
_LOSS_NOT_FINITE = re.compile(r"(?:train_loss|lm loss)(?:: +|=)[-+]?(?:nan|inf)", re.I)

# Only a line that holds one of these is worth parsing.
KEYWORDS = ("train_step_timing", "elapsed time per", "reserved", "peak_memory_usage")


def step_in(line: str) -> Step | None:
    for dialect in DIALECTS:
        if (time := dialect.time.search(line)) and (step := dialect.step.search(line)):
            number, time_s = float(step[1]), float(time[1]) * dialect.unit_s
            if number < 1e12 and 0 < time_s < 1e9:
                steps_run = int(number) + 1 - dialect.first_number
                return Step(int(number), time_s, steps_run, not _LOSS_NOT_FINITE.search(line))
    return None


def peak_memory_gb_in(line: str) -> float | None:
    for pattern, per_gb in _PEAKS:
        if (match := pattern.search(line)) and float(match[1]) < 1e15:
            return float(match[1]) / per_gb
    return None
