"""Hear the user's request to stop: Ctrl-C, or the file that `nemo-tune stop` makes."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Stopped(Exception):
    """The user asked for the study to stop."""


class Interrupt:
    def __init__(self, stop_file: Path | None = None) -> None:
        self.by_ctrl_c = False
        self._stop_file = stop_file

    def raise_if_requested(self) -> None:
        if self.by_ctrl_c or (self._stop_file and self._stop_file.exists()):
            raise Stopped

    @contextmanager
    def hearing_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C waits until nothing is half done. The second does not."""

        def hear(*_: object) -> None:
            if self.by_ctrl_c:
                raise KeyboardInterrupt
            self.by_ctrl_c = True

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, hear)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
