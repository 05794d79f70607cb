"""What a step time, measured or estimated, means: rates, and the long run's bill."""

from dataclasses import dataclass

from nemo_tune.estimate.model import model_flops_per_step
from nemo_tune.space.candidate import Candidate


@dataclass(frozen=True, slots=True)
class LongRun:
    """Training steps alone: no checkpoints, evaluation or restarts."""

    days: float
    gpu_hours: float
    cost: float | None  # in the price's currency; None without a price


def tokens_per_second_per_gpu(candidate: Candidate, step_time_s: float) -> float | None:
    """None without the sequence length or the global batch."""
    tokens = candidate.tokens_per_step
    return tokens / step_time_s / candidate.gpus if tokens else None


def tflops_per_gpu(candidate: Candidate, step_time_s: float) -> float | None:
    """NVIDIA's "model TFLOP/s/GPU". None without the shape, the sequence length or the batch."""
    flops = model_flops_per_step(candidate.scenario, candidate.global_batch_size)
    return flops / step_time_s / candidate.gpus / 1e12 if flops else None


def long_run(
    tokens: int, tokens_per_second_per_gpu: float, gpus: int, price_per_gpu_hour: float | None
) -> LongRun:
    gpu_hours = tokens / tokens_per_second_per_gpu / 3600
    cost = None if price_per_gpu_hour is None else gpu_hours * price_per_gpu_hour
    return LongRun(days=gpu_hours / gpus / 24, gpu_hours=gpu_hours, cost=cost)
