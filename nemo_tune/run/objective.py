"""A measured trial → its values: the study's metrics, or those of a user's own function."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nemo_tune.errors import InputError
from nemo_tune.measure import Fault, fault
from nemo_tune.metrics import METRICS
from nemo_tune.outcomes import Outcome
from nemo_tune.run.result import blamed, speeds_of
from nemo_tune.search import Foresee
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Record


@dataclass(frozen=True)
class Result:
    """What one job measured over the whole window. A custom objective is given one.

    Attributes:
        settings: Every knob whose value is known, as a mapping and as attributes.
        step_time_s: The mean step time over the window, in seconds.
        gpus: The GPUs that the job held.
        gpu_hours: What the job cost.
        peak_memory_gb: Of the fullest GPU, in 2^30 bytes. None if the log does not say.
        tokens_per_second: None without the sequence length and the global batch.
        tokens_per_second_per_gpu: Likewise.

    Example:
        >>> nemo_tune.optimize(spec, objective=lambda result: result.step_time_s * result.gpus)
    """

    settings: Settings
    step_time_s: float
    gpus: int
    gpu_hours: float
    peak_memory_gb: float | None
    tokens_per_second: float | None
    tokens_per_second_per_gpu: float | None

    @classmethod
    def _of(cls, record: Record) -> "Result":
        figures = {f.name: getattr(record, f.name) for f in dataclasses.fields(cls)}
        figures["settings"] = record.resolved
        return cls(**figures)


@dataclass(frozen=True)
class CustomObjective:
    function: Callable[[Result], float | Sequence[float]]
    values: int = 1  # how many numbers it returns. Each is minimized
    early_stop: bool = False  # it grows with the step time, so a job's first steps foretell it

    def __post_init__(self) -> None:
        if self.values < 1 or (self.early_stop and self.values > 1):
            raise InputError("values must be 1 or more, and 1 with early_stop. Change it.")

    def values_of(self, record: Record) -> list[float]:
        given = self.function(Result._of(record))
        try:
            values = [float(value) for value in np.ravel(given)]
        except (TypeError, ValueError):
            raise InputError(f"The objective gave {given!r}. Make it return numbers.") from None
        if len(values) != self.values:
            count = len(values)
            raise InputError(f"The objective gave {count} values. Pass values={count}.")
        return values

    def foresee(self, steps: int) -> Foresee | None:
        """For jobs of that many steps. None unless it has opted in to early stopping."""

        def value(candidate: Candidate, step_time_s: float) -> float:
            record = Record(-1, candidate.settings, candidate.resolved, gpus=candidate.gpus)
            gpu_hours = candidate.gpus * steps * step_time_s / 3600
            speeds = speeds_of(candidate, step_time_s)
            try:
                return self.values_of(dataclasses.replace(record, gpu_hours=gpu_hours, **speeds))[0]
            except TypeError as error:
                raise InputError(
                    f"The objective raised TypeError: {error}. With early_stop it has no "
                    "peak_memory_gb. Use only the settings and the speeds, or leave early_stop out."
                ) from error

        return value if self.early_stop else None


def scored(record: Record, spec: Spec, objective: CustomObjective | None) -> Record:
    """An `ok` record with the objective's values."""
    if record.outcome != Outcome.OK:
        return record
    metrics = spec.objective.metric
    values: list[Any] = (
        objective.values_of(record) if objective else _metric_values(record, metrics)
    )
    if None in values:
        return _without_result(record, fault("short_log", "it has no peak memory"), spec)
    if odd := [value for value in values if not math.isfinite(value)]:
        return _without_result(record, fault("crash", f"the objective gave {odd[0]}"), spec)
    return dataclasses.replace(record, values=tuple(values))


def _metric_values(record: Record, metrics: Sequence[str]) -> list[Any]:
    return [getattr(record, str(METRICS[metric].figure)) for metric in metrics]


def _without_result(record: Record, found: Fault, spec: Spec) -> Record:
    record = dataclasses.replace(
        record, step_time_s=None, tokens_per_second=None, tokens_per_second_per_gpu=None, mfu=None
    )
    return blamed(record, found, spec)
