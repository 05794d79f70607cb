"""Make a recipe a timing run: a few steps, with no validation, checkpoints or loggers."""

from pathlib import Path
from typing import Any

import fiddle
import nemo_run
from lightning.pytorch.callbacks import Checkpoint
from nemo.lightning import NeMoLogger
from nemo.lightning.pytorch.callbacks import NsysCallback, PreemptionCallback
from nemo.utils.exp_manager import TimingCallback

from ...megatron.worker.knobs import balances_router
from ...worker.edits import Change
from ...worker.index import has_index_for
from ...worker.paths import at
from .job import NemoJob
from .paths import MODEL
from .recipe_edits import EDITOR, names_in

# These write into the user's real run, or signal its launcher. Each release has some of them.
_OUTSIDE_CALLBACKS = ("FaultToleranceCallback", "MemoryProfileCallback", "PytorchProfilerCallback")
_OUTSIDE = (
    Change("trainer.profiler", None),
    Change("trainer.max_time", None),
    Change(f"{MODEL}.config_logger_dir", ""),
    Change("optim.config.config_logger_dir", ""),
)


def keep_to_job(recipe: Any, job: NemoJob) -> None:
    """It logs and times each step, and touches nothing of the real run."""
    trainer = recipe.trainer
    trainer.enable_checkpointing = trainer.logger = False
    trainer.strategy.progress_interval = 1
    trainer.enable_progress_bar = trainer.strategy.replace_progress_bar = True
    recipe.log = nemo_run.Config(
        NeMoLogger, explicit_log_dir=str(Path(job.folder, "nemo")), log_global_rank_0_only=True
    )
    EDITOR.apply(recipe, [change for change in _OUTSIDE if at(recipe, change.path)])

    unwanted = (Checkpoint, PreemptionCallback, TimingCallback, NsysCallback)
    trainer.callbacks = [
        callback
        for callback in trainer.callbacks or []
        if not is_one_of(callback, unwanted)
        and at(_maker_of(callback), "__name__") not in _OUTSIDE_CALLBACKS
    ]
    if job.profile:
        trainer.callbacks.append(nemo_run.Config(NsysCallback, **vars(job.profile)))
    # The timer stops last, and waits for the GPU. Otherwise a garbage collection and the end
    # of the weight update would fall between two steps, and cost nothing.
    timer = nemo_run.Config(TimingCallback, timer_kwargs={"sync_cuda": not job.cpu})
    trainer.callbacks.append(timer)


def adapt(recipe: Any, job: NemoJob) -> None:
    keep_to_job(recipe, job)
    trainer, has_files = recipe.trainer, job.workload["data"]["files"]
    if has_files and (trainer.max_steps or 0) >= job.steps:
        samples = trainer.max_steps * recipe.data.global_batch_size
        if "num_train_samples" in names_in(recipe.data) and has_index_for(job, samples):
            recipe.data.num_train_samples = samples
    if at(recipe, "data.rampup_batch_size"):  # a trial times the full batch
        recipe.data.rampup_batch_size = None
    trainer.max_steps = job.steps
    trainer.limit_val_batches = trainer.limit_test_batches = trainer.num_sanity_val_steps = 0
    # Megatron's data module divides by the interval. Any other may be shorter than it.
    trainer.val_check_interval = job.steps if has_files else None
    trainer.strategy.ckpt_async_save = False
    if not job.workload["checkpoint"]:
        recipe.resume = None
    is_stated = job.stated(f"{MODEL}.moe_router_force_load_balancing") is not None
    if balances_router(job) and job.has("balanced_router") and not is_stated:
        recipe.model.config.moe_router_force_load_balancing = True


def is_one_of(callback: Any, classes: tuple[type, ...]) -> bool:
    maker = _maker_of(callback)
    return isinstance(maker, type) and issubclass(maker, classes)


def _maker_of(callback: Any) -> Any:
    is_config = isinstance(callback, fiddle.Buildable)
    return fiddle.get_callable(callback) if is_config else type(callback)
