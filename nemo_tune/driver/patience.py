"""Wait through outages, saying so once for each, and hear the user's request to stop."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from nemo_tune.errors import Unavailable

logger = logging.getLogger(__name__)

_REPEAT_NOTICE_S = 600
T = TypeVar("T")


class Stopped(Exception):
    """The user asked for the study to stop."""


class Patience:
    def __init__(self, stop_file: Path | None = None) -> None:
        self.interrupted = False
        self._stop_file = stop_file
        self._said_at: dict[str, float] = {}

    def raise_if_stopped(self) -> None:
        if self.interrupted or (self._stop_file and self._stop_file.exists()):
            raise Stopped

    @contextmanager
    def bearing(self) -> Iterator[None]:
        """Skip the rest of the block if something is unavailable. The caller comes back to it."""
        try:
            yield
        except Unavailable as error:
            now, message = time.monotonic(), str(error)
            if now - self._said_at.get(message, -_REPEAT_NOTICE_S) >= _REPEAT_NOTICE_S:
                self._said_at[message] = now
                logger.info(f"Waiting: {message}.")

    def until_done(self, action: Callable[[], T]) -> T:
        while True:
            with self.bearing():
                return action()
            self.raise_if_stopped()
            time.sleep(1)

    def try_for(self, seconds: float, action: Callable[[], object]) -> bool:
        """For the way out, where a request to stop is already being served."""
        deadline = time.monotonic() + seconds
        while True:
            with self.bearing():
                action()
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.5)

    @contextmanager
    def hearing_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C waits until nothing is half done. The second does not."""

        def hear(*_: object) -> None:
            if self.interrupted:
                raise KeyboardInterrupt
            self.interrupted = True

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, hear)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
