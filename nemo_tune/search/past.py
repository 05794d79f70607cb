"""What earlier studies and logs teach, as plain data that a study stores.

A past job keeps its estimates beside its result, since their error is what carries over.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from nemo_tune.estimate import estimate
from nemo_tune.noise import Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import History, Observation
from nemo_tune.search.timings import timings_of
from nemo_tune.space.candidate import Candidate

_MOST_JOBS = 60  # of one source


@dataclass(frozen=True)
class PastJob:
    settings: dict[str, Any]  # every knob whose value is known
    gpus: int
    hidden: int
    seq_length: int
    estimated_s: dict[str, float]  # the step's parts
    estimated_gb: dict[str, float]  # the memory's parts
    outcome: str  # ok for any job that trained, oom or failed
    step_time_s: float | None = None
    error: float = 0.0  # of the step time, as a share of it
    peak_memory_gb: float | None = None


@dataclass(frozen=True)
class PastStudy:
    """One earlier study, or one log."""

    uid: str  # tells a source that two paths lead to
    name: str  # its path, as messages show it
    entry: str  # the entry of search.learn_from that matched it
    framework: str
    gpu: str
    capacity_gb: float
    jobs: tuple[PastJob, ...]


@dataclass(frozen=True)
class Experience:
    sources: tuple[PastStudy, ...] = ()
    unused: dict[str, str] = field(default_factory=dict)  # name: the reason

    def plain(self) -> dict[str, Any] | None:
        """For JSON. None if there is nothing to keep."""
        sources = [asdict(s) | {"jobs": [*map(asdict, s.jobs)]} for s in self.sources]
        return {"sources": sources, "unused": self.unused} if sources or self.unused else None

    @classmethod
    def of(cls, plain: Mapping[str, Any] | None) -> Self:
        if not plain:
            return cls()
        sources = (
            PastStudy(**source | {"jobs": tuple(PastJob(**job) for job in source["jobs"])})
            for source in plain["sources"]
        )
        return cls(tuple(sources), dict(plain["unused"]))


def past_jobs(history: History) -> tuple[PastJob, ...]:
    """One for each candidate that has an answer and estimates. Of many, an even sample."""
    timings = timings_of(history)
    last_jobs = {job.candidate: job for job in history}
    told = [
        job
        for candidate, job in last_jobs.items()
        if candidate in timings or job.outcome in (Outcome.OOM, Outcome.FAILED)
    ]
    stride = math.ceil(len(told) / _MOST_JOBS) or 1
    jobs = [_past_job(job, timings.get(job.candidate)) for job in told[::stride]]
    return tuple(filter(None, jobs))


def _past_job(job: Observation, timing: Mean | None) -> PastJob | None:
    prior = estimate(job.candidate)
    if not prior:
        return None
    hidden, seq_length = model_sizes(job.candidate)
    return PastJob(
        settings=dict(job.candidate.resolved),
        gpus=job.candidate.gpus,
        hidden=hidden,
        seq_length=seq_length,
        estimated_s=_rounded(prior.time._asdict()),
        estimated_gb=_rounded(prior.memory._asdict()),
        outcome=str(Outcome.OK if timing else job.outcome),
        step_time_s=timing.value if timing else None,
        error=timing.error if timing else 0.0,
        peak_memory_gb=job.peak_memory_gb if timing else None,
    )


def model_sizes(candidate: Candidate) -> tuple[int, int]:
    """The width and the sequence length of a candidate that has estimates."""
    shape, seq_length = candidate.scenario.shape, candidate.scenario.seq_length
    assert shape and seq_length
    return shape.hidden, seq_length


def _rounded(parts: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.5g}") for name, value in parts.items() if value}
