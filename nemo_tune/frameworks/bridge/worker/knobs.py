"""Each knob's changes to a recipe. Nothing here needs Bridge, so an export can print them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...megatron.worker.knobs import model_changes, names_in
from ...worker.edits import Change, New, Symbol
from ...worker.messages import SetupError
from .job import BridgeJob
from .paths import DEPENDENT_OPTIONS, DIRECT_PATHS, OVERLAP_OWNERS

_ALWAYS_WRITTEN = ("tp", "pp", "cp", "sequence_parallel", "micro_batch_size", "global_batch_size")
_BF16 = Symbol("torch.bfloat16")
_PRECISION = "megatron.bridge.training.mixed_precision.MixedPrecisionConfig"
_OVERLAP = "megatron.bridge.training.comm_overlap.CommOverlapConfig"

# The fields of Bridge's own presets. As in NVIDIA's benchmarks, no layer stays in BF16.
FP8_RECIPES: dict[str, dict[str, Any]] = {
    "delayed": {
        "fp8": "hybrid",
        "fp8_recipe": "delayed",
        "fp8_amax_history_len": 1024,
        "fp8_amax_compute_algo": "max",
    },
    "current": {"fp8": "hybrid", "fp8_recipe": "tensorwise"},
    "blockwise": {"fp8": "hybrid", "fp8_recipe": "blockwise"},
    "mxfp8": {"fp8": "e4m3", "fp8_recipe": "mxfp8"},
}
_UNQUANTIZED = {
    "fp8": None,
    "fp4": None,
    "fp8_param_gather": False,
    "fp4_param_gather": False,
    "reuse_grad_buf_for_mxfp8_param_ag": False,
    "first_last_layers_bf16": False,
}


def knob_changes(job: BridgeJob) -> Iterator[Change]:
    for function in (
        direct,
        core,
        pipeline,
        precision,
        optimizer,
        overlap,
        gc_interval,
        cuda_graphs,
        fsdp,
        dispatcher,
        lora_targets,
    ):
        yield from function(job)


def leaving(job: BridgeJob, feature: str) -> Iterator[Change]:
    """Reset the recipe's options that depend on a feature which this job does not keep."""
    for path, plain in DEPENDENT_OPTIONS[feature].items():
        if path in job.parts["dependent_options"]:
            yield Change(path, plain)


def direct(job: BridgeJob) -> Iterator[Change]:
    has_experts = job.size("experts")
    for knob, path in DIRECT_PATHS.items():
        if knob == "etp" and not has_experts:
            continue
        # What an unset etp stands for differs between releases.
        if knob in (*_ALWAYS_WRITTEN, "etp") or job.changes(knob):
            yield Change(path, job.knob(knob))


def core(job: BridgeJob) -> Iterator[Change]:
    changed = {knob: value for knob, value in job.settings.items() if job.changes(knob)}
    yield from model_changes(replace(job, settings=changed))


def pipeline(job: BridgeJob) -> Iterator[Change]:
    vp = job.knob("vp")
    yield Change("model.virtual_pipeline_model_parallel_size", vp if vp > 1 else None)
    if job.changes("pipeline_layout"):
        yield Change("model.pipeline_model_parallel_layout", job.knob("pipeline_layout"))


def precision(job: BridgeJob) -> Iterator[Change]:
    """Edit the recipe's object, where it has one: a new one would lose what else it set."""
    kind = job.knob("precision")
    quantizing = ("precision", "fp8_recipe") if kind == "fp8" else ("precision",)
    is_changed = job.changes(*quantizing) or (kind == "fp8" and job.changes("fp8_params"))
    if not (is_changed or job.states_under("mixed_precision")):
        return
    if kind is None or "precision" not in job.description["defaults"]:
        raise SetupError(
            "the precision can be changed only in a recipe that trains in BF16. Remove the knob "
            "or override, or set the recipe's mixed_precision to bf16_mixed."
        )
    values: dict[str, Any] = {}
    if job.changes(*quantizing) or not job.parts["has_precision_object"]:
        values = FP8_RECIPES[job.knob("fp8_recipe")].copy() if kind == "fp8" else {}
    if kind == "fp8":
        gathers = job.knob("fp8_params")
        values["fp8_param_gather"] = gathers
        values["reuse_grad_buf_for_mxfp8_param_ag"] = gathers and job.knob("fp8_recipe") == "mxfp8"
    elif kind == "nvfp4" and is_changed:
        values = {"fp4": "e2m1", "fp4_param_gather": job.knob("distributed_optimizer")}

    if not job.parts["has_precision_object"]:
        in_bf16 = {"bf16": True, "params_dtype": _BF16, "pipeline_dtype": _BF16}
        yield Change("mixed_precision", New(_PRECISION, in_bf16 | values))
    elif is_changed:
        values = _UNQUANTIZED | values if job.changes(*quantizing) else values
        yield from (Change(f"mixed_precision.{name}", value) for name, value in values.items())
    if job.changes(*quantizing):
        yield from leaving(job, "precision")


def optimizer(job: BridgeJob) -> Iterator[Change]:
    if job.changes("distributed_optimizer"):  # Bridge switches it on if either asks
        for owner in ("optimizer", "ddp"):
            yield Change(f"{owner}.use_distributed_optimizer", job.knob("distributed_optimizer"))
    if job.changes("precision_aware_optimizer"):
        on = job.knob("precision_aware_optimizer")
        yield Change("optimizer.use_precision_aware_optimizer", on)
        yield from leaving(job, "precision_aware_optimizer")


def overlap(job: BridgeJob) -> Iterator[Change]:
    """Every flag is written: a `comm_overlap` object decides by itself those that it leaves out."""
    flags = {knob: job.knob(knob) for knob in OVERLAP_OWNERS}
    # At pp 2 both neighbours are one rank, and batched sends to the chunks get mixed up.
    if job.knob("overlap_p2p_comm") or (job.knob("vp") > 1 and job.knob("pp") == 2):
        flags["batch_p2p_comm"] = False
    if job.knob("defer_embedding_wgrad_compute") and job.changes("defer_embedding_wgrad_compute"):
        flags["wgrad_deferral_limit"] = 22  # micro batches, as in the recipes for 70B models
    if job.knob("tp_comm_overlap"):
        flags["tp_comm_bootstrap_backend"] = "nccl"  # MPI would need a launcher that starts it
    if job.changes("overlap_param_gather"):  # Bridge switches it on if either asks
        yield Change("optimizer.overlap_param_gather", job.knob("overlap_param_gather"))
    if job.parts["has_overlap_object"]:
        # The object sets the data-parallel flags only under the distributed optimizer.
        owned = {} if job.knob("distributed_optimizer") else OVERLAP_OWNERS
        yield from (Change(f"ddp.{k}", flags[k]) for k, owner in owned.items() if owner == "ddp")
        if not job.knob("overlap_param_gather") or job.knob("vp") == 1:
            flags["overlap_param_gather_with_optimizer_step"] = False
        yield from (Change(f"comm_overlap.{name}", value) for name, value in flags.items())
        resized = job.is_reshaped or job.seq_length != job.description["data"]["seq_length"]
        if resized or job.changes("tp", "cp", "micro_batch_size", "precision"):
            why = "the recipe's was tuned for other matrix sizes"
            yield Change("comm_overlap.tp_comm_overlap_cfg", None, why=why)
        return
    for name, value in flags.items():
        if name not in OVERLAP_OWNERS or job.changes(name):
            yield Change(f"{OVERLAP_OWNERS.get(name, 'model')}.{name}", value)
    if job.states_under("comm_overlap"):
        yield Change("comm_overlap", New(_OVERLAP, flags))


def gc_interval(job: BridgeJob) -> Iterator[Change]:
    if job.changes("gc_interval"):
        yield Change("train.manual_gc", bool(job.knob("gc_interval")))
        yield Change("train.manual_gc_interval", job.knob("gc_interval") or 0)


def cuda_graphs(job: BridgeJob) -> Iterator[Change]:
    """Transformer Engine's graphs, a layer at a time. The experts' own sizes vary, so stay out."""
    if not job.changes("cuda_graphs"):
        return
    on = job.knob("cuda_graphs")
    modules = ["attn", "moe_router", "moe_preprocess"] if on and job.size("experts") else []
    if job.knob("recompute") == "selective" and "moe" in names_in(job.knob("recompute_modules")):
        modules = modules[:1]
    yield Change("model.cuda_graph_impl", "transformer_engine" if on else "none")
    yield Change("model.cuda_graph_scope", None)
    yield Change("model.cuda_graph_modules", modules)
    yield Change("model.use_te_rng_tracker", on)
    yield Change("rng.te_rng_tracker", on)
    yield from leaving(job, "cuda_graphs")


def fsdp(job: BridgeJob) -> Iterator[Change]:
    if not job.changes("fsdp"):
        return
    on = job.knob("fsdp")
    yield Change("ddp.use_megatron_fsdp", on)
    yield Change("checkpoint.ckpt_format", "fsdp_dtensor" if on else "torch_dist")
    if on:
        yield Change("ddp.data_parallel_sharding_strategy", "optim_grads_params")
        yield Change("ddp.average_in_collective", False)
        yield Change("model.init_model_with_meta_device", True)
        yield Change("model.gradient_accumulation_fusion", False)
        yield Change("env_vars.CUDA_DEVICE_MAX_CONNECTIONS", 32, why="FSDP refuses a single queue")
    else:
        yield from leaving(job, "fsdp")


def dispatcher(job: BridgeJob) -> Iterator[Change]:
    """The flex dispatcher runs on DeepEP, or else on HybridEP."""
    if not (job.size("experts") and job.changes("moe_dispatcher", "deepep")):
        return
    kind = job.stated("model.moe_token_dispatcher_type") or job.knob("moe_dispatcher")
    backend = "deepep" if job.knob("deepep") else "hybridep"
    yield Change("model.moe_flex_dispatcher_backend", backend if kind == "flex" else None)
    yield from leaving(job, "dispatcher")


def lora_targets(job: BridgeJob) -> Iterator[Change]:
    if job.changes("lora_targets"):
        yield Change("peft.target_modules", names_in(job.knob("lora_targets")))
