"""Keep results from different hardware apart, and doubt those that the hardware cannot give."""

from collections.abc import Sequence

from nemo_tune.review.runs import Run, Verdict, by_candidate, trials
from nemo_tune.storage.study import Placement


def mixed(runs: Sequence[Run], placements: Sequence[Placement]) -> Verdict:
    """The study's hardware is that of the first job in its present partition."""

    def where(run: Run) -> str:
        return next((p["where"] for p in reversed(placements) if p["since"] <= run.number), "")

    now = placements[-1]["where"] if placements else ""
    here, before = [r for r in runs if where(r) == now], [r for r in runs if where(r) != now]
    gpu = next(filter(None, map(_gpu, here)), None)
    moved = [run for run in before if not gpu or _gpu(run) != gpu]
    odd = by_candidate(run for run in here if _gpu(run) not in (None, gpu))
    # A candidate that got the other GPUs twice is not paid for a third time.
    strays, kept = [group[0] for group in odd], [run for group in odd for run in group[1:]]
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
    nodes = tuple(sorted({node for run in strays for node in run.nodes}))
    spoiled = frozenset(run.number for run in (*moved, *strays))
    return Verdict(spoiled, nodes, tuple(findings), tuple(doubts))


def impossible(runs: Sequence[Run]) -> list[str]:
    beyond = [run for run in runs if (run.record.mfu or 0) > _most_mfu(run)]
    if not beyond:
        return []
    return [
        f"An MFU of {max(run.record.mfu or 0 for run in beyond):.0%} is more than the GPUs can do "
        f"({trials(beyond)}). Check the model's sizes, the batch, cluster.gpu and the log's timer."
    ]


def _gpu(run: Run) -> str | None:
    found = run.record.environment
    if not found.get("gpu"):
        return None
    memory_gb = found.get("gpu_memory_gb")
    return str(found["gpu"]) + (f" ({memory_gb:.0f} GB)" if isinstance(memory_gb, float) else "")


def _most_mfu(run: Run) -> float:
    """MFU counts against the BF16 peak, which a narrower type may pass."""
    if not (gpu := run.candidate.scenario.gpu):
        return 1.0
    peaks = {"fp8": gpu.fp8_tflops, "nvfp4": gpu.fp4_tflops}
    return (peaks.get(run.candidate.resolved.get("precision")) or gpu.bf16_tflops) / gpu.bf16_tflops
