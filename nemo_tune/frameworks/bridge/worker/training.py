"""Make a recipe one job of a long run: it continues from the last checkpoint, and leaves one."""

from pathlib import Path
from typing import Any

import torch
from megatron.bridge.training.callbacks import Callback
from megatron.core.num_microbatches_calculator import update_num_microbatches

from ...worker.messages import SetupError
from ...worker.share import Share
from .checkpoints import holds_adapters, latest_step
from .job import BridgeJob


def adapt(cfg: Any, job: BridgeJob) -> None:
    train, checkpoint = job.train, cfg.checkpoint
    if train.steps:
        if cfg.scheduler.lr_decay_iters == cfg.train.train_iters:  # as in a benchmark's recipe
            cfg.scheduler.lr_decay_iters = None
        cfg.train.train_iters, cfg.train.num_epochs = train.steps, None
    cfg.rng.seed = job.seed or cfg.rng.seed
    for name in ("random_seed", "seed"):
        # A prepared fine-tuning set was packed with its own seed.
        if job.seed and hasattr(cfg.dataset, name) and not job.workload["data"]["packed"]:
            setattr(cfg.dataset, name, job.seed)
    if cfg.logger.tensorboard_dir:
        cfg.logger.tensorboard_dir = str(Path(job.folder, "tensorboard"))
    checkpoint.save = checkpoint.load = train.checkpoint_folder
    checkpoint.save_interval = train.checkpoint_every or checkpoint.save_interval
    checkpoint.load_optim = checkpoint.load_rng = checkpoint.save_optim = True
    checkpoint.finetune = False
    _start(checkpoint, job)


def _start(checkpoint: Any, job: BridgeJob) -> None:
    """Bridge takes weights from `pretrained_checkpoint`, and all else too from `load`."""
    start, is_lora = job.train.start_from, job.workload["task"] == "lora"
    is_first = latest_step(job) is None
    if start and not Path(start).is_dir():
        raise SetupError(f"the job cannot see the checkpoint {start}. Check its path and mounts.")
    if not start:
        return
    if is_lora and holds_adapters(Path(start)):
        if is_first:
            checkpoint.load = start
            checkpoint.load_optim = checkpoint.load_rng = not job.train.weights_only
    elif is_lora or job.train.weights_only or Path(start, "config.json").exists():
        checkpoint.pretrained_checkpoint = start
    elif is_first:
        checkpoint.load = start


def callbacks(job: BridgeJob, started: float) -> list[Callback]:
    train = job.train
    wanted = [EndJob(Share(train, started), train.save_at_end)]
    if train.start_step and not job.has("data_callback"):
        raise SetupError("train.start_step needs Bridge 0.5. Remove it, or use the image 26.06.")
    if (train.start_step or train.weights_only) and latest_step(job) is None:
        wanted.append(StartAtStep(train.start_step))
    return wanted


class EndJob(Callback):
    def __init__(self, share: Share, save_at_end: bool) -> None:
        self._share = share
        self._save_at_end = save_at_end

    def on_train_step_start(self, context: Any) -> None:
        self._share.start_step()

    def on_train_step_end(self, context: Any) -> None:
        cfg, done = context.state.cfg, context.state.train_state.step + 1
        is_over = self._share.end_step(_on_any_rank)
        if is_over and done < cfg.train.train_iters:
            cfg.train.exit_interval = done  # Bridge then saves and leaves
        is_due = cfg.checkpoint.save_interval and done % cfg.checkpoint.save_interval == 0
        if (is_over or done == cfg.train.train_iters) and not (self._save_at_end or is_due):
            cfg.checkpoint.save = None


def _on_any_rank(is_true: bool) -> bool:
    count = torch.tensor([int(is_true)], device="cuda")
    torch.distributed.all_reduce(count)
    return bool(count.item())


class StartAtStep(Callback):
    """Move the step count, the data and the learning rate to where that many steps leave them."""

    def __init__(self, step: int) -> None:
        self._step = step

    def on_data_init_start(self, context: Any) -> None:
        samples = self._step * context.state.cfg.train.global_batch_size
        state = context.state.train_state
        state.step, state.consumed_train_samples = self._step, samples
        update_num_microbatches(samples)
        context.scheduler.step(samples - context.scheduler.num_steps)
