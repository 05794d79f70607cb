"""The knobs' values as Megatron Core's live objects have them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from megatron.core import num_microbatches_calculator as batches
from megatron.core import parallel_state
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

from ...worker.recipe_job import RecipeJob
from .knobs import layout_text, names_in, recompute_in
from .proof import is_fsdp

_FP8_RECIPES = {"tensorwise": "current"}  # the others have the knob's own names


def core_settings(wrappers: Sequence[Any], optimizer: Any, has_te: bool) -> dict[str, Any]:
    """`wrappers` are Megatron's DDP or FSDP, one around each chunk of this rank's model.

    Without Transformer Engine, FP8, TP overlap and CUDA graphs are accepted and do nothing.
    """
    config, ddp = wrappers[0].config, getattr(wrappers[0], "ddp_config", None)
    optimizers = getattr(optimizer, "chained_optimizers", [optimizer])

    def get(field: str) -> Any:  # each release of Megatron Core adds fields
        return getattr(config, field, None)

    has_graphs = get("cuda_graph_impl") not in (None, "none") or get("enable_cuda_graph")
    layout = get("pipeline_model_parallel_layout")
    has_deepep = get("moe_enable_deepep") or get("moe_flex_dispatcher_backend") == "deepep"
    settings = {
        "tp": parallel_state.get_tensor_model_parallel_world_size(),
        "pp": parallel_state.get_pipeline_model_parallel_world_size(),
        "cp": parallel_state.get_context_parallel_world_size(),
        "dp": parallel_state.get_data_parallel_world_size(),
        "vp": len(wrappers),
        "ep": parallel_state.get_expert_model_parallel_world_size(),
        "etp": parallel_state.get_expert_tensor_parallel_world_size(),
        "micro_batch_size": batches.get_micro_batch_size(),
        "global_batch_size": batches.get_current_global_batch_size(),
        "sequence_parallel": config.sequence_parallel,
        "first_stage_layers": get("num_layers_in_first_pipeline_stage"),
        "last_stage_layers": get("num_layers_in_last_pipeline_stage"),
        "embedding_as_layer": bool(get("account_for_embedding_in_pipeline_split")),
        "loss_as_layer": bool(get("account_for_loss_in_pipeline_split")),
        "pipeline_layout": layout_text(getattr(layout, "input_data", layout)),
        **recompute_in(get),
        "recompute_modules": ",".join(get("recompute_modules") or ["core_attn"]),
        "offload_layers": config.cpu_offloading_num_layers if config.cpu_offloading else 0,
        "cp_comm_type": get("cp_comm_type") or "p2p",
        "moe_dispatcher": config.moe_token_dispatcher_type,
        "deepep": bool(has_deepep and config.moe_token_dispatcher_type == "flex"),
        "precision_aware_optimizer": bool(
            optimizer and getattr(optimizers[0].config, "use_precision_aware_optimizer", False)
        ),
        "precision": "bf16" if config.bf16 else "fp16" if config.fp16 else "fp32",
        "distributed_optimizer": all(isinstance(o, DistributedOptimizer) for o in optimizers),
        "tp_comm_overlap": bool(config.tp_comm_overlap and has_te),
        "overlap_grad_reduce": bool(ddp and ddp.overlap_grad_reduce),
        "overlap_param_gather": bool(ddp and ddp.overlap_param_gather),
        "overlap_p2p_comm": config.overlap_p2p_comm,
        "defer_embedding_wgrad_compute": config.defer_embedding_wgrad_compute,
        "cuda_graphs": bool(has_graphs and has_te),
        "fsdp": is_fsdp(wrappers[0]),
    }
    if config.fp8 and has_te:
        recipe = getattr(get("fp8_recipe"), "value", get("fp8_recipe")) or "delayed"
        settings |= {"precision": "fp8", "fp8_params": get("fp8_param")}
        settings["fp8_recipe"] = _FP8_RECIPES.get(recipe, recipe)
    if get("fp4") and has_te:
        settings["precision"] = "nvfp4"
    return settings


def adapter_settings(modules: Iterable[tuple[str, Any]], job: RecipeJob) -> dict[str, Any]:
    """The adapters' rank and targets over all ranks, as a pipeline stage may hold none."""
    own = {name: getattr(m.adapter, "dim", None) for name, m in modules if "adapter" in m._modules}
    everyones: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(everyones, own)
    adapted = {name: rank for part in everyones for name, rank in part.items()}
    kinds = sorted({name.rpartition(".")[2] for name in adapted})
    effect = {"lora_targets": ",".join(kinds) or None}
    # A pattern, or a target of the recipe's that this model lacks, is the framework's business.
    targets = job.knob("lora_targets") or ""
    missing = [name for name in names_in(targets) if "*" not in name and name not in kinds]
    if adapted and not (missing and job.changes("lora_targets")):
        effect["lora_targets"] = targets
    rank = next(filter(None, adapted.values()), None)
    return effect | ({"lora_rank": rank} if rank else {})


def mismatches(wanted: Mapping[str, Any], in_effect: Mapping[str, Any]) -> list[str]:
    def plain(knob: str, value: Any) -> Any:
        return sorted(names_in(value)) if knob == "recompute_modules" else value

    return [
        f"{knob} is {in_effect[knob]}, not {value}"
        for knob, value in wanted.items()
        if knob in in_effect
        and plain(knob, in_effect[knob]) != plain(knob, value)
        and (knob, value) != ("etp", None)
    ]
