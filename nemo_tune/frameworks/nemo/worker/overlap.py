"""The changes to a recipe that overlap traffic with compute."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import gather_flags, overlap_flags, tuned_overlap
from ...worker.edits import Change, Symbol
from .callbacks import CLASSES, added
from .job import NemoJob
from .paths import MODEL

# Only the callback sets up TP's buffers. The model's config refuses to defer, because it learns
# of the pipeline only after it is made.
NEED_CALLBACK = ("tp_comm_overlap", "defer_embedding_wgrad_compute")
_TUNED = "nemo.collections.llm.recipes.tp_overlap_configs.userbuffers"


def overlap(job: NemoJob) -> Iterator[Change]:
    """The overlap callback would overwrite the configs' flags, so it gets them too."""
    flags = overlap_flags(job) | gather_flags(job) | _tuned_config(job)
    if "batch_p2p_comm" in flags:
        yield Change(f"{MODEL}.batch_p2p_comm", False)
    own = job.parts["overlap_callback"]
    aligns_buckets = flags.get("bucket_size") and not job.cpu
    if own:
        yield from (Change(f"{own}.{name}", value) for name, value in flags.items())
    elif aligns_buckets or any(map(job.knob, NEED_CALLBACK)):
        yield added(CLASSES["overlap_callback"], **flags)
    else:
        yield from (Change(f"{MODEL}.{k}", False) for k in NEED_CALLBACK if job.changes(k))


def _tuned_config(job: NemoJob) -> dict[str, Any]:
    """The callback's argument, unless the recipe's own may stand."""
    if name := tuned_overlap(job):
        return {"tp_comm_overlap_cfg": Symbol(f"{_TUNED}.{name}")}
    resized = job.seq_length != job.description["data"]["seq_length"] or any(
        job.workload["model"][size] for size in ("hidden", "ffn_hidden", "heads", "kv_heads")
    )
    is_stale = job.parts["overlap_callback"] and (resized or job.changes("precision"))
    return {"tp_comm_overlap_cfg": None} if is_stale else {}
