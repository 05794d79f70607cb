"""Each knob's changes to a recipe. Nothing here needs NeMo, so an export can print them."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import model_changes, names_in
from ...worker.edits import Change, New
from ...worker.messages import SetupError
from .job import NemoJob
from .paths import DDP, DIRECT_PATHS, KNOB_PATHS, LAYOUT, MODEL, PRECISION_AWARE, STRATEGY

_CALLBACKS = "nemo.lightning.pytorch.callbacks"
OVERLAP_CALLBACK = f"{_CALLBACKS}.megatron_comm_overlap.MegatronCommOverlapCallback"
GC_CALLBACK = f"{_CALLBACKS}.garbage_collection.GarbageCollectionCallback"
_TRACK_FROZEN_INPUT = ".nemo.worker.frozen_input.TrackFrozenInput"

_ALWAYS_WRITTEN = ("tp", "pp", "cp", "sequence_parallel", "micro_batch_size", "global_batch_size")

# What NeMo's own bf16_with_*_mixed functions set on the precision plugin.
FP8_RECIPES: dict[str, dict[str, Any]] = {
    "delayed": {
        "fp8": "hybrid",
        "fp8_recipe": "delayed",
        "fp8_amax_history_len": 1024,
        "fp8_amax_compute_algo": "max",
    },
    "current": {
        "fp8": "hybrid",
        "fp8_recipe": "tensorwise",
        "first_last_layers_bf16": True,
        "num_layers_at_start_in_bf16": 1,
        "num_layers_at_end_in_bf16": 1,
    },
    "blockwise": {"fp8": "hybrid", "fp8_recipe": "blockwise"},
    "mxfp8": {"fp8": "e4m3", "fp8_recipe": "mxfp8"},
}


def knob_changes(job: NemoJob) -> Iterator[Change]:
    for function in (
        direct,
        virtual_pipeline,
        pipeline_layout,
        model_changes,
        frozen_input,
        precision_aware_optimizer,
        precision,
        overlap,
        gc_interval,
        cuda_graphs,
        fsdp,
        lora_targets,
    ):
        yield from function(job)


def direct(job: NemoJob) -> Iterator[Change]:
    for knob, path in DIRECT_PATHS.items():
        follows_tp = knob == "etp" and job.description["defaults"]["etp"] is None
        if follows_tp and job.knob("etp") == job.knob("tp"):
            continue
        if knob in _ALWAYS_WRITTEN or job.changes(knob):
            yield Change(path, job.knob(knob))


def virtual_pipeline(job: NemoJob) -> Iterator[Change]:
    yield Change(KNOB_PATHS["vp"], job.knob("vp") if job.knob("vp") > 1 else None)
    if job.knob("vp") > 1 and job.knob("pp") == 2:
        why = "both neighbours are one rank at pp 2, and batched sends then get mixed up"
        yield Change(f"{MODEL}.batch_p2p_comm", False, why=why)


def pipeline_layout(job: NemoJob) -> Iterator[Change]:
    layout = job.settings.get("pipeline_layout")
    if layout or ("pipeline_layout" in job.settings and LAYOUT in job.description["options"]):
        yield Change(LAYOUT, layout)


def precision_aware_optimizer(job: NemoJob) -> Iterator[Change]:
    was = PRECISION_AWARE in job.description["options"]
    if job.settings.get("precision_aware_optimizer", was) != was:
        yield Change(PRECISION_AWARE, not was)


def frozen_input(job: NemoJob) -> Iterator[Change]:
    if job.knob("recompute") == "full" and job.workload["task"] == "lora":
        why = "without it, full recompute gives the adapters no gradients"
        yield Change("trainer.callbacks", New(_TRACK_FROZEN_INPUT), True, why)


def precision(job: NemoJob) -> Iterator[Change]:
    """Edit the recipe's plugin: a new one would lose what else the recipe set on it."""
    is_fp8, was = job.knob("precision") == "fp8", job.description["defaults"].get("precision")
    if not job.changes("precision", *(("fp8_recipe", "fp8_params") if is_fp8 else ())):
        return
    if was is None:
        raise SetupError(
            "the precision knob needs a recipe that trains in BF16. Remove the knob, or give "
            "the recipe NeMo's bf16_mixed() plugin."
        )
    recipe = job.knob("fp8_recipe")
    gather = is_fp8 and job.knob("fp8_params")
    values: dict[str, Any] = {}
    if job.changes("precision", "fp8_recipe"):
        values = {"fp8": None, "first_last_layers_bf16": False} if was == "fp8" else {}
        values |= FP8_RECIPES[recipe] if is_fp8 else {}
    values["fp8_param_gather"] = gather
    if "mxfp8" in (recipe, job.description["defaults"]["fp8_recipe"]):
        values["reuse_grad_buf_for_mxfp8_param_ag"] = gather and recipe == "mxfp8"
    for name, value in values.items():
        yield Change(f"{job.parts['plugin']}.{name}", value)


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
        flags["wgrad_deferral_limit"] = 22  # micro batches, as in NeMo's recipes for 70B models
    if not job.knob("overlap_param_gather") or job.knob("vp") == 1:
        flags["overlap_param_gather_with_optimizer_step"] = False
    if job.knob("tp_comm_overlap"):
        flags["tp_comm_bootstrap_backend"] = "nccl"  # MPI would need a launcher that starts it
    if callback := job.parts["overlap_callback"]:
        resized = job.seq_length != job.description["data"]["seq_length"] or any(
            job.workload["model"][size] for size in ("hidden", "ffn_hidden", "heads", "kv_heads")
        )
        if resized or job.changes("tp", "cp", "micro_batch_size", "precision"):
            why = "the recipe's was tuned for other matrix sizes"
            yield Change(f"{callback}.tp_comm_overlap_cfg", None, why=why)
        yield from (Change(f"{callback}.{name}", value) for name, value in flags.items())
    elif job.knob("tp_comm_overlap") or defers:
        # Only the callback sets up TP's buffers. The model's config refuses to defer, because
        # it learns of the pipeline only after it is made.
        yield Change("trainer.callbacks", New(OVERLAP_CALLBACK, flags), append=True)
    else:
        switched_off = ("tp_comm_overlap", "defer_embedding_wgrad_compute")
        yield from (Change(f"{MODEL}.{knob}", False) for knob in switched_off if job.changes(knob))


def gc_interval(job: NemoJob) -> Iterator[Change]:
    if not job.changes("gc_interval"):
        return
    interval, callback = job.knob("gc_interval"), job.parts["gc_callback"]
    if callback and interval:
        yield Change(f"{callback}.gc_interval_train", interval)
    elif callback:
        why = "does nothing, and keeps the other callbacks' places"
        yield Change(callback, New("lightning.pytorch.Callback"), why=why)
    else:
        intervals = {"gc_interval_train": interval, "gc_interval_val": interval}
        yield Change("trainer.callbacks", New(GC_CALLBACK, intervals), append=True)


def cuda_graphs(job: NemoJob) -> Iterator[Change]:
    if not job.changes("cuda_graphs"):
        return
    on = job.knob("cuda_graphs")
    if job.parts["has_cuda_graph_impl"]:
        # The older flag fails Megatron's check when NeMo runs that check a second time.
        yield Change(f"{MODEL}.cuda_graph_impl", "local" if on else "none")
    if not (on and job.parts["has_cuda_graph_impl"]):
        yield Change(KNOB_PATHS["cuda_graphs"], on)
    if on:
        yield Change(f"{STRATEGY}.use_te_rng_tracker", True)


def fsdp(job: NemoJob) -> Iterator[Change]:
    if not job.changes("fsdp"):
        return
    on = job.knob("fsdp")
    yield Change(KNOB_PATHS["fsdp"], "megatron" if on else None)
    yield Change(f"{MODEL}.init_model_with_meta_device", on)
    if job.parts["has_cuda_graph_impl"]:  # this format came with the same Megatron
        yield Change(f"{STRATEGY}.save_ckpt_format", "fsdp_dtensor" if on else "torch_dist")
        yield Change(f"{DDP}.use_megatron_fsdp", on)  # NeMo needs it, and does not set it
    if on:
        yield Change(f"{STRATEGY}.ckpt_async_save", False)
        yield Change(f"{DDP}.data_parallel_sharding_strategy", "optim_grads_params")
        yield Change(f"{DDP}.average_in_collective", False)
        yield Change(f"{MODEL}.gradient_accumulation_fusion", False)


def lora_targets(job: NemoJob) -> Iterator[Change]:
    if job.changes("lora_targets"):
        yield Change(KNOB_PATHS["lora_targets"], names_in(job.knob("lora_targets")))
