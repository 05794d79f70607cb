"""One job's share of a long run."""

import time
from collections.abc import Callable

from .job import Training

_MOST_TIME_TO_SAVE_S = 600


class Share:
    """It ends after the job's steps, or while there is still time to save."""

    def __init__(self, train: Training, started: float) -> None:
        limit_s = train.max_time_s
        self._steps_left = train.steps_per_job
        self._deadline = limit_s and started + limit_s - min(limit_s / 10, _MOST_TIME_TO_SAVE_S)
        self._step_started = 0.0

    def start_step(self) -> None:
        self._step_started = time.monotonic()

    def end_step(self, agreed: Callable[[bool], bool]) -> bool:
        """Whether the share is over. `agreed` makes one answer of the ranks' own."""
        is_over = False
        if self._steps_left is not None:
            self._steps_left -= 1
            is_over = self._steps_left <= 0
        if self._deadline:
            next_step_ends = 2 * time.monotonic() - self._step_started
            is_over |= agreed(next_step_ends > self._deadline)
        return is_over
