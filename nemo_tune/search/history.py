"""What the search knows of the trials so far, and what it can answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nemo_tune.outcomes import Outcome
from nemo_tune.space.candidate import Candidate


@dataclass(frozen=True)
class Observation:
    """One launched job, finished or not. A candidate may have several."""

    candidate: Candidate
    outcome: Outcome
    values: tuple[float, ...] | None = None  # the objective's; only for ok
    step_time_s: float | None = None  # the mean over the window; only for ok
    step_times: Mapping[int, float] = field(default_factory=dict)  # as logged, warm-up included
    peak_memory_gb: float | None = None
    startup_s: float | None = None  # time on the GPUs that no logged step accounts for


History = Sequence[Observation]


@dataclass(frozen=True)
class Ended:
    """The search has nothing more to launch."""

    reason: str  # a sentence
