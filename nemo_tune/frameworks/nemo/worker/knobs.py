"""A job's changes to a recipe. Nothing here needs NeMo, so an export can print them."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import FP8_RECIPES, end_layer_fields, row_changes
from ...worker.edits import Change, New, Symbol
from ...worker.messages import SetupError
from .callbacks import callback_changes
from .job import NemoJob
from .overlap import NEED_CALLBACK, overlap
from .paths import DDP, MODEL, STRATEGY
from .workload import workload_changes

_DDP_CONFIG = New(
    "megatron.core.distributed.DistributedDataParallelConfig", {"check_for_nan_in_grad": True}
)
# The knobs that take more than setting the place in their row.
_APART = (
    *("nodes", "cuda_graphs", *NEED_CALLBACK),
    *("precision", "fp8_recipe", "fp8_params", "bf16_end_layers"),
)


def tuning_changes(job: NemoJob) -> list[Change]:
    """In order: the workload, the table's knobs, the overrides, then the dotted knobs."""
    changes = job.restated([*workload_changes(job), *knob_changes(job), *job.stated_changes()])
    if not job.parts["has_ddp_config"] and any(c.path.startswith(f"{DDP}.") for c in changes):
        changes.insert(0, Change(DDP, _DDP_CONFIG, why="what NeMo's default stands for"))
    return changes


def knob_changes(job: NemoJob) -> Iterator[Change]:
    # An unset etp follows tp in every release.
    implied = ["etp"] if job.defaults["etp"] is None and job.knob("etp") == job.knob("tp") else []
    for knob, value in job.settings.items():
        if value and job.changes(knob) and knob not in implied:
            job.require(knob)
            job.require(f"{knob}={value}")
    yield from row_changes(job, [*_APART, *implied])
    if job.knob("pp") > 1 and job.defaults["pp"] == 1 and job.knob("precision"):
        yield Change(f"{STRATEGY}.pipeline_dtype", Symbol("torch.bfloat16"))  # NeMo 2.1 insists
    # The recipe's plugin is edited: a new one would lose what else the recipe set on it.
    for name, value in (precision_fields(job) | end_layer_fields(job)).items():
        yield Change(f"{job.parts['plugin']}.{name}", value)
    for function in (precision_aware_optimizer, overlap, cuda_graphs, fsdp, callback_changes):
        yield from function(job)


def precision_fields(job: NemoJob) -> dict[str, Any]:
    is_fp8, was = job.knob("precision") == "fp8", job.defaults.get("precision")
    if not (job.changes("precision") or (is_fp8 and job.changes("fp8_recipe", "fp8_params"))):
        return {}
    if was is None:
        raise SetupError(
            "the precision knob needs a recipe that trains in BF16. Remove the knob, or give "
            "the recipe NeMo's bf16_mixed() plugin."
        )
    recipe, fields = job.knob("fp8_recipe"), dict[str, Any]()
    if job.changes("precision", "fp8_recipe"):
        if is_fp8:
            fields |= FP8_RECIPES[recipe]
        elif was == "fp8":
            fields["fp8"] = None
        if "nvfp4" in (was, job.knob("precision")):
            fields["fp4"] = None if was == "nvfp4" else "e2m1"
    if not job.has("fp8_recipe=current"):  # there is only delayed scaling, and no field to name it
        fields.pop("fp8_recipe", None)
    gathers = is_fp8 and job.knob("fp8_params")
    fields["fp8_param_gather" if job.has("fp8_param_gather") else "fp8_params"] = gathers
    if gathers and recipe == "mxfp8":
        job.require("mxfp8_params")
    if "mxfp8" in (recipe, job.defaults["fp8_recipe"]) and job.has("mxfp8_params"):
        fields["reuse_grad_buf_for_mxfp8_param_ag"] = gathers and recipe == "mxfp8"
    return fields


def precision_aware_optimizer(job: NemoJob) -> Iterator[Change]:
    is_on = job.knob("precision_aware_optimizer")
    if job.changes("precision_aware_optimizer") and not is_on:
        for state in ("main_params", "main_grads", "exp_avg", "exp_avg_sq"):
            # Megatron's plain optimizer refuses any other dtype.
            yield Change(f"optim.config.{state}_dtype", Symbol("torch.float32"))
    if is_on and job.knob("precision") == "fp8" and job.has("optimizer_fp8_recipe"):
        why = "the optimizer decides who keeps FP8's main weights before the plugin tells it"
        recipe = FP8_RECIPES[job.knob("fp8_recipe")]["fp8_recipe"]
        yield Change("optim.config.fp8_recipe", recipe, why=why)


def cuda_graphs(job: NemoJob) -> Iterator[Change]:
    if not job.changes("cuda_graphs"):
        return
    on = job.knob("cuda_graphs")
    if job.parts["has_cuda_graph_impl"]:
        # The older flag fails Megatron's check when NeMo runs that check a second time.
        yield Change(f"{MODEL}.cuda_graph_impl", "local" if on else "none")
    if not (on and job.parts["has_cuda_graph_impl"]):
        yield Change(f"{MODEL}.enable_cuda_graph", on)
    if on:
        yield Change(f"{STRATEGY}.use_te_rng_tracker", True)


def fsdp(job: NemoJob) -> Iterator[Change]:
    if not job.changes("fsdp"):
        return
    on = job.knob("fsdp")
    yield Change(f"{MODEL}.init_model_with_meta_device", on)
    if job.has("megatron_fsdp"):  # before it, Megatron had another FSDP
        yield Change(f"{STRATEGY}.save_ckpt_format", "fsdp_dtensor" if on else "torch_dist")
        yield Change(f"{DDP}.use_megatron_fsdp", on)  # NeMo needs it, and does not set it
    if on:
        yield Change(f"{STRATEGY}.ckpt_async_save", False)
        yield Change(f"{DDP}.data_parallel_sharding_strategy", "optim_grads_params")
        yield Change(f"{DDP}.average_in_collective", False)
        yield Change(f"{MODEL}.gradient_accumulation_fusion", False)
