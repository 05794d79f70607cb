"""Each knob's changes to a recipe. Nothing here needs Bridge, so an export can print them."""

from collections.abc import Iterator
from typing import Any

from ....knobs import names_in
from ...megatron.worker.knobs import (
    DDP_OVERLAPS,
    EXPERT_CAPACITY,
    FP8_RECIPES,
    MODEL_OVERLAPS,
    end_layer_fields,
    place_changes,
    recomputed_modules,
    row_changes,
)
from ...worker.edits import Change, New, Symbol
from ...worker.messages import SetupError
from .job import BridgeJob
from .overlap import overlap
from .paths import DEPENDENT_OPTIONS

# The knobs that take more than setting the place in their row.
_APART = (
    *("etp", "cuda_graphs", "bucket_size", *MODEL_OVERLAPS, *DDP_OVERLAPS),
    *("fp8_recipe", "fp8_params", "bf16_end_layers"),
)
_DISPATCHING = ("moe_dispatcher", "deepep", "nccl_ep")
_BF16 = Symbol("torch.bfloat16")
_PRECISION = "megatron.bridge.training.mixed_precision.MixedPrecisionConfig"
_UNQUANTIZED = {
    "fp8": None,
    "fp4": None,
    "fp8_param_gather": False,
    "fp4_param_gather": False,
    "reuse_grad_buf_for_mxfp8_param_ag": False,
}


def knob_changes(job: BridgeJob) -> Iterator[Change]:
    yield from precision(job)  # first: it may make the object that other knobs are in
    yield from row_changes(job, _APART)
    if job.size("experts"):  # what an unset etp stands for differs between releases
        yield from place_changes(job, "etp")
    if job.changes("offload_layers") and job.knob("offload_layers"):
        yield from leaving(job, "activations_on_gpu")
    for function in (
        *(optimizer, overlap, cuda_graphs, fsdp),
        *(dispatcher, expert_fusion, fixed_expert_buffers, experimental_kernels),
    ):
        yield from function(job)


def leaving(job: BridgeJob, feature: str) -> Iterator[Change]:
    """Reset the recipe's options that depend on a feature which this job does not keep."""
    for path, plain in DEPENDENT_OPTIONS[feature].items():
        if path in job.parts["dependent_options"]:
            yield Change(path, plain)


def precision(job: BridgeJob) -> Iterator[Change]:
    """Edit the recipe's object, where it has one: a new one would lose what else it set."""
    kind = job.knob("precision")
    quantizing = ("precision", "fp8_recipe") if kind == "fp8" else ("precision",)
    is_changed = job.changes(*quantizing) or (kind == "fp8" and job.changes("fp8_params"))
    is_edited = job.states_under("mixed_precision") or job.changes("bf16_gradients")
    if not (is_changed or is_edited or end_layer_fields(job)):
        return
    if kind is None or "precision" not in job.defaults:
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

    if job.parts["has_precision_object"]:
        if job.changes(*quantizing):
            values = _UNQUANTIZED | values
        values = (values if is_changed else {}) | end_layer_fields(job)
        yield from (Change(f"mixed_precision.{name}", value) for name, value in values.items())
    else:
        in_bf16 = {"bf16": True, "params_dtype": _BF16, "pipeline_dtype": _BF16}
        values |= end_layer_fields(job, is_new=True)
        yield Change("mixed_precision", New(_PRECISION, in_bf16 | values))
    if job.changes(*quantizing):
        yield from leaving(job, "precision")


def optimizer(job: BridgeJob) -> Iterator[Change]:
    if job.changes("distributed_optimizer"):  # Bridge switches it on if either asks
        yield Change("ddp.use_distributed_optimizer", job.knob("distributed_optimizer"))
    if job.changes("precision_aware_optimizer"):
        yield from leaving(job, "precision_aware_optimizer")


def _graph_scope(job: BridgeJob) -> str | None:
    """Unless it is given, a layer at a time. The experts' own sizes vary, so they stay out."""
    if not job.knob("cuda_graphs"):
        return None
    if scope := job.knob("cuda_graph_scope"):
        return str(scope)
    if not job.size("experts"):
        return "layer"
    return "attn" if "moe" in recomputed_modules(job) else "attn,moe_router,moe_preprocess"


def cuda_graphs(job: BridgeJob) -> Iterator[Change]:
    on, scope = job.knob("cuda_graphs"), _graph_scope(job)
    if scope == "step":
        why = "a graph of the whole step cannot wait for the loss"
        yield Change("rerun_state_machine.check_for_nan_in_loss", False, why=why)
    if not job.changes("cuda_graphs", "cuda_graph_scope"):
        return
    kind = {None: "none", "step": "full_iteration"}.get(scope, "transformer_engine")
    modules = [] if scope in (None, "step", "layer") else names_in(str(scope))
    if scope == "step":
        yield Change("ddp.check_for_nan_in_grad", False)
    yield Change("model.cuda_graph_impl", kind)
    yield Change("model.cuda_graph_scope", None)
    yield Change("model.cuda_graph_modules", modules)
    yield Change("model.use_te_rng_tracker", on)
    yield Change("rng.te_rng_tracker", on)
    yield from leaving(job, "cuda_graphs")


def fsdp(job: BridgeJob) -> Iterator[Change]:
    if not job.changes("fsdp"):
        return
    on = job.knob("fsdp")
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
    """The flex dispatcher runs on DeepEP or NCCL EP, or else on HybridEP."""
    if not (job.size("experts") and job.changes(*_DISPATCHING)):
        return
    kind = job.knob("moe_dispatcher")
    backend = "deepep" if job.knob("deepep") else "ncclep" if job.knob("nccl_ep") else "hybridep"
    yield Change("model.moe_flex_dispatcher_backend", backend if kind == "flex" else None)
    yield from leaving(job, "dispatcher")


def expert_fusion(job: BridgeJob) -> Iterator[Change]:
    if not job.changes("expert_fusion"):
        return
    if job.knob("expert_fusion") and job.size("gated_mlp"):
        why = "the kernel reads gates and values by turns; Bridge saves them apart"
        yield Change("model.moe_mlp_glu_interleave_size", 32, why=why)
    elif not job.knob("expert_fusion"):
        yield Change("model.moe_mlp_glu_interleave_size", None)
        yield from leaving(job, "dispatcher")  # whose fixed buffers only fused experts read


def fixed_expert_buffers(job: BridgeJob) -> Iterator[Change]:
    """A graph of the whole step needs them. Megatron runs a step that overfills one again."""
    is_new = job.changes("cuda_graphs", "cuda_graph_scope", "expert_fusion", *_DISPATCHING)
    if is_new and _graph_scope(job) == "step" and job.knob("expert_fusion"):
        yield Change("model.moe_expert_rank_capacity_factor", EXPERT_CAPACITY)
        yield Change("model.moe_paged_stash", True)


def experimental_kernels(job: BridgeJob) -> Iterator[Change]:
    if job.changes("experimental_kernels"):
        on, why = (
            job.knob("experimental_kernels"),
            "Megatron calls MLA's fused kernels experimental",
        )
        yield Change("dist.enable_megatron_core_experimental", on, why=why)
        yield Change("model.apply_rope_fusion", on)
