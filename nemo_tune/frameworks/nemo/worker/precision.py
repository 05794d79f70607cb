"""The precision knobs' changes to a recipe."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import FP8_RECIPES
from ...worker.edits import Change
from ...worker.messages import SetupError
from .job import NemoJob

# NeMo's current scaling keeps the two end layers in BF16. NVIDIA's benchmarks do not, and
# TP overlap has no buffers for such layers.
_BF16_ENDS = {
    "first_last_layers_bf16": True,
    "num_layers_at_start_in_bf16": 1,
    "num_layers_at_end_in_bf16": 1,
}


def precision(job: NemoJob) -> Iterator[Change]:
    """Edit the recipe's plugin: a new one would lose what else the recipe set on it."""
    is_fp8, was = job.knob("precision") == "fp8", job.description["defaults"].get("precision")
    is_current = is_fp8 and job.knob("fp8_recipe") == "current"
    if is_current and was == "fp8" and job.knob("tp_comm_overlap") and job.expert_defaults:
        yield Change(f"{job.parts['plugin']}.first_last_layers_bf16", False)  # the recipe's own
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
        values = {"fp8": None} if was == "fp8" else {}
        if was == "fp8" and job.has("fp8_recipe=current"):
            values["first_last_layers_bf16"] = False
        values |= _fp8_fields(job, recipe) if is_fp8 else {}
        if "nvfp4" in (was, job.knob("precision")):
            values["fp4"] = None if was == "nvfp4" else "e2m1"
    values["fp8_param_gather" if job.has("fp8_param_gather") else "fp8_params"] = gather
    if gather and recipe == "mxfp8":
        job.require("mxfp8_params")
    if "mxfp8" in (recipe, job.description["defaults"]["fp8_recipe"]) and job.has("mxfp8_params"):
        values["reuse_grad_buf_for_mxfp8_param_ag"] = gather and recipe == "mxfp8"
    for name, value in values.items():
        yield Change(f"{job.parts['plugin']}.{name}", value)


def _fp8_fields(job: NemoJob, recipe: str) -> dict[str, Any]:
    fields = dict(FP8_RECIPES[recipe])
    if not job.has("fp8_recipe=current"):  # there is only delayed scaling, and no field to name it
        del fields["fp8_recipe"]
    return fields | (_BF16_ENDS if recipe == "current" and not job.expert_defaults else {})
