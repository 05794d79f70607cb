"""Read the settings in effect from the live Megatron objects, and void a job that differs."""

import gc
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Callback
from nemo.collections.llm.gpt.model.base import HAVE_TE

from ...megatron.worker.proof import TrainingProof
from ...megatron.worker.readback import adapter_settings, core_settings, mismatches
from ...worker.messages import VoidError, say
from .build_recipe import stated_changes
from .job import NemoJob
from .paths import DDP, MODEL


class CheckSettings(Callback):
    """Checks before the first step, when NeMo has finished overwriting the configs."""

    def __init__(self, job: NemoJob) -> None:
        self._job = job
        self._checked = False

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        if self._checked:
            return
        self._checked = True
        effect = settings_in_effect(trainer) | dict(_stated_in_effect(trainer, self._job))
        if self._job.workload["task"] == "lora":
            effect |= adapter_settings(
                trainer.strategy.megatron_parallel.named_modules(), self._job
            )
        wanted = {c.path: c.value for c in stated_changes(self._job)} | dict(self._job.settings)
        wrong = mismatches(wanted, effect)
        if trainer.is_global_zero:
            say("settings", effect)
            if wrong:
                say("void", f"the settings did not take effect: {'; '.join(wrong)}.")
        if wrong:
            trainer.strategy.barrier()  # a rank that left first could get rank 0 killed unheard
            raise VoidError


class ProveTraining(Callback):
    """It comes before the timer among the callbacks, so its time falls between two steps."""

    def __init__(self, steps: int) -> None:
        self._proof = TrainingProof(steps)

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._proof.before_step(trainer.global_step, _wrappers(trainer), _optimizer(trainer))


def _wrappers(trainer: Any) -> list[Any]:
    """Megatron's DDP or FSDP, around each chunk of the model."""
    return [chunk.module for chunk in trainer.strategy.megatron_parallel]


def _optimizer(trainer: Any) -> Any:
    return getattr(trainer.optimizers[0], "mcore_optimizer", None)


def _configs(trainer: Any) -> dict[str, Any]:
    wrapper, optimizer = _wrappers(trainer)[0], _optimizer(trainer)
    return {
        MODEL: wrapper.config,
        DDP: getattr(wrapper, "ddp_config", None),
        "optim.config": getattr(optimizer, "config", None),
        "trainer.strategy": trainer.strategy,
    }


def settings_in_effect(trainer: Any) -> dict[str, Any]:
    collectors = [c.gc_interval_train for c in trainer.callbacks if hasattr(c, "gc_interval_train")]
    return {
        "nodes": trainer.num_nodes,
        **core_settings(_wrappers(trainer), _optimizer(trainer), HAVE_TE),
        "gc_interval": collectors[0] if collectors and not gc.isenabled() else None,
    }


def _stated_in_effect(trainer: Any, job: NemoJob) -> Iterator[tuple[str, Any]]:
    """The plain values that were set by path on a config that NeMo may overwrite."""
    configs = _configs(trainer)
    for change in stated_changes(job):
        owner, _, name = change.path.rpartition(".")
        live = getattr(configs.get(owner), name, None)
        if all(type(value) in (bool, int, float, str) for value in (live, change.value)):
            yield change.path, live
