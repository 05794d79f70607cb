"""Read the settings in effect from the live Megatron objects, and void a job that differs."""

import gc
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from lightning.pytorch import Callback
from nemo.collections.llm.gpt.model.base import HAVE_TE

from ...megatron.worker.readback import core_settings, mismatches
from ...worker.messages import VoidError, say
from .build_recipe import stated_changes
from .job import RecipeJob
from .knobs import target_names
from .paths import DDP, MODEL


class CheckSettings(Callback):
    """Checks before the first step, when NeMo has finished overwriting the configs."""

    def __init__(self, job: RecipeJob) -> None:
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
        wrong = mismatches(wanted, effect)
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
    wrappers = [chunk.module for chunk in trainer.strategy.megatron_parallel]
    optimizer = getattr(trainer.optimizers[0], "mcore_optimizer", None)
    collectors = [c.gc_interval_train for c in trainer.callbacks if hasattr(c, "gc_interval_train")]
    return {
        "nodes": trainer.num_nodes,
        **core_settings(wrappers, optimizer, HAVE_TE),
        "gc_interval": collectors[0] if collectors and not gc.isenabled() else None,
    }


def _stated_in_effect(trainer: Any, job: RecipeJob) -> Iterator[tuple[str, Any]]:
    """The plain values that were set by path on a config that NeMo may overwrite."""
    configs = _configs(trainer)
    for change in stated_changes(job):
        owner, _, name = change.path.rpartition(".")
        live = getattr(configs.get(owner), name, None)
        if all(type(value) in (bool, int, float, str) for value in (live, change.value)):
            yield change.path, live


def _adapters(trainer: Any, job: RecipeJob) -> Mapping[str, Any]:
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
