"""Follow a log, piece by piece, in bounded memory.

The driver cancels a job once its window is whole or its fault is fatal. So that the verdict does
not depend on when it looked, no later line changes either.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from nemo_tune.measure import dialects, messages
from nemo_tune.measure.causes import Fault, fault
from nemo_tune.measure.diagnosis import Diagnosis
from nemo_tune.measure.dialects import Step
from nemo_tune.measure.hardware import Hardware
from nemo_tune.measure.messages import Kind, message_in
from nemo_tune.measure.run import Run

_MAX_LINE_BYTES = 64 * 1024
_MAX_QUOTED = 400
_MAX_ARGUMENTS = 2000
_TAIL_BYTES = 8 * 1024
_LAST_WORDS_LINES = 3
# FP16 skips about 20 steps while its loss scale comes down from 2^32, and then trains.
_DIVERGED_AFTER_STEPS = 30

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")
_NOTE = re.compile(r"nemo-tune (settings|environment|hardware|result): (\{.*\})")
_BANNER = re.compile(r"- (end of )?arguments -")
_ARGUMENT = re.compile(r"(?:^|[\s:])(\w+) \.{3,} ?(.*)")
RESUMED = ("successfully loaded checkpoint", "restored all states from")  # Megatron, Lightning
# Lines of the batch script and of the launchers, which follow any failure.
_WRAPPER = re.compile(r"job exited with code|srun: (?:error: \S+ tasks? |Terminating|Job step)")
_KEYWORDS = [
    word.encode() for word in (*dialects.KEYWORDS, *messages.KEYWORDS, "arguments -", *RESUMED)
]


class Log:
    """What a job's log has said so far. `mask` hides secrets, and is applied before any cut."""

    def __init__(self, window: tuple[int, int], mask: Callable[[str], str] = str) -> None:
        self.window = window
        self.run: Run | None = None  # the first whose window is whole, or else the latest
        self.first_step: int | None = None
        self.last_step: int | None = None
        self.steps_run = 0
        self.peak_memory_gb: float | None = None
        self.notes: dict[str, dict[str, Any]] = {}  # what the worker printed as JSON
        self.arguments: dict[str, str] = {}  # as Megatron-LM prints them at start-up
        self.diverged: Fault | None = None  # while the latest step is not finite
        self.is_window_training = True
        self.bytes_read = 0
        self._mask = mask
        self._hardware = Hardware()
        self._stamped_steps = dialects.StampedSteps()
        self._diagnosis = Diagnosis()
        self._verdict: Fault | None = None
        self._diverged_at = 0
        self._is_window_closed = False
        self._is_starting = False
        self._is_in_arguments = False
        self._shortest_time_text = _MAX_QUOTED
        self._unfinished_line = b""
        self._tail = b""

    @property
    def step_times(self) -> dict[int, float]:
        """Of one run, up to the window's end."""
        return self.run.step_times if self.run else {}

    @property
    def fault(self) -> Fault | None:
        return self._verdict or self._diagnosis.fault

    @property
    def is_doomed(self) -> bool:
        """The job can only hang or waste time from here on."""
        return bool(self.fault and self.fault.cause.is_fatal)

    @property
    def tail(self) -> str:
        """The last whole lines."""
        tail = self._tail if len(self._tail) < _TAIL_BYTES else self._tail.partition(b"\n")[2]
        return self._mask(_text(tail))

    def feed(self, data: bytes) -> None:
        """Take the next bytes. A line counts only once it has ended, so no number is cut short."""
        self.bytes_read += len(data)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        lines, _, rest = (self._unfinished_line + data).replace(b"\r", b"\n").rpartition(b"\n")
        self._unfinished_line = rest[:_MAX_LINE_BYTES]
        has_arguments = self._is_in_arguments or b"arguments -" in lines
        keywords = [*_KEYWORDS, b" ..."] if has_arguments else _KEYWORDS
        for line in _lines_with(keywords, lines):
            self._read(_text(line))

    def close(self) -> None:
        """The log has ended: read a last line that has no newline, and the job's last words."""
        line, self._unfinished_line = _text(self._unfinished_line), b""
        if not self._ends_inside_a_time(line):
            self._read(line)
        if not self.fault and not (self.run and self.run.window_times()):
            self._verdict = self._last_complaint()

    def _ends_inside_a_time(self, line: str) -> bool:
        """A killed job's log may end anywhere. A time that is shorter than all before was cut."""
        step = dialects.step_in(line)
        text = step.time_text if step else ""
        return bool(text) and line.endswith(text) and len(text) < self._shortest_time_text

    def _last_complaint(self) -> Fault | None:
        """A shell's complaint is the cause only if the job said little after it."""
        lines = [line for line in self.tail.splitlines() if line and not _WRAPPER.search(line)]
        for line in reversed(lines[-_LAST_WORDS_LINES:]):
            if dialects.step_in(line):
                break
            if message_in(line).kind == Kind.COMPLAINT:
                return fault("setup", self._quoted(line))
        return None

    def _read(self, line: str) -> None:
        if self.is_doomed:
            return
        if peak := dialects.peak_memory_gb_in(line):
            self.peak_memory_gb = max(peak, self.peak_memory_gb or 0)
        if step := dialects.step_in(line) or self._stamped_steps.step_in(line):
            self._check_finite(step, line)
            self._take_step(step, line)
        elif note := _NOTE.search(line):
            with suppress(ValueError, RecursionError):
                told = json.loads(note[2])
                self.notes[note[1]] = self._hardware.add(told) if note[1] == "hardware" else told
        elif banner := _BANNER.search(line):
            self._is_in_arguments, self._is_starting = not banner[1], True
        elif self._is_in_arguments and (argument := _ARGUMENT.search(line)):
            if len(self.arguments) < _MAX_ARGUMENTS:
                self.arguments[argument[1][:_MAX_QUOTED]] = self._quoted(argument[2])
        elif any(words in line.lower() for words in RESUMED):
            self._is_starting = True
        else:
            message = message_in(line)
            if message.kind != Kind.HARMLESS or message.is_exception:
                self._diagnosis.take(message, self._quoted(line))

    def _take_step(self, step: Step, line: str) -> None:
        if self.first_step is None:
            self.first_step = step.number
        self.last_step = max(step.number, self.last_step or 0)
        self.steps_run = max(step.steps_run, self.steps_run)
        self._shortest_time_text = min(len(step.time_text), self._shortest_time_text)
        if not self._is_window_closed:
            self._extend_run(step, line)
        self._diagnosis = Diagnosis()
        self._is_starting = self._is_in_arguments = False

    def _extend_run(self, step: Step, line: str) -> None:
        run, sign = self.run, self._diagnosis.sign
        is_new = (
            self._is_starting
            or (sign and sign.cause.name in ("preemption", "node_failure", "time_limit"))
            or (run and run.is_ended_by(step, follows_error=bool(self._diagnosis.fault)))
        )
        if run is None or is_new:
            run = self.run = Run(self.window, step)
        was_past = min(run.furthest.number, step.number) > self.window[1]
        run.take(step)
        if was_past or not run.window_times():
            return
        self._is_window_closed = run.furthest.number >= self.window[1]
        measures_gradient = self.arguments.get("clip_grad") not in ("0", "0.0")
        if self.is_window_training and measures_gradient and run.fails_to_train():
            self.is_window_training = False
            self._verdict = fault("no_training", self._quoted(line))

    def _check_finite(self, step: Step, line: str) -> None:
        if step.is_finite:
            self.diverged = None
            return
        if not self.diverged:
            self.diverged, self._diverged_at = fault("numerics", self._quoted(line)), step.number
        if self.window[0] <= step.number <= self.window[1] and not self._is_window_closed:
            self.is_window_training = False
        if not self.is_window_training or step.number - self._diverged_at >= _DIVERGED_AFTER_STEPS:
            self._verdict = self.diverged

    def _quoted(self, line: str) -> str:
        """Cut between words, so that even a secret that the mask does not know is not halved."""
        line = self._mask(line).strip()
        return line if len(line) <= _MAX_QUOTED else line[:_MAX_QUOTED].rpartition(" ")[0] + " ..."


def lines_of(pieces: Iterable[bytes], keywords: Iterable[str]) -> Iterator[str]:
    """The lines that hold a keyword, but for a last one that has not ended."""
    words, rest = [word.encode() for word in keywords], b""
    for piece in pieces:
        lines, _, rest = (rest[:_MAX_LINE_BYTES] + piece).replace(b"\r", b"\n").rpartition(b"\n")
        yield from map(_text, _lines_with(words, lines))


def _text(raw: bytes) -> str:
    text = raw.decode(errors="replace")
    return _COLOUR.sub("", text) if "\x1b" in text or "\0" in text else text  # most have neither


def _lines_with(keywords: Iterable[bytes], text: bytes) -> Iterator[bytes]:
    """bytes.find skips the noise of a large log far faster than a loop over its lines."""
    ends, lowered = {}, text.lower()
    for keyword in keywords:
        found = lowered.find(keyword)
        while found >= 0:
            start = text.rfind(b"\n", 0, found) + 1
            end = text.find(b"\n", found)
            end = len(text) if end < 0 else end
            if found + len(keyword) <= start + _MAX_LINE_BYTES:
                ends[start] = min(end, start + _MAX_LINE_BYTES)
            found = lowered.find(keyword, end)
    return (text[start:end] for start, end in sorted(ends.items()))
