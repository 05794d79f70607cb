"""Each knob's changes to a recipe. Nothing here needs NeMo, so an export can print them."""

from collections.abc import Iterator

from ...megatron.worker.knobs import FP8_RECIPES, model_changes, names_in
from ...worker.edits import Change, New, Symbol
from .job import NemoJob
from .overlap import overlap
from .paths import (
    CALLBACKS,
    DDP,
    DIRECT_PATHS,
    KNOB_PATHS,
    LAYOUT,
    MODEL,
    PRECISION_AWARE,
    STRATEGY,
)
from .precision import precision

GC_CALLBACK = f"{CALLBACKS}.garbage_collection.GarbageCollectionCallback"
_EXPERIMENTAL_CALLBACK = (
    f"{CALLBACKS}.megatron_enable_experimental_callback.MegatronEnableExperimentalCallback"
)
_TRACK_FROZEN_INPUT = ".nemo.worker.frozen_input.TrackFrozenInput"

_ALWAYS_WRITTEN = ("tp", "pp", "cp", "sequence_parallel", "micro_batch_size", "global_batch_size")

_NOTHING = New("lightning.pytorch.Callback")
_KEEPS_PLACES = "does nothing, and keeps the other callbacks' places"


def knob_changes(job: NemoJob) -> Iterator[Change]:
    for knob, value in job.settings.items():
        if value and (knob, value) != ("etp", job.knob("tp")):  # which every release implies
            job.require(knob)
            job.require(f"{knob}={value}")
    for function in (
        direct,
        pipeline,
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
        deepep,
        nvidia_changes,
    ):
        yield from function(job)


def direct(job: NemoJob) -> Iterator[Change]:
    for knob, path in DIRECT_PATHS.items():
        follows_tp = knob == "etp" and job.description["defaults"]["etp"] is None
        if follows_tp and job.knob("etp") == job.knob("tp"):
            continue
        if knob in _ALWAYS_WRITTEN or job.changes(knob):
            yield Change(path, job.knob(knob))


def pipeline(job: NemoJob) -> Iterator[Change]:
    if job.knob("pp") > 1 == job.description["defaults"]["pp"] and job.knob("precision"):
        yield Change(f"{STRATEGY}.pipeline_dtype", Symbol("torch.bfloat16"))  # NeMo 2.1 insists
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
    is_on = job.settings.get("precision_aware_optimizer", was)
    if is_on != was:
        yield Change(PRECISION_AWARE, is_on)
    if was and not is_on:  # Megatron's plain optimizer refuses any other dtype
        for state in ("main_params", "main_grads", "exp_avg", "exp_avg_sq"):
            yield Change(f"optim.config.{state}_dtype", Symbol("torch.float32"))
    if is_on and job.knob("precision") == "fp8" and job.has("optimizer_fp8_recipe"):
        why = "the optimizer decides who keeps FP8's main weights before the plugin tells it"
        recipe = FP8_RECIPES[job.knob("fp8_recipe")]["fp8_recipe"]
        yield Change("optim.config.fp8_recipe", recipe, why=why)


def frozen_input(job: NemoJob) -> Iterator[Change]:
    if job.knob("recompute") == "full" and job.workload["task"] == "lora":
        why = "without it, full recompute gives the adapters no gradients"
        yield Change("trainer.callbacks", New(_TRACK_FROZEN_INPUT), True, why)


def gc_interval(job: NemoJob) -> Iterator[Change]:
    if not job.changes("gc_interval"):
        return
    interval, callback = job.knob("gc_interval"), job.parts["gc_callback"]
    if callback and interval:
        yield Change(f"{callback}.gc_interval_train", interval)
    elif callback:
        yield Change(callback, _NOTHING, why=_KEEPS_PLACES)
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
    if job.has("megatron_fsdp"):  # before it, Megatron had another FSDP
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


def deepep(job: NemoJob) -> Iterator[Change]:
    """The recipe's callback would choose the dispatcher by the GPU, whatever the settings say."""
    is_chosen = job.nvidia_switches or {"deepep", "moe_dispatcher"} & job.settings.keys()
    would_fail = job.cpu or job.knob("ep") * (job.knob("etp") or job.knob("tp")) == 1
    if (callback := job.parts.get("deepep_callback")) and (is_chosen or would_fail):
        yield Change(callback, _NOTHING, why=_KEEPS_PLACES)


def nvidia_changes(job: NemoJob) -> Iterator[Change]:
    """What NVIDIA's benchmark scripts set on every GPU, and no knob stands for."""
    if not job.nvidia_switches or job.cpu:
        return
    pretrains = job.workload["task"] == "pretrain"
    if pretrains and job.knob("precision"):
        why = "gradients are summed in BF16, as in the recipes' performance mode"
        yield Change(f"{job.parts['plugin']}.grad_reduce_in_fp32", False, why=why)
    if job.has("te_cross_entropy"):
        yield Change(f"{MODEL}.cross_entropy_fusion_impl", "te")
    has_mla = job.description["shape"].get("kv_lora_rank")
    if pretrains and has_mla and job.has("experimental_kernels"):
        why = "Megatron calls its fused kernels for MLA and DeepEP experimental"
        yield Change("trainer.callbacks", New(_EXPERIMENTAL_CALLBACK), append=True, why=why)
        yield Change(f"{MODEL}.apply_rope_fusion", True)
