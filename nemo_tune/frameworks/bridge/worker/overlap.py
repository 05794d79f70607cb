"""The changes to a recipe that overlap traffic with compute."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import DEFERRED_MICRO_BATCHES, tuned_overlap
from ...worker.edits import Change, New, Symbol
from .job import BridgeJob
from .paths import OVERLAP_OWNERS

_MODULE = "megatron.bridge.training.comm_overlap"


def overlap(job: BridgeJob) -> Iterator[Change]:
    """A `comm_overlap` object overwrites the configs' flags, even those that it leaves out."""
    flags = _flags(job)
    if job.changes("overlap_param_gather"):  # Bridge switches it on if either config asks
        yield Change("optimizer.overlap_param_gather", job.knob("overlap_param_gather"))
    if job.parts["has_overlap_object"]:
        yield from _on_object(job, flags)
        return
    for name, value in flags.items():
        if name not in OVERLAP_OWNERS or job.changes(name):
            yield Change(f"{OVERLAP_OWNERS.get(name, 'model')}.{name}", value)
    if job.states_under("comm_overlap"):
        yield Change("comm_overlap", New(f"{_MODULE}.CommOverlapConfig", flags))
    elif job.nvidia_switches and not job.cpu:  # what such an object would choose
        yield Change("ddp.bucket_size", 2**27)
        yield Change("ddp.align_param_gather", job.knob("vp") > 1)


def _flags(job: BridgeJob) -> dict[str, Any]:
    flags = {knob: job.knob(knob) for knob in OVERLAP_OWNERS}
    # At pp 2 both neighbours are one rank, and Core 0.19 mixes up batched sends to its chunks.
    if job.knob("overlap_p2p_comm") or (job.knob("vp") > 1 and job.knob("pp") == 2):
        flags["batch_p2p_comm"] = False
    if job.knob("defer_embedding_wgrad_compute") and job.changes("defer_embedding_wgrad_compute"):
        flags["wgrad_deferral_limit"] = DEFERRED_MICRO_BATCHES
    if job.knob("tp_comm_overlap"):
        flags["tp_comm_bootstrap_backend"] = "nccl"  # MPI would need a launcher that starts it
    return flags


def _on_object(job: BridgeJob, flags: dict[str, Any]) -> Iterator[Change]:
    if not job.knob("distributed_optimizer"):  # only with it does the object set the flags of ddp
        for knob in ("overlap_grad_reduce", "overlap_param_gather"):
            yield Change(f"ddp.{knob}", flags[knob])
    if not job.knob("overlap_param_gather") or job.knob("vp") == 1:
        flags["overlap_param_gather_with_optimizer_step"] = False
    resized = job.is_reshaped or job.seq_length != job.description["data"]["seq_length"]
    if resized or job.changes("precision", "tp_comm_overlap"):
        tuned = tuned_overlap(job)  # in place of the recipe's, which is for other matrices
        flags["tp_comm_overlap_cfg"] = tuned and Symbol(f"{_MODULE}.{tuned}")
    yield from (Change(f"comm_overlap.{name}", value) for name, value in flags.items())
