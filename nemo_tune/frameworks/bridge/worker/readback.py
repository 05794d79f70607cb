"""Void a job whose settings did not take effect, or that does not train."""

from typing import Any

import torch
from megatron.bridge.training.callbacks import Callback

from ....knobs import values_at
from ...megatron.worker.proof import TrainingProof
from ...megatron.worker.readback import check_settings, core_settings
from ...worker.paths import at
from .job import BridgeJob


class CheckSettings(Callback):
    """Checks before the first step, when Bridge has finished overwriting the configs."""

    def __init__(self, job: BridgeJob) -> None:
        self._job = job

    def on_train_start(self, context: Any) -> None:
        job, cfg = self._job, context.state.cfg

        def live(path: str) -> Any:
            return at(cfg, path) if path.startswith(("model.", "ddp.", "optimizer.")) else None

        # The training loop's own knobs are in no object of Megatron's.
        loops = {
            k: place for k, place in job.paths.places.items() if place.path.startswith("train.")
        }
        effect = values_at(loops, lambda path: at(cfg, path))
        effect["nodes"] = torch.distributed.get_world_size() // job.gpus_per_node
        effect |= core_settings(context.model, context.optimizer, has_te=not job.cpu)
        modules = (named for chunk in context.model for named in chunk.named_modules())
        check_settings(job, effect, live, modules)


class ProveTraining(Callback):
    def __init__(self, steps: int) -> None:
        self._proof = TrainingProof(steps)

    def on_train_step_start(self, context: Any) -> None:
        timer = context.state.timers("interval-time")  # it runs on from step to step
        timer.stop()
        self._proof.before_step(context.state.train_state.step, context.model, context.optimizer)
        timer.start()
