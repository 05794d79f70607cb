"""Print for a terminal or a pipe."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def new_console(is_plain: bool = False) -> Console:
    """Users' text stays text: no markup, and no line broken inside a path. It honours NO_COLOR."""
    is_terminal = sys.stdout.isatty() and not is_plain
    return Console(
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
