"""Keep results from different hardware apart, and doubt those that the hardware cannot give."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nemo_tune.findings import Kind, finding
from nemo_tune.outcomes import Outcome
from nemo_tune.policy.review.result import Review, numbers
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.ranking import by_settings

# Running out of memory is a result too, and as much the GPU's as a step time is.
_RESULTS = (Outcome.OK, Outcome.STOPPED, Outcome.OOM)


def mixed(study: StoredStudy) -> Review:
    """The study's hardware is the commonest GPU of the first job in its present partition."""
    results = [record for record in study.counted if record.outcome in _RESULTS]
    now = _placement(study, len(study.records))
    here = [record for record in results if _placement(study, record.number) == now]
    before = [record for record in results if _placement(study, record.number) != now]
    gpu = next(filter(None, (_name(record.environment) for record in here)), None)
    return _moved(study, before, now, gpu) + _strays(here, gpu)


def impossible_mfu(
    records: Sequence[Record], candidate_of: Callable[[Record], Candidate]
) -> Review:
    beyond = {r.number: r.mfu for r in records if r.mfu and r.mfu > _most_mfu(candidate_of(r))}
    if not beyond:
        return Review()
    doubt = finding(Kind.IMPOSSIBLE_MFU, trials=list(beyond), mfu=max(beyond.values()))
    return Review(doubts=(doubt,))


def _moved(study: StoredStudy, before: Sequence[Record], now: str, gpu: str | None) -> Review:
    """Results from an earlier partition count once a job in this one has shown equal GPUs."""
    if not before:
        return Review()
    left_out = numbers(record for record in before if not gpu or _gpu(record) != gpu)
    kind = Kind.MOVED if left_out else Kind.MOVED_TO_EQUAL_GPUS
    last = left_out[-1] if left_out else before[-1].number
    moved = finding(kind, before=_placement(study, last), now=now, trials=left_out)
    return Review(spoiled=tuple(left_out), findings=(moved,))


def _strays(records: Sequence[Record], gpu: str | None) -> Review:
    """A candidate that got other GPUs runs again, but is not paid for a third time."""
    groups = by_settings(record for record in records if _gpu(record) not in (None, gpu))
    if not groups:
        return Review()
    strays = [runs[0] for runs in groups]
    kept = [run.number for runs in groups for run in runs[1:]]
    left_out = finding(Kind.OTHER_GPUS, gpu=gpu, other_gpu=_gpu(strays[-1]), trials=numbers(strays))
    return Review(
        spoiled=tuple(numbers(strays)),
        bad_nodes=tuple(
            sorted({node for record in strays for node in _nodes_without(record, gpu)})
        ),
        findings=(left_out,),
        doubts=(finding(Kind.OTHER_GPUS_KEPT, gpu=gpu, trials=kept),) if kept else (),
    )


def _placement(study: StoredStudy, trial: int) -> str:
    so_far = [each["where"] for each in study.state.placements if each["since"] <= trial]
    return so_far[-1] if so_far else ""


def _nodes_without(record: Record, gpu: str | None) -> Sequence[str]:
    if kinds := record.environment.get("mixed"):
        odd = {node for kind in kinds if _name(kind) != gpu for node in kind["nodes"]}
        return [node for node in record.nodes if node in odd]
    return record.nodes


def _gpu(record: Record) -> str | None:
    """Every kind, where the job's nodes differ."""
    kinds = record.environment.get("mixed") or [record.environment]
    return " and ".join(dict.fromkeys(filter(None, map(_name, kinds)))) or None


def _name(kind: Mapping[str, Any]) -> str | None:
    name, memory_gb = kind.get("gpu"), kind.get("gpu_memory_gb")
    if not name:
        return None
    return f"{name} ({memory_gb:.0f} GB)" if isinstance(memory_gb, float) else str(name)


def _most_mfu(candidate: Candidate) -> float:
    """MFU counts against the BF16 peak, which a narrower type may pass."""
    gpu = candidate.scenario.gpu
    if not gpu:
        return 1.0
    peaks = {"fp8": gpu.fp8_tflops, "nvfp4": gpu.fp4_tflops}
    peak = peaks.get(candidate.resolved.get("precision")) or gpu.bf16_tflops
    return peak / gpu.bf16_tflops
