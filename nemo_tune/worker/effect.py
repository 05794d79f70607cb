"""Read the settings in effect from the live Megatron objects, and void a job that differs."""

import gc
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import Callback
from megatron.core import num_microbatches_calculator as batches
from megatron.core import parallel_state
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer
from nemo.collections.llm.gpt.model.base import HAVE_TE

from .job import Job
from .knobs import DDP, FP8_RECIPES, MODEL, target_names
from .messages import VoidError, say
from .tuning import stated_changes


class CheckSettings(Callback):
    """Checks before the first step, when NeMo has finished overwriting the configs."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._checked = False

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        if self._checked:
            return
        self._checked = True
        effect = settings_in_effect(trainer) | dict(_stated_in_effect(trainer, self._job))
        if self._job.workload["task"] == "lora":
            effect |= _adapters(trainer, self._job)
        wanted = {c.path: c.value for c in stated_changes(self._job)} | dict(self._job.settings)
        wrong = [
            f"{knob} is {effect[knob]}, not {value}"
            for knob, value in wanted.items()
            if knob in effect and effect[knob] != value and (knob, value) != ("etp", None)
        ]
        if trainer.is_global_zero:
            say("settings", effect)
            if wrong:
                say("void", f"the settings did not take effect: {'; '.join(wrong)}.")
        if wrong:
            trainer.strategy.barrier()  # a rank that left first could get rank 0 killed unheard
            raise VoidError


def _configs(trainer: Any) -> dict[str, Any]:
    wrapper = trainer.strategy.megatron_parallel[0].module  # Megatron's DDP or FSDP
    optimizer = getattr(trainer.optimizers[0], "mcore_optimizer", None)
    return {
        MODEL: wrapper.config,
        DDP: getattr(wrapper, "ddp_config", None),
        "optim.config": getattr(optimizer, "config", None),
        "trainer.strategy": trainer.strategy,
    }


def settings_in_effect(trainer: Any) -> dict[str, Any]:
    chunks, configs = trainer.strategy.megatron_parallel, _configs(trainer)
    config, ddp = configs[MODEL], configs[DDP]
    optimizer = getattr(trainer.optimizers[0], "mcore_optimizer", None)
    optimizers = getattr(optimizer, "chained_optimizers", [optimizer])
    collectors = [c.gc_interval_train for c in trainer.callbacks if hasattr(c, "gc_interval_train")]
    in_blocks = config.recompute_granularity == "full" and config.recompute_method == "block"
    has_graphs = getattr(config, "cuda_graph_impl", "none") != "none" or config.enable_cuda_graph
    effect = {
        "nodes": trainer.num_nodes,
        "tp": parallel_state.get_tensor_model_parallel_world_size(),
        "pp": parallel_state.get_pipeline_model_parallel_world_size(),
        "cp": parallel_state.get_context_parallel_world_size(),
        "dp": parallel_state.get_data_parallel_world_size(),
        "vp": len(chunks),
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
        "tp_comm_overlap": bool(config.tp_comm_overlap and HAVE_TE),
        "overlap_grad_reduce": bool(ddp and ddp.overlap_grad_reduce),
        "overlap_param_gather": bool(ddp and ddp.overlap_param_gather),
        "overlap_p2p_comm": config.overlap_p2p_comm,
        "defer_embedding_wgrad_compute": config.defer_embedding_wgrad_compute,
        "gc_interval": collectors[0] if collectors and not gc.isenabled() else None,
        "cuda_graphs": bool(has_graphs and HAVE_TE),
        "fsdp": "FullySharded" in type(chunks[0].module).__name__,
    }
    if config.fp8 and HAVE_TE:  # without Transformer Engine the flag does nothing
        names = {preset["fp8_recipe"]: name for name, preset in FP8_RECIPES.items()}
        recipe = getattr(config.fp8_recipe, "value", config.fp8_recipe)
        effect |= {"precision": "fp8", "fp8_recipe": names[recipe], "fp8_params": config.fp8_param}
    return effect


def _stated_in_effect(trainer: Any, job: Job) -> Iterator[tuple[str, Any]]:
    """The plain values that were set by path on a config that NeMo may overwrite."""
    configs = _configs(trainer)
    for change in stated_changes(job):
        owner, _, name = change.path.rpartition(".")
        live = getattr(configs.get(owner), name, None)
        if all(type(value) in (bool, int, float, str) for value in (live, change.value)):
            yield change.path, live


def _adapters(trainer: Any, job: Job) -> Mapping[str, Any]:
    """The adapters' rank and targets over all ranks, as a pipeline stage may hold none."""
    modules = trainer.strategy.megatron_parallel.named_modules()
    own = {name: getattr(m.adapter, "dim", None) for name, m in modules if "adapter" in m._modules}
    everyones: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(everyones, own)
    adapted = {name: rank for part in everyones for name, rank in part.items()}
    kinds = sorted({name.rpartition(".")[2] for name in adapted})
    effect = {"lora_targets": ",".join(kinds) or None}
    # A pattern, or a target of the recipe's that this model lacks, is NeMo's business.
    targets = job.knob("lora_targets") or ""
    missing = [name for name in target_names(targets) if "*" not in name and name not in kinds]
    if adapted and not (missing and job.changes("lora_targets")):
        effect["lora_targets"] = targets
    rank = next(filter(None, adapted.values()), None)
    return effect | ({"lora_rank": rank} if rank else {})
