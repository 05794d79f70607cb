"""Make an exported recipe one stretch of its real run, in folders of ours."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from ...worker.job import Action, Stretch, Training
from ...worker.messages import SetupError
from ...worker.paths import at
from . import benchmark, checkpoints, training
from .job import NemoJob
from .paths import STRATEGY
from .recipe_edits import EDITOR
from .workload import vocab_changes


def adapt(recipe: Any, job: NemoJob, stretch: Stretch) -> None:
    """The run keeps its length, on which its learning rates and its data's order depend."""
    for name in ("ckpt_save_optimizer", "ckpt_load_optimizer"):
        if stretch.resumes and at(recipe, f"{STRATEGY}.{name}") is False:
            raise SetupError(f"{STRATEGY}.{name} is off, so the optimizer would start again.")
    saving, own_weights = at(recipe, "log.ckpt"), at(recipe, "resume.resume_from_path")
    benchmark.keep_to_job(recipe, job)
    recipe.log.ckpt = saving
    train = Training(
        checkpoint_folder=stretch.save or f"{job.folder}/checkpoints",
        start_from=str(_saved(job, stretch)[1]) if stretch.load else own_weights,
        weights_only=not stretch.resumes,
        save_at_end=bool(stretch.save),
    )
    training.adapt(recipe, replace(job, train=train))
    if not (stretch.save or stretch.resumes):  # NeMo resumes only with that callback
        recipe.log.ckpt, recipe.trainer.enable_checkpointing = None, False
    if stretch.vocab_tp:
        as_exported = replace(job, action=Action.TRAIN)
        EDITOR.apply(recipe, list(vocab_changes(as_exported, stretch.vocab_tp)))


def _saved(job: NemoJob, stretch: Stretch) -> tuple[int, Path]:
    newest = checkpoints.latest(replace(job, train=Training(stretch.load)))
    if not newest:
        raise SetupError(f"{stretch.load} holds no whole checkpoint.")
    return newest


def callbacks(job: NemoJob, stretch: Stretch) -> list[Callback]:
    wanted = [EndStretch(stretch), training.CountBatchesLeft()]
    return [*wanted, SkipMockData(_saved(job, stretch)[0])] if stretch.resumes else wanted


class SkipMockData(Callback):
    """Mock data keeps no place in a checkpoint, and the model knows its first samples by now."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if "Mock" in type(trainer.datamodule).__name__:
            sampler = trainer.datamodule.data_sampler
            sampler.init_consumed_samples = self._steps * sampler.global_batch_size


class EndStretch(Callback):
    """Lightning validates once more before it stops."""

    def __init__(self, stretch: Stretch) -> None:
        self._stretch = stretch

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step >= self._stretch.steps:
            trainer.should_stop = True
            if not self._stretch.validates:
                trainer.limit_val_batches = 0

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        """NeMo would show the loss only in the next step's line. These are Megatron's words."""
        loss = trainer.callback_metrics.get("val_loss")
        if loss is not None and trainer.is_global_zero and not trainer.sanity_checking:
            print(f"\nvalidation loss at iteration {trainer.global_step} | value: {float(loss)}")
