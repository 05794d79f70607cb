"""What the search knows of the trials so far, and what it can answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from nemo_tune.noise import Mean
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.search.steps import blur_of, first_steps, is_past_warm_up, screen_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record


@dataclass(frozen=True, eq=False)
class Observation:
    """A job as the search sees it: a trial, an old log, or a trial of one's own Optuna study."""

    candidate: Candidate
    outcome: Outcome
    values: tuple[float, ...] | None = None  # the objective's; only for ok
    step_time_s: float | None = None  # the mean over the window; only for ok
    step_times: Mapping[int, float] = field(default_factory=dict)  # as logged, warm-up included
    peak_memory_gb: float | None = None
    startup_s: float | None = None  # time on the GPUs that no logged step accounts for
    record: Record | None = None  # only of a trial

    @classmethod
    def of(cls, record: Record, candidate: Candidate) -> Self:
        is_not_its_own = record.blame in (Blame.CLUSTER, Blame.SETUP)
        return cls(
            candidate=candidate,
            outcome=Outcome.FAILED if is_not_its_own else record.outcome,
            values=record.values,
            step_time_s=record.step_time_s,
            step_times=record.step_times,
            peak_memory_gb=record.peak_memory_gb,
            startup_s=record.startup_s,
            record=record,
        )

    @cached_property
    def screen(self) -> Mean | None:
        """The step time as its steps show it. A running job must be past its warm-up."""
        is_early = self.outcome == Outcome.RUNNING and not is_past_warm_up(self.step_times)
        return None if is_early else screen_of(self.step_times)

    @cached_property
    def blur(self) -> float:
        return blur_of(self.step_times)

    def screen_by(self, last_step: int) -> Mean | None:
        """The screen that it had at that step."""
        if last_step not in self._screens:
            self._screens[last_step] = screen_of(first_steps(self.step_times, last_step))
        return self._screens[last_step]

    @cached_property
    def _screens(self) -> dict[int, Mean | None]:
        return {}


History = Sequence[Observation]
HISTORIES = 8  # that a cache keeps: one decision asks of the same few again and again


@dataclass(frozen=True)
class Ended:
    """The search has nothing more to launch."""

    reason: str  # a sentence
