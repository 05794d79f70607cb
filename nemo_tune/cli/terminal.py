"""Print for a terminal or a pipe."""

import io
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Forgiving(io.TextIOBase):
    """Standard output, whose failure ends no study: a closed terminal, or a full disk."""

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return sys.stdout.encoding

    def write(self, text: str) -> int:
        with suppress(OSError):
            sys.stdout.write(text)
            sys.stdout.flush()
        return len(text)


def new_console(is_plain: bool = False) -> Console:
    """Users' text stays text: no markup, and no line broken inside a path. It honours NO_COLOR."""
    is_terminal = sys.stdout.isatty() and not is_plain
    return Console(
        file=cast(IO[str], _Forgiving()),
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        force_terminal=is_terminal,
        width=None if is_terminal else 160,
    )


def plain(text: str) -> str:
    return _CONTROL.sub("?", text)


@contextmanager
def showing_events(console: Console) -> Iterator[None]:
    """Print what the driver logs, each line with its time."""

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            style = "yellow" if record.levelno >= logging.WARNING else None
            console.print(plain(self.format(record)), style=style)

    logger, printer = logging.getLogger("nemo_tune"), Printer()
    printer.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    before = logger.level, logger.propagate
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(before[0])
        logger.propagate = before[1]
