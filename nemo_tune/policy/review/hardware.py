"""Keep results from different hardware apart, and doubt those that the hardware cannot give."""

from collections.abc import Sequence

from nemo_tune.outcomes import Outcome
from nemo_tune.policy.review.runs import Finding, TrainedJob, trials
from nemo_tune.storage import Record, StoredStudy

# Running out of memory is a result too, and as much the GPU's as a step time is.
_RESULTS = (Outcome.OK, Outcome.STOPPED, Outcome.OOM)


def mixed(study: StoredStudy) -> Finding:
    """The study's hardware is that of the first job in its present partition."""
    placements, retryable = study.state.placements, set(study.state.retryable)
    results = [r for r in study.records if r.outcome in _RESULTS and r.number not in retryable]

    def where(record: Record) -> str:
        return next((p["where"] for p in reversed(placements) if p["since"] <= record.number), "")

    now = placements[-1]["where"] if placements else ""
    here, before = [r for r in results if where(r) == now], [r for r in results if where(r) != now]
    gpu = next(filter(None, map(_gpu, here)), None)
    moved = [record for record in before if not gpu or _gpu(record) != gpu]
    odd = [record for record in here if _gpu(record) not in (None, gpu)]
    # A candidate that got the other GPUs twice is not paid for a third time.
    strays = list({record.resolved: record for record in reversed(odd)}.values())
    kept = [record for record in odd if record not in strays]
    findings, doubts = [], []
    if moved:
        findings.append(
            f"The study has moved from {where(moved[-1])} to {now}, which may be other hardware. "
            f"What ran before is left out ({trials(moved)})."
        )
    elif before:
        findings.append(f"The study has moved from {where(before[-1])} to {now}, with equal GPUs.")
    if strays:
        findings.append(
            f"The study's first job got {gpu}. What got {_gpu(strays[0])} is left out "
            f"({trials(strays)}). Choose one kind with a constraint in cluster.sbatch."
        )
    if kept:
        doubts.append(f"Other GPUs than {gpu} ran {trials(kept)}, which does not compare.")
    nodes = tuple(sorted({node for record in strays for node in record.nodes}))
    spoiled = frozenset(record.number for record in (*moved, *strays))
    return Finding(spoiled, nodes, tuple(findings), tuple(doubts))


def impossible(runs: Sequence[TrainedJob]) -> list[str]:
    beyond = [run for run in runs if (run.record.mfu or 0) > _most_mfu(run)]
    if not beyond:
        return []
    return [
        f"An MFU of {max(run.record.mfu or 0 for run in beyond):.0%} is more than the GPUs can do "
        f"({trials(beyond)}). Check the model's sizes, the batch, cluster.gpu and the log's timer."
    ]


def _gpu(record: Record) -> str | None:
    found = record.environment
    if not found.get("gpu"):
        return None
    memory_gb = found.get("gpu_memory_gb")
    return str(found["gpu"]) + (f" ({memory_gb:.0f} GB)" if isinstance(memory_gb, float) else "")


def _most_mfu(run: TrainedJob) -> float:
    """MFU counts against the BF16 peak, which a narrower type may pass."""
    if not (gpu := run.candidate.scenario.gpu):
        return 1.0
    peaks = {"fp8": gpu.fp8_tflops, "nvfp4": gpu.fp4_tflops}
    return (peaks.get(run.candidate.resolved.get("precision")) or gpu.bf16_tflops) / gpu.bf16_tflops
