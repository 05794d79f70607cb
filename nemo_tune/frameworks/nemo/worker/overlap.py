"""The changes to a recipe that overlap traffic with compute."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import DEFERRED_MICRO_BATCHES, tuned_overlap
from ...worker.edits import Change, New, Symbol
from .job import NemoJob
from .paths import CALLBACKS, DDP, MODEL

OVERLAP_CALLBACK = f"{CALLBACKS}.megatron_comm_overlap.MegatronCommOverlapCallback"
_TUNED = "nemo.collections.llm.recipes.tp_overlap_configs.userbuffers"


def overlap(job: NemoJob) -> Iterator[Change]:
    """Set the flags on the configs, and on the overlap callback, which would overwrite them."""
    model: dict[str, Any] = {}
    if job.changes("overlap_p2p_comm"):
        model["overlap_p2p_comm"] = job.knob("overlap_p2p_comm")
    if job.knob("overlap_p2p_comm"):
        model["batch_p2p_comm"] = False
    ddp = {knob: job.knob(knob) for knob in ("overlap_grad_reduce", "overlap_param_gather")}
    yield from (Change(f"{MODEL}.{name}", value) for name, value in model.items())
    yield from (Change(f"{DDP}.{knob}", ddp[knob]) for knob in ddp if job.changes(knob))

    knobs = ("tp_comm_overlap", "overlap_p2p_comm", "defer_embedding_wgrad_compute")
    flags = {knob: job.knob(knob) for knob in knobs} | model | ddp
    defers = job.knob("defer_embedding_wgrad_compute")
    if defers and job.changes("defer_embedding_wgrad_compute"):
        flags["wgrad_deferral_limit"] = DEFERRED_MICRO_BATCHES
    if not job.knob("overlap_param_gather") or job.knob("vp") == 1:
        flags["overlap_param_gather_with_optimizer_step"] = False
    if job.knob("tp_comm_overlap"):
        flags["tp_comm_bootstrap_backend"] = "nccl"  # MPI would need a launcher that starts it
    flags |= _tuned_config(job)
    if callback := job.parts["overlap_callback"]:
        yield from (Change(f"{callback}.{name}", value) for name, value in flags.items())
    elif job.knob("tp_comm_overlap") or defers or (job.nvidia_switches and not job.cpu):
        # Only the callback sets up TP's buffers and NVIDIA's gradient buckets. The model's config
        # refuses to defer, because it learns of the pipeline only after it is made.
        yield Change("trainer.callbacks", New(OVERLAP_CALLBACK, flags), append=True)
    else:
        switched_off = ("tp_comm_overlap", "defer_embedding_wgrad_compute")
        yield from (Change(f"{MODEL}.{knob}", False) for knob in switched_off if job.changes(knob))


def _tuned_config(job: NemoJob) -> dict[str, Any]:
    """The callback's argument, unless the recipe's own may stand."""
    if name := tuned_overlap(job):
        return {"tp_comm_overlap_cfg": Symbol(f"{_TUNED}.{name}")}
    resized = job.seq_length != job.description["data"]["seq_length"] or any(
        job.workload["model"][size] for size in ("hidden", "ffn_hidden", "heads", "kv_heads")
    )
    layout = () if job.expert_defaults else ("tp", "cp", "micro_batch_size")
    is_stale = job.parts["overlap_callback"] and (resized or job.changes("precision", *layout))
    return {"tp_comm_overlap_cfg": None} if is_stale else {}
