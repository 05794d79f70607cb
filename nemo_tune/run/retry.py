"""Wait through outages of Slurm, the network, the disk or the database."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from nemo_tune.errors import Unavailable
from nemo_tune.run.interrupt import Interrupt

logger = logging.getLogger(__name__)

_REPEAT_NOTICE_S = 600
T = TypeVar("T")


class Retry:
    """Says once of each outage that it is waited for. The user's interrupt ends any wait."""

    def __init__(self, interrupt: Interrupt | None = None) -> None:
        self.interrupt = interrupt or Interrupt()
        self._said_at: dict[str, float] = {}

    @contextmanager
    def skipping_outages(self) -> Iterator[None]:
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
            with self.skipping_outages():
                return action()
            self.interrupt.raise_if_requested()
            time.sleep(1)

    def try_for(self, seconds: float, action: Callable[[], object]) -> bool:
        """For the way out, where a request to stop is already being served."""
        deadline = time.monotonic() + seconds
        while True:
            with self.skipping_outages():
                action()
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.5)
