"""Follow a log, piece by piece, in bounded memory."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from nemo_tune.measure import causes, dialects
from nemo_tune.measure.causes import Fault

_MAX_LINE_BYTES = 64 * 1024
_MAX_QUOTED = 400
_TAIL_BYTES = 8 * 1024
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")
_NOTE = re.compile(r"nemo-tune (settings|environment|hardware|result): (\{.*\})")
_KEYWORDS = [word.encode() for word in (*dialects.KEYWORDS, *causes.KEYWORDS, "nemo-tune ")]
_KEYWORDS += [b"- arguments -", b"- end of arguments -", b" ..."]
_ARGUMENT = re.compile(r"(?:^|\s)(\w+) \.{3,} ?(.*)")
_MAX_ARGUMENTS = 2000


class Log:
    """What a job's log has said so far."""

    def __init__(self, window: tuple[int, int], mask: Callable[[str], str] = str) -> None:
        self._mask = mask
        self.arguments: dict[str, str] = {}  # as Megatron-LM prints them at start-up
        self._is_in_arguments = False
        self.window = window
        self.step_times: dict[int, float] = {}  # up to the window's end
        self.first_step: int | None = None
        self.last_step: int | None = None
        self.restarts: set[int] = set()  # steps at which the numbers went back
        self.steps_run = 0
        self.peak_memory_gb: float | None = None
        self.notes: dict[str, dict[str, Any]] = {}  # what the worker printed as JSON
        self.diverged: Fault | None = None
        self.bytes_read = 0
        self._previous_step = -1
        self._diverged_in_window = False
        self._marked: Fault | None = None
        self._last_error: Fault | None = None
        self._unfinished_line = b""
        self._tail = b""

    @property
    def fault(self) -> Fault | None:
        return causes.gravest(self._marked, self.diverged, self._last_error)

    @property
    def tail(self) -> str:
        """The last whole lines."""
        tail = self._tail if len(self._tail) < _TAIL_BYTES else self._tail.partition(b"\n")[2]
        return self._mask(_COLOUR.sub("", tail.decode(errors="replace")))

    def feed(self, data: bytes) -> None:
        """Take the next bytes. A line counts only once it has ended, so no number is cut short."""
        self.bytes_read += len(data)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        lines, _, rest = (self._unfinished_line + data).replace(b"\r", b"\n").rpartition(b"\n")
        self._unfinished_line = rest[-_MAX_LINE_BYTES:]
        for line in _lines_with_keywords(lines):
            self._read(line)

    def close(self) -> None:
        """The log has ended: read a last line that has no newline."""
        line, self._unfinished_line = self._unfinished_line, b""
        self._read(line)

    def _read(self, raw: bytes) -> None:
        line = _COLOUR.sub("", raw.decode(errors="replace")).strip()
        if peak := dialects.peak_memory_gb_in(line):
            self.peak_memory_gb = max(peak, self.peak_memory_gb or 0)
        if step := dialects.step_in(line):
            self._take_step(step, line)
        elif note := _NOTE.search(line):
            with suppress(ValueError, RecursionError):
                self.notes[note[1]] = json.loads(note[2])
        elif "- arguments -" in line or "- end of arguments -" in line:
            self._is_in_arguments = "end of" not in line
        elif self._is_in_arguments and (argument := _ARGUMENT.search(self._mask(line))):
            if len(self.arguments) < _MAX_ARGUMENTS:
                self.arguments[argument[1][:_MAX_QUOTED]] = argument[2][:_MAX_QUOTED]
        elif marked := causes.marked_fault(line := self._mask(line)):
            self._marked = causes.gravest(self._marked, _quoted(marked))
        elif error := causes.error_in(line):
            # When one rank dies, the others blame the network.
            is_echo = self._last_error and error.cause.name == "network"
            self._last_error = self._last_error if is_echo else _quoted(error)

    def _take_step(self, step: dialects.Step, line: str) -> None:
        first, last = self.window
        if self.first_step is None:
            self.first_step = step.number
        if step.number <= last:
            self.step_times[step.number] = step.time_s
            if step.number < self._previous_step:
                self.restarts.add(step.number)
        self._previous_step = step.number
        self.last_step = max(step.number, self.last_step or 0)
        self.steps_run = max(step.steps_run, self.steps_run)
        self._last_error = None  # the job trained on after it
        if not step.loss_is_finite:
            self.diverged = _quoted(causes.fault("numerics", self._mask(line)))
            self._diverged_in_window |= first <= step.number <= last
        elif not self._diverged_in_window:
            self.diverged = None


def _quoted(fault: Fault) -> Fault:
    """Shorten the line between words, so that no secret is cut into a part that looks harmless."""
    if len(fault.line) <= _MAX_QUOTED:
        return fault
    return Fault(fault.cause, fault.line[:_MAX_QUOTED].rpartition(" ")[0] + " ...")


def _lines_with_keywords(text: bytes) -> Iterator[bytes]:
    """bytes.find skips the noise of a large log far faster than a loop over its lines."""
    ends = {}
    for keyword in _KEYWORDS:
        found = text.find(keyword)
        while found >= 0:
            end = text.find(b"\n", found)
            end = len(text) if end < 0 else end
            ends[text.rfind(b"\n", 0, found) + 1] = end
            found = text.find(keyword, end)
    return (text[start : min(end, start + _MAX_LINE_BYTES)] for start, end in sorted(ends.items()))
