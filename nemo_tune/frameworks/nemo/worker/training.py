"""Make a recipe one job of a long run: it continues from the last checkpoint, and leaves one."""

from pathlib import Path
from typing import Any

import fiddle
import nemo_run
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import Checkpoint
from nemo.lightning import AutoResume, ModelCheckpoint, NeMoLogger, RestoreConfig
from nemo.utils.exp_manager import TimingCallback

from ...worker.messages import SetupError
from ...worker.share import Share
from . import checkpoints
from .benchmark import is_one_of
from .job import NemoJob


def adapt(recipe: Any, job: NemoJob) -> None:
    trainer, train = recipe.trainer, job.train
    if train.steps:
        trainer.max_steps = train.steps
    if isinstance(getattr(trainer, "val_check_interval", None), int):
        # Count it over the whole run. Lightning refuses one that is longer than the data left.
        trainer.check_val_every_n_epoch = None
    trainer.callbacks = [c for c in trainer.callbacks or [] if not is_one_of(c, (Checkpoint,))]
    if not any(is_one_of(callback, (TimingCallback,)) for callback in trainer.callbacks):
        trainer.callbacks.append(nemo_run.Config(TimingCallback))
    trainer.enable_checkpointing = True

    recipe.log = log = getattr(recipe, "log", None) or nemo_run.Config(NeMoLogger)
    log.log_dir, log.explicit_log_dir = None, str(Path(job.folder, "nemo"))
    saving = dict(log.ckpt.__arguments__) if log.ckpt else {}
    if train.checkpoint_every:
        saving |= {"every_n_train_steps": train.checkpoint_every, "train_time_interval": None}
    saving |= {
        "dirpath": train.checkpoint_folder,
        "filename": checkpoints.FILE_NAME,
        "save_last": saving.get("save_last") or True,
        "save_optim_on_train_end": True,  # so that a finished run can be lengthened
    }
    log.ckpt = nemo_run.Config(JobCheckpoint, save_at_end=train.save_at_end, **saving)
    _resume(recipe, job)


def _resume(recipe: Any, job: NemoJob) -> None:
    train, newest = job.train, checkpoints.latest(job)
    start = str(newest[1]) if newest else train.start_from
    if not start:
        if isinstance(getattr(recipe, "resume", None), fiddle.Buildable):
            recipe.resume.resume_if_exists = False
        return
    if not Path(start).is_dir():
        raise SetupError(f"the job cannot see the checkpoint {start}. Check its path and mounts.")
    adapter = Path(start, "weights", "adapter_metadata.json")
    if adapter.exists() and '"None"' in adapter.read_text():
        raise SetupError(
            f"{start} holds adapters for random weights, which were not saved. "
            "Give workload.checkpoint to continue a LoRA run."
        )
    is_base_model = job.workload["task"] == "lora" and not adapter.exists()
    if not newest and (train.weights_only or train.start_step or is_base_model):
        with_optimizer = not (train.weights_only or is_base_model)
        restore = nemo_run.Config(
            RestoreConfig, path=start, load_optim_state=with_optimizer, load_artifacts=False
        )
        recipe.resume = nemo_run.Config(AutoResume, restore_config=restore)
    else:
        recipe.resume = nemo_run.Config(AutoResume, resume_from_path=start)


def callbacks(job: NemoJob, started: float) -> list[Callback]:
    train = job.train
    wanted: list[Callback] = [EndJob(Share(train, started)), CountBatchesLeft()]
    if train.start_step and not checkpoints.latest(job):
        wanted.append(StartAtStep(train.start_step))
    return wanted


class JobCheckpoint(ModelCheckpoint):
    """NeMo's, but named by the steps done, and sure to save at the end if asked to."""

    def __init__(self, save_at_end: bool, **options: Any) -> None:
        super().__init__(**options)
        self._save_at_end = save_at_end

    def _monitor_candidates(self, trainer: Any) -> Any:
        return super()._monitor_candidates(trainer) | {"step": torch.tensor(trainer.global_step)}

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self._save_at_end and self._last_global_step_saved != trainer.global_step:
            self._save_last_checkpoint(trainer, self._monitor_candidates(trainer))


class EndJob(Callback):
    def __init__(self, share: Share) -> None:
        self._share = share

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._share.start_step()

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        is_over = self._share.end_step(trainer.strategy.broadcast)
        if is_over and trainer.global_step != trainer.max_steps:
            trainer.should_stop = True
            trainer.limit_val_batches = 0  # Lightning would validate once more before it stops


class CountBatchesLeft(Callback):
    """Keep a resumed fine-tuning run from repeating its data.

    Its sampler's length is the batches left. Lightning would take those already done off that
    again, end the epoch early, and go back to where the job began.
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        sampler = getattr(trainer.datamodule, "data_sampler", None)
        if getattr(sampler, "dataloader_type", None) == "batch":
            trainer.fit_loop.epoch_loop.batch_progress.reset_on_run()


class StartAtStep(Callback):
    """Move the step count, the data and the learning rate on, as if that many steps were done."""

    def __init__(self, step: int) -> None:
        self._step = step

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        loop, data = trainer.fit_loop.epoch_loop, trainer.datamodule
        steps = loop.automatic_optimization.optim_progress.optimizer.step
        for count in (steps.total, steps.current, loop.batch_progress.total):
            count.ready = count.completed = self._step
        loop._batches_that_stepped = self._step
        data.load_state_dict({"consumed_samples": self._step * data.global_batch_size})

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step:  # LoRA makes its scheduler only just before
            for config in trainer.lr_scheduler_configs:
                config.scheduler.last_epoch = self._step - 1
                config.scheduler.step()
