"""The changes that the knobs make alike in NeMo and in Bridge. Nothing here needs Megatron."""

from collections.abc import Collection, Iterator
from typing import Any

from ....knobs import has_bf16_ends, names_in
from ...worker.edits import Change
from ...worker.job import Action
from ...worker.recipe_job import RecipeJob
from .shape import size_of

_ALWAYS_WRITTEN = (
    *("tp", "pp", "cp", "vp", "sequence_parallel"),
    *("micro_batch_size", "global_batch_size"),
)
# NeMo's overlap callback and Bridge's `comm_overlap` object have these too, and overwrite them.
MODEL_OVERLAPS = ("tp_comm_overlap", "overlap_p2p_comm", "defer_embedding_wgrad_compute")
DDP_OVERLAPS = ("overlap_grad_reduce", "overlap_param_gather")
# Only Bridge's object has these, under Megatron's names.
EXPERT_OVERLAPS = {
    "expert_overlap": "overlap_moe_expert_parallel_comm",
    "delay_wgrad": "delay_wgrad_compute",
}
BUCKET_SIZE = 2**27  # parameters, as those two choose it
# NVIDIA tuned TP's overlap for these hidden sizes, and its scripts keep it for every layout.
# Each has the end of its config's name for Hopper, then for Blackwell.
_TUNED_FOR = {
    8192: ("h100_h8192_tp4_mbs1_seqlen8192", "b200_h8192_tp2_mbs1_seqlen8192"),
    12288: ("h100_h12288_tp4_mbs1_seqlen2048", "b200_h12288_tp4_mbs1_seqlen2048"),
    16384: ("h100_h16384_tp8_cp2_mbs1_seqlen8192", "b200_h16384_tp4_cp2_mbs1_seqlen8192"),
}
# What the bf16_with_*_mixed functions of NeMo and Megatron-Bridge set.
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
EXPERT_CAPACITY = 1.5  # a GPU's buffer for routed tokens, over the mean, in NVIDIA's whole steps
DEFERRED_MICRO_BATCHES = 22  # whose logits' gradients wait, as in NVIDIA's recipes for 70B models


def place_changes(job: RecipeJob, knob: str) -> Iterator[Change]:
    """Set a knob in the place that its row names."""
    for path, value in job.paths.places[knob].fields(job.knob(knob)).items():
        yield Change(job.located(path), value)


def row_changes(job: RecipeJob, apart: Collection[str]) -> Iterator[Change]:
    """All the knobs that have a place, but those that the framework's worker writes `apart`."""
    for knob in job.paths.places:
        is_due = knob in _ALWAYS_WRITTEN or job.changes(knob)
        if is_due and knob not in (*apart, "recompute_layers"):
            yield from place_changes(job, knob)
    for field, value in _dependent_fields(job).items():
        yield Change(f"{job.paths.model}.{field}", value)


def _dependent_fields(job: RecipeJob) -> dict[str, Any]:
    """The fields of the model's config that follow from other knobs."""
    fields: dict[str, Any] = {}
    if job.changes("recompute", "recompute_layers"):
        fields = {"recompute_method": None, "recompute_num_layers": None}
        if job.knob("recompute") == "full":
            count = job.knob("recompute_layers")
            fields["recompute_method"] = "block" if count else "uniform"
            fields["recompute_num_layers"] = count or 1
    if job.changes("offload_layers") and job.knob("offload_layers"):
        fields["cpu_offloading_weights"] = False
    # Only alltoall can overlap the shared experts, and only if nothing else schedules them.
    leaves_alltoall = job.changes("moe_dispatcher") and job.knob("moe_dispatcher") != "alltoall"
    overlaps = f"{job.paths.model}.moe_shared_expert_overlap" in job.description["options"]
    has_rival = job.knob("expert_overlap") or "shared_experts" in recomputed_modules(job)
    if overlaps and (leaves_alltoall or has_rival):
        fields["moe_shared_expert_overlap"] = False
    return fields


def recomputed_modules(job: RecipeJob) -> list[str]:
    is_selective = job.knob("recompute") == "selective"
    return names_in(job.knob("recompute_modules") or "") if is_selective else []


def end_layer_fields(job: RecipeJob, is_new: bool = False) -> dict[str, Any]:
    """For the precision's config. `is_new` if that takes the place of the recipe's own."""
    has, had = has_bf16_ends(job.knob), has_bf16_ends(job.defaults.get) and not is_new
    if has and not had:  # one at each end, as in the presets for current scaling
        counts = {"num_layers_at_start_in_bf16": 1, "num_layers_at_end_in_bf16": 1}
        return {"first_last_layers_bf16": True, **counts}
    if not has and (had or job.changes("bf16_end_layers")):
        return {"first_last_layers_bf16": False}
    return {}


def overlap_flags(job: RecipeJob) -> dict[str, Any]:
    """The arguments of NeMo's overlap callback, or of Bridge's `comm_overlap` object."""
    flags = {knob: job.knob(knob) for knob in (*MODEL_OVERLAPS, *DDP_OVERLAPS)}
    if job.changes("bucket_size"):
        flags["bucket_size"] = job.knob("bucket_size")
    # At pp 2 both neighbours are one rank, and batched sends to its chunks get mixed up.
    if job.knob("overlap_p2p_comm") or (job.knob("vp") > 1 and job.knob("pp") == 2):
        flags["batch_p2p_comm"] = False
    if job.knob("defer_embedding_wgrad_compute") and job.changes("defer_embedding_wgrad_compute"):
        flags["wgrad_deferral_limit"] = DEFERRED_MICRO_BATCHES
    if job.knob("tp_comm_overlap"):
        flags["tp_comm_bootstrap_backend"] = "nccl"  # MPI would need a launcher that starts it
    return flags


def gather_flags(job: RecipeJob) -> dict[str, Any]:
    """One more argument, which Megatron refuses without interleaved, overlapped gathers."""
    is_possible = job.knob("overlap_param_gather") and job.knob("vp") > 1
    return {} if is_possible else {"overlap_param_gather_with_optimizer_step": False}


def tuned_overlap(job: RecipeJob) -> str | None:
    """The name of NVIDIA's config for this job's TP overlap, in NeMo and in Megatron-Bridge."""
    names, precision = _TUNED_FOR.get(size_of(job, "hidden")), job.knob("precision")
    is_timed_by_nvidia = job.workload["task"] == "pretrain" and precision in ("bf16", "fp8")
    if job.knob("tp_comm_overlap") and names and is_timed_by_nvidia:
        return f"userbuffers_{precision}_{names[job.blackwell]}"
    return None


def balances_router(job: RecipeJob) -> bool:
    """A new router sends most tokens to a few experts for some hundred steps, which is the whole
    of a timing run. Routing at random times the job as it will run later, but learns nothing."""
    is_new = not job.workload["checkpoint"]
    has_experts = size_of(job, "experts")
    return bool(job.action == Action.BENCHMARK and is_new and has_experts)
