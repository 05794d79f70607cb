"""Void a job whose settings did not take effect, or that does not train."""

import gc
from collections.abc import Iterator
from typing import Any

import torch
from megatron.bridge.training.callbacks import Callback

from ...megatron.worker.proof import TrainingProof
from ...megatron.worker.readback import adapter_settings, core_settings, mismatches
from ...worker.messages import VoidError, is_first_rank, say
from .build_recipe import stated_changes
from .container import at
from .job import BridgeJob


class CheckSettings(Callback):
    """Checks before the first step, when Bridge has finished overwriting the configs."""

    def __init__(self, job: BridgeJob) -> None:
        self._job = job

    def on_train_start(self, context: Any) -> None:
        job, cfg = self._job, context.state.cfg
        effect = {
            "nodes": torch.distributed.get_world_size() // job.gpus_per_node,
            **core_settings(context.model, context.optimizer, has_te=not job.cpu),
            "gc_interval": None if gc.isenabled() else cfg.train.manual_gc_interval or None,
            **dict(_stated_in_effect(cfg, job)),
        }
        if job.workload["task"] == "lora":
            modules = (named for chunk in context.model for named in chunk.named_modules())
            effect |= adapter_settings(modules, job)
        wanted = {change.path: change.value for change in stated_changes(job)} | dict(job.settings)
        wrong = mismatches(wanted, effect)
        if is_first_rank():
            say("settings", effect)
            if wrong:
                say("void", f"the settings did not take effect: {'; '.join(wrong)}.")
        if wrong:
            torch.distributed.barrier()  # a rank that left first could get rank 0 killed unheard
            raise VoidError


def _stated_in_effect(cfg: Any, job: BridgeJob) -> Iterator[tuple[str, Any]]:
    """The plain values that were set by path on a config that Bridge may overwrite."""
    for change in stated_changes(job):
        live = at(cfg, change.path)
        is_plain = all(type(value) in (bool, int, float, str) for value in (live, change.value))
        if is_plain and change.path.startswith(("model.", "ddp.", "optimizer.")):
            yield change.path, live


class ProveTraining(Callback):
    def __init__(self, steps: int) -> None:
        self._proof = TrainingProof(steps)

    def on_train_step_start(self, context: Any) -> None:
        timer = context.state.timers("interval-time")  # it runs on from step to step
        timer.stop()
        self._proof.before_step(context.state.train_state.step, context.model, context.optimizer)
        timer.start()
