"""Read the settings in effect from the live Megatron objects, and void a job that differs."""

from functools import partial
from typing import Any

from lightning.pytorch import Callback
from nemo.collections.llm.gpt.model.base import HAVE_TE

from ...megatron.worker.proof import TrainingProof
from ...megatron.worker.readback import check_settings, core_settings
from .callbacks import live_values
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
        modules = trainer.strategy.megatron_parallel.named_modules()
        check_settings(self._job, settings_in_effect(trainer), partial(_live, trainer), modules)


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


def _live(trainer: Any, path: str) -> Any:
    wrapper, optimizer = _wrappers(trainer)[0], _optimizer(trainer)
    configs = {
        MODEL: wrapper.config,
        DDP: getattr(wrapper, "ddp_config", None),
        "optim.config": getattr(optimizer, "config", None),
        "trainer.strategy": trainer.strategy,
    }
    owner, _, name = path.rpartition(".")
    return getattr(configs.get(owner), name, None)


def settings_in_effect(trainer: Any) -> dict[str, Any]:
    core = core_settings(_wrappers(trainer), _optimizer(trainer), HAVE_TE)
    return {"nodes": trainer.num_nodes, **core, **live_values(trainer)}
