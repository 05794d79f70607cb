"""The changes to a recipe that overlap traffic with compute."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import (
    DDP_OVERLAPS,
    EXPERT_OVERLAPS,
    gather_flags,
    overlap_flags,
    place_changes,
    tuned_overlap,
)
from ...worker.edits import Change, New, Symbol
from .job import BridgeJob

_MODULE = "megatron.bridge.training.comm_overlap"


def overlap(job: BridgeJob) -> Iterator[Change]:
    """A `comm_overlap` object overwrites the configs' flags, even those that it leaves out."""
    flags = overlap_flags(job)
    for knob, field in EXPERT_OVERLAPS.items():
        if job.knob(knob) or job.changes(knob):
            flags[field] = job.knob(knob)
    if job.changes("overlap_param_gather"):  # Bridge switches it on if either config asks
        yield Change("optimizer.overlap_param_gather", job.knob("overlap_param_gather"))
    if job.parts["has_overlap_object"]:
        yield from _on_object(job, flags)
        return
    for name, value in flags.items():
        if name not in job.paths.places:
            yield Change(f"model.{name}", value)
        elif job.changes(name):
            yield from place_changes(job, name)
    if job.states_under("comm_overlap"):
        yield Change("comm_overlap", New(f"{_MODULE}.CommOverlapConfig", flags))
    elif flags.get("bucket_size"):  # as such an object would choose
        yield Change("ddp.align_param_gather", job.knob("vp") > 1)


def _on_object(job: BridgeJob, flags: dict[str, Any]) -> Iterator[Change]:
    if not job.knob("distributed_optimizer"):  # only with it does the object set the flags of ddp
        for knob in filter(flags.__contains__, (*DDP_OVERLAPS, "bucket_size")):
            yield from place_changes(job, knob)
    flags |= gather_flags(job)
    resized = job.is_reshaped or job.seq_length != job.description["data"]["seq_length"]
    if resized or job.changes("precision", "tp_comm_overlap"):
        tuned = tuned_overlap(job)  # in place of the recipe's, which is for other matrices
        flags["tp_comm_overlap_cfg"] = tuned and Symbol(f"{_MODULE}.{tuned}")
    yield from (Change(f"comm_overlap.{name}", value) for name, value in flags.items())
