"""Step time and peak memory from arithmetic. They order the search, and never rule anything out."""

from dataclasses import dataclass

from nemo_tune.estimate.layout import layout_of, model_flops_per_step
from nemo_tune.estimate.memory import MemoryParts, memory_parts
from nemo_tune.estimate.step_time import TimeParts, time_parts
from nemo_tune.space.candidate import Candidate

__all__ = ["Estimate", "MemoryParts", "TimeParts", "estimate", "model_flops_per_step"]


@dataclass(frozen=True, slots=True)
class Estimate:
    time: TimeParts
    memory: MemoryParts
    capacity_gb: float

    @property
    def step_time_s(self) -> float:
        return sum(self.time)

    @property
    def memory_gb(self) -> float:
        return sum(self.memory)

    @property
    def fits(self) -> bool:
        return self.memory_gb <= self.capacity_gb


def estimate(candidate: Candidate) -> Estimate | None:
    """None without the model's shape, the sequence length, the global batch or the GPU."""
    layout = layout_of(candidate)
    if layout is None:
        return None
    return Estimate(time_parts(layout), memory_parts(layout), layout.gpu.memory_gb)
