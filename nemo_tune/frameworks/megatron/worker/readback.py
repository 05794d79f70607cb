"""The knobs' values as Megatron Core's live objects have them."""

from collections.abc import Mapping, Sequence
from typing import Any

from megatron.core import num_microbatches_calculator as batches
from megatron.core import parallel_state
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

_FP8_RECIPES = {"tensorwise": "current"}  # the others have the knob's own names


def core_settings(wrappers: Sequence[Any], optimizer: Any, has_te: bool) -> dict[str, Any]:
    """`wrappers` are Megatron's DDP or FSDP, one around each chunk of this rank's model.

    Without Transformer Engine, FP8, TP overlap and CUDA graphs are accepted and do nothing.
    """
    config, ddp = wrappers[0].config, getattr(wrappers[0], "ddp_config", None)
    optimizers = getattr(optimizer, "chained_optimizers", [optimizer])
    in_blocks = config.recompute_granularity == "full" and config.recompute_method == "block"
    has_graphs = getattr(config, "cuda_graph_impl", "none") != "none" or config.enable_cuda_graph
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
        "first_stage_layers": config.num_layers_in_first_pipeline_stage,
        "last_stage_layers": config.num_layers_in_last_pipeline_stage,
        "embedding_as_layer": config.account_for_embedding_in_pipeline_split,
        "loss_as_layer": config.account_for_loss_in_pipeline_split,
        "recompute": config.recompute_granularity or "none",
        "recompute_layers": config.recompute_num_layers if in_blocks else None,
        "precision": "bf16" if config.bf16 else "fp16" if config.fp16 else "fp32",
        "distributed_optimizer": all(isinstance(o, DistributedOptimizer) for o in optimizers),
        "tp_comm_overlap": bool(config.tp_comm_overlap and has_te),
        "overlap_grad_reduce": bool(ddp and ddp.overlap_grad_reduce),
        "overlap_param_gather": bool(ddp and ddp.overlap_param_gather),
        "overlap_p2p_comm": config.overlap_p2p_comm,
        "defer_embedding_wgrad_compute": config.defer_embedding_wgrad_compute,
        "cuda_graphs": bool(has_graphs and has_te),
        "fsdp": "FullySharded" in type(wrappers[0]).__name__,
    }
    if config.fp8 and has_te:
        recipe = getattr(config.fp8_recipe, "value", config.fp8_recipe)
        settings |= {"precision": "fp8", "fp8_params": config.fp8_param}
        settings["fp8_recipe"] = _FP8_RECIPES.get(recipe, recipe)
    return settings


def mismatches(wanted: Mapping[str, Any], in_effect: Mapping[str, Any]) -> list[str]:
    return [
        f"{knob} is {in_effect[knob]}, not {value}"
        for knob, value in wanted.items()
        if knob in in_effect and in_effect[knob] != value and (knob, value) != ("etp", None)
    ]
