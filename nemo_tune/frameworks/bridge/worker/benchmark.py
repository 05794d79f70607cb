"""Make a recipe a timing run: a few steps, with no validation, checkpoints or loggers."""

from typing import Any

from .job import BridgeJob


def adapt(cfg: Any, job: BridgeJob) -> None:
    train, logger = cfg.train, cfg.logger
    if train.train_samples:
        train.train_samples = job.steps * train.global_batch_size
    else:
        train.train_iters = job.steps
    train.exit_interval = train.exit_duration_in_mins = None
    train.num_epochs = train.eval_iters = train.rampup_batch_size = None
    cfg.validation.eval_iters = 0
    cfg.validation.eval_global_batch_size = cfg.validation.eval_micro_batch_size = None
    cfg.checkpoint.save = cfg.checkpoint.load = None
    cfg.checkpoint.async_save = False
    logger.log_interval, logger.skip_train_metrics_log, logger.log_progress = 1, False, False
    logger.tensorboard_dir = logger.save_config_filepath = None
    logger.wandb_project = logger.mlflow_experiment = logger.comet_project = None

    profiling = cfg.profiling
    profiling.use_nsys_profiler, profiling.use_pytorch_profiler = bool(job.profile), False
    if job.profile:  # Bridge's log counts from 1, and its profiler from 0, up to the end
        profiling.profile_step_start = max(job.profile.start_step - 1, 0)
        profiling.profile_step_end = max(job.profile.end_step, 1)
        profiling.profile_ranks = job.profile.ranks
