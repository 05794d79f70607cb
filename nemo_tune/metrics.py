"""What a study can optimize: each metric's direction, value and cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol


class Work(Protocol):
    """The size of one step, as a candidate gives it."""

    @property
    def gpus(self) -> int: ...

    @property
    def global_batch_size(self) -> int | None: ...

    @property
    def tokens_per_step(self) -> int | None: ...


@dataclass(frozen=True)
class Metric:
    name: str
    figure: str | None  # the field of a trial's record that holds its value
    is_maximized: bool = False
    counts_tokens: bool = False
    # For a metric that follows from the step time: step time × this is least for its best.
    cost_per_second: Callable[[Work], float] | None = None

    @property
    def sign(self) -> int:
        """What turns a value into a cost: 1 where less is better, and -1 where more is."""
        return -1 if self.is_maximized else 1


def _per_step(_: Work) -> float:
    return 1.0


def _per_token(work: Work) -> float:
    return 1 / (work.tokens_per_step or work.global_batch_size or 1)


def _gpus_per_token(work: Work) -> float:
    return work.gpus * _per_token(work)


STEP_TIME = Metric("step_time", "step_time_s", cost_per_second=_per_step)
TOKENS = Metric("tokens_per_second", "tokens_per_second", True, True, _per_token)
TOKENS_PER_GPU = Metric(
    "tokens_per_second_per_gpu", "tokens_per_second_per_gpu", True, True, _gpus_per_token
)
PEAK_MEMORY = Metric("peak_memory", "peak_memory_gb")
CUSTOM = Metric("custom", None)  # the value of a user's own function

METRICS = {m.name: m for m in (STEP_TIME, TOKENS, TOKENS_PER_GPU, PEAK_MEMORY, CUSTOM)}
STUDY_FILE_NAMES = tuple(name for name, metric in METRICS.items() if metric.figure)


def is_timed(name: str) -> bool:
    """Whether the metric follows from the step time, so that a job's first steps foretell it."""
    return METRICS[name].cost_per_second is not None


def by_time(names: Sequence[str]) -> bool:
    """Whether the step time alone ranks a study with these metrics."""
    return len(names) == 1 and is_timed(names[0])


def cost_per_second(name: str, work: Work) -> float:
    """Of a timed metric. Under any other, a step time stands for itself."""
    return (METRICS[name].cost_per_second or _per_step)(work)


def sign_of(name: str) -> int:
    return METRICS[name].sign
