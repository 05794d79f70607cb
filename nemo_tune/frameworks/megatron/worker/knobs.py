"""The knobs that are only fields of Megatron's model config. Nothing here needs Megatron."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...worker.edits import Change
from ...worker.job import Action
from ...worker.recipe_job import RecipeJob
from .shape import PER_LAYER, size_of

# The fields that a rule or an estimate reads. Each is also a field of `Options`.
MODEL_OPTIONS = (
    "add_bias_linear",
    "cp_comm_type",
    "cpu_offloading",
    "cpu_offloading_num_layers",
    "distribute_saved_activations",
    "gradient_accumulation_fusion",
    "hierarchical_context_parallel_sizes",
    "hybrid_override_pattern",
    "moe_enable_deepep",
    "moe_expert_capacity_factor",
    "moe_pad_expert_input_to_capacity",
    "moe_shared_expert_overlap",
    "moe_token_dispatcher_type",
    "overlap_moe_expert_parallel_comm",
    "recompute_modules",
)
_USUAL_OPTIONS = {
    "num_distributed_optimizer_instances": 1,
    "gradient_accumulation_fusion": True,
    "moe_token_dispatcher_type": "allgather",
}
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
DEFERRED_MICRO_BATCHES = 22  # whose logits' gradients wait, as in NVIDIA's recipes for 70B models
_LAYER_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}


def names_in(text: str) -> list[str]:
    """The names in a knob that joins them by commas."""
    return [name.strip() for name in text.split(",") if name.strip()]


def _recomputed(text: str) -> dict[str, Any]:
    """Megatron cannot both recompute and overlap the shared experts."""
    overlap = {"moe_shared_expert_overlap": False} if "shared_experts" in names_in(text) else {}
    return {"recompute_modules": names_in(text), **overlap}


def _offloading(layers: int) -> dict[str, Any]:
    moved = {"cpu_offloading_num_layers": layers, "cpu_offloading_weights": False}
    return {"cpu_offloading": bool(layers), **(moved if layers else {})}


def _dispatcher(name: str) -> dict[str, Any]:
    """Only alltoall can overlap the shared experts."""
    overlap = {} if name == "alltoall" else {"moe_shared_expert_overlap": False}
    return {"moe_token_dispatcher_type": name, **overlap}


# Knob: the fields for one of its values. Where the settings lack a knob, the recipe keeps its own.
_FIELDS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "recompute_modules": _recomputed,
    "offload_layers": _offloading,
    "cp_comm_type": lambda name: {"cp_comm_type": name},
    "moe_dispatcher": _dispatcher,
    "deepep": lambda on: {"moe_enable_deepep": on},
}


def model_changes(job: RecipeJob) -> Iterator[Change]:
    fields: dict[str, Any] = {}
    if job.changes("recompute", "recompute_layers"):
        kind, count = job.knob("recompute"), job.knob("recompute_layers")
        fields = {
            "recompute_granularity": None if kind == "none" else kind,
            "recompute_method": ("block" if count else "uniform") if kind == "full" else None,
            "recompute_num_layers": (count or 1) if kind == "full" else None,
        }
    for knob in filter(job.settings.__contains__, _FIELDS):
        fields |= _FIELDS[knob](job.settings[knob])
    for field, value in fields.items():
        path = f"{job.model_path}.{field}"
        # An older release may lack the field of an option that stays off.
        if value or field not in MODEL_OPTIONS or job.description["options"].get(path):
            yield Change(path, value)


def balances_router(job: RecipeJob) -> bool:
    """A new router sends most tokens to a few experts for some hundred steps, which is the whole
    of a timing run. Routing at random times the job as it will run later, but learns nothing."""
    is_new = not job.workload["checkpoint"]
    has_experts = size_of(job, "experts")
    return bool(job.expert_defaults and job.action == Action.BENCHMARK and is_new and has_experts)


def tuned_overlap(job: RecipeJob) -> str | None:
    """The name of NVIDIA's config for this job's TP overlap, in NeMo and in Megatron-Bridge."""
    names, precision = _TUNED_FOR.get(size_of(job, "hidden")), job.knob("precision")
    is_timed_by_nvidia = job.workload["task"] == "pretrain" and precision in ("bf16", "fp8")
    if job.expert_defaults and job.knob("tp_comm_overlap") and names and is_timed_by_nvidia:
        return f"userbuffers_{precision}_{names[job.blackwell]}"
    return None


def recompute_in(get: Callable[[str], Any]) -> dict[str, Any]:
    """The recompute knobs of a config. `get` gives one of its fields, or None."""
    in_blocks = get("recompute_granularity") == "full" and get("recompute_method") == "block"
    return {
        "recompute": get("recompute_granularity") or "none",
        "recompute_layers": get("recompute_num_layers") if in_blocks else None,
    }


def is_remarkable(path: str, value: Any) -> bool:
    """Whether a description's `options` should hold this one."""
    name = path.rpartition(".")[2]
    return bool(value) and value != _USUAL_OPTIONS.get(name) and name not in PER_LAYER


def layout_text(layout: str | Sequence[Sequence[str]] | None) -> str | None:
    """Megatron's string for a pipeline layout, which may be given as a list of chunks."""
    if layout is None or isinstance(layout, str):
        return layout
    return "|".join("".join(_LAYER_LETTERS[layer] for layer in chunk) for chunk in layout)
