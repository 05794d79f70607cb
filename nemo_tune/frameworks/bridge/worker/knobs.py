"""Each knob's changes to a recipe. Nothing here needs Bridge, so an export can print them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...megatron.worker.knobs import FP8_RECIPES, model_changes, names_in
from ...worker.edits import Change, New, Symbol
from ...worker.messages import SetupError
from .job import BridgeJob
from .overlap import overlap
from .paths import DEPENDENT_OPTIONS, DIRECT_PATHS

_ALWAYS_WRITTEN = ("tp", "pp", "cp", "sequence_parallel", "micro_batch_size", "global_batch_size")
_BF16 = Symbol("torch.bfloat16")
_PRECISION = "megatron.bridge.training.mixed_precision.MixedPrecisionConfig"

# As in NVIDIA's benchmarks, a new precision leaves no layer in BF16.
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
        nvidia_changes,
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
    if changed.get("offload_layers"):
        yield from leaving(job, "activations_on_gpu")
    if "shared_experts" in _recomputed(job):
        yield Change("model.moe_shared_expert_overlap", False)


def _recomputed(job: BridgeJob) -> list[str]:
    return names_in(job.knob("recompute_modules")) if job.knob("recompute") == "selective" else []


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
    if not (is_changed or job.states_under("mixed_precision") or _sums_in_bf16(job)):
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


def gc_interval(job: BridgeJob) -> Iterator[Change]:
    if job.changes("gc_interval"):
        yield Change("train.manual_gc", bool(job.knob("gc_interval")))
        yield Change("train.manual_gc_interval", job.knob("gc_interval") or 0)


def cuda_graphs(job: BridgeJob) -> Iterator[Change]:
    """Transformer Engine's graphs, a layer at a time. The experts' own sizes vary, so stay out."""
    on, recomputes_router = job.knob("cuda_graphs"), "moe" in _recomputed(job)
    if not (job.changes("cuda_graphs") or (on and recomputes_router)):
        if job.parts["graphs_whole_steps"]:
            why = "a graph of the whole step cannot wait for the loss"
            yield Change("rerun_state_machine.check_for_nan_in_loss", False, why=why)
        return
    modules = ["attn", "moe_router", "moe_preprocess"] if on and job.size("experts") else []
    if recomputes_router:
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
    yield Change("model.gradient_accumulation_fusion", not on)
    if on:
        yield Change("ddp.data_parallel_sharding_strategy", "optim_grads_params")
        yield Change("ddp.average_in_collective", False)
        yield Change("model.init_model_with_meta_device", True)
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


def nvidia_changes(job: BridgeJob) -> Iterator[Change]:
    """What NVIDIA's benchmark recipes set on every GPU, and no knob stands for."""
    if not job.nvidia_switches or job.cpu:
        return
    if _sums_in_bf16(job):
        yield Change("mixed_precision.grad_reduce_in_fp32", False)
    yield Change("model.cross_entropy_fusion_impl", "te")
    if job.description["shape"]["kv_lora_rank"]:
        why = "Megatron calls its fused kernels for MLA experimental"
        yield Change("dist.enable_megatron_core_experimental", True, why=why)
        yield Change("model.apply_rope_fusion", True)


def _sums_in_bf16(job: BridgeJob) -> bool:
    is_tuned = job.nvidia_switches and not job.cpu and job.workload["task"] == "pretrain"
    return bool(is_tuned and job.knob("precision"))


def lora_targets(job: BridgeJob) -> Iterator[Change]:
    if job.changes("lora_targets"):
        yield Change("peft.target_modules", names_in(job.knob("lora_targets")))
