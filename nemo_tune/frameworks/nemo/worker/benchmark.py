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
from .job import NemoJob
from .paths import MODEL


def adapt(recipe: Any, job: NemoJob) -> None:
    trainer = recipe.trainer
    trainer.max_steps = job.steps
    trainer.limit_val_batches = trainer.limit_test_batches = trainer.num_sanity_val_steps = 0
    # Megatron's data module divides by the interval. Any other may be shorter than it.
    trainer.val_check_interval = job.steps if job.workload["data"]["files"] else None
    trainer.enable_checkpointing = trainer.logger = False
    trainer.strategy.ckpt_async_save = False
    trainer.strategy.progress_interval = 1
    trainer.enable_progress_bar = trainer.strategy.replace_progress_bar = True
    recipe.log = nemo_run.Config(
        NeMoLogger, explicit_log_dir=str(Path(job.folder, "nemo")), log_global_rank_0_only=True
    )
    if not job.workload["checkpoint"]:
        recipe.resume = None
    is_stated = job.stated(f"{MODEL}.moe_router_force_load_balancing") is not None
    if balances_router(job) and job.has("balanced_router") and not is_stated:
        recipe.model.config.moe_router_force_load_balancing = True

    unwanted = (Checkpoint, PreemptionCallback, TimingCallback, NsysCallback)
    trainer.callbacks = [c for c in trainer.callbacks or [] if not is_one_of(c, unwanted)]
    if job.profile:
        trainer.callbacks.append(nemo_run.Config(NsysCallback, **vars(job.profile)))
    # The timer stops last, and waits for the GPU. Otherwise a garbage collection and the end
    # of the weight update would fall between two steps, and cost nothing.
    timer = nemo_run.Config(TimingCallback, timer_kwargs={"sync_cuda": not job.cpu})
    trainer.callbacks.append(timer)


def is_one_of(callback: Any, classes: tuple[type, ...]) -> bool:
    is_config = isinstance(callback, fiddle.Buildable)
    maker = fiddle.get_callable(callback) if is_config else type(callback)
    return isinstance(maker, type) and issubclass(maker, classes)
