"""Step time and peak memory from arithmetic. They order the search, and never rule anything out."""

from dataclasses import dataclass

from nemo_tune.estimate.layout import layout_of
from nemo_tune.estimate.memory import MemoryParts, memory_parts, router_room_gb
from nemo_tune.estimate.model import model_flops_per_step
from nemo_tune.estimate.step_time import TimeParts, time_parts
from nemo_tune.estimate.throughput import (
    LongRun,
    long_run,
    tflops_per_gpu,
    tokens_per_second_per_gpu,
)
from nemo_tune.space.candidate import Candidate

__all__ = [
    "Breakdown",
    "Estimate",
    "LongRun",
    "MemoryParts",
    "TimeParts",
    "estimate",
    "long_run",
    "model_flops_per_step",
    "room_for_router_gb",
    "tflops_per_gpu",
    "tokens_per_second_per_gpu",
]

_BORDER = 0.1  # of the GPU's memory, either way: about the memory estimate's own error


@dataclass(frozen=True, slots=True)
class Breakdown:
    """A step's time and a GPU's memory, each by its parts."""

    time: TimeParts
    memory: MemoryParts

    @property
    def step_time_s(self) -> float:
        return sum(self.time)

    @property
    def memory_gb(self) -> float:
        return sum(self.memory)


@dataclass(frozen=True, slots=True)
class Estimate(Breakdown):
    capacity_gb: float

    @property
    def fits(self) -> bool:
        return self.memory_gb <= self.capacity_gb

    @property
    def is_on_border(self) -> bool:
        """Too near the GPU's memory, above or below, for `fits` to be trusted."""
        return abs(self.memory_gb / self.capacity_gb - 1) <= _BORDER


def estimate(candidate: Candidate) -> Estimate | None:
    """None without the shape, the sequence length, the batch or the GPU, or for unknown layers."""
    layout = layout_of(candidate)
    if layout is None:
        return None
    return Estimate(time_parts(layout), memory_parts(layout), layout.gpu.memory_gb)


def room_for_router_gb(candidate: Candidate) -> float | None:
    """None for a dense model, and where there is no estimate."""
    layout = layout_of(candidate) if candidate.scenario.experts else None
    return router_room_gb(layout) if layout else None
