"""Make a recipe a timing run: a few steps, with no validation, checkpoints or loggers."""

from typing import Any

from ...worker.index import has_index_for
from ...worker.paths import at
from .job import BridgeJob

# These reach the user's real run, or would end a job early. Each release has some of them.
_OUTSIDE = {
    "checkpoint": (
        *("save", "load", "ckpt_step", "exit_on_missing_checkpoint", "override_ckpt_iteration"),
        *("non_persistent_ckpt_type", "non_persistent_save_interval", "replication"),
        *("save_retain_interval", "ckpt_convert_format", "ckpt_pg_tensors_cache_create"),
    ),
    "logger": (
        *("tensorboard_dir", "save_config_filepath", "log_progress", "moe_routing_trace_path"),
        *("wandb_project", "mlflow_experiment", "comet_project", "enable_one_logger"),
        *("otel_enabled", "skip_train_metrics_log"),
    ),
    "train": ("exit_interval", "exit_duration_in_mins"),
    "profiling": ("use_nsys_profiler", "use_pytorch_profiler", "record_memory_history"),
    "rerun_state_machine": ("result_rejected_tracker_filename",),
    "dist": ("flight_recorder_dump_path",),
    "ft": ("enable_ft_package",),
    "tensor_inspect": ("enabled",),
}


def keep_to_job(cfg: Any) -> None:
    """It logs each step, and touches nothing of the real run."""
    for section, names in _OUTSIDE.items():
        owner = at(cfg, section)
        for name in names:
            if value := at(owner, name):
                setattr(owner, name, False if value is True else None)
    cfg.model.config_logger_dir = cfg.optimizer.config_logger_dir = ""
    cfg.logger.log_interval = 1


def validation_of(cfg: Any) -> Any:
    """Bridge 0.3 has these fields among those of training."""
    return getattr(cfg, "validation", cfg.train)


def adapt(cfg: Any, job: BridgeJob) -> None:
    keep_to_job(cfg)
    train = cfg.train
    samples = train.train_samples or (train.train_iters or 0) * train.global_batch_size
    if samples >= job.steps * train.global_batch_size and has_index_for(job, samples):
        train.exit_interval = job.steps
    elif train.train_samples:
        train.train_samples = job.steps * train.global_batch_size
    else:
        train.train_iters = job.steps
    train.num_epochs = train.eval_iters = train.rampup_batch_size = None
    if at(train, "step_batch_size_schedule"):
        train.step_batch_size_schedule = None
    validation = validation_of(cfg)
    validation.eval_iters = 0
    validation.eval_global_batch_size = validation.eval_micro_batch_size = None
    cfg.checkpoint.async_save = False

    if job.profile:  # Bridge's log counts from 1, and its profiler from 0, up to the end
        profiling = cfg.profiling
        profiling.use_nsys_profiler = True
        profiling.profile_step_start = max(job.profile.start_step - 1, 0)
        profiling.profile_step_end = max(job.profile.end_step, 1)
        profiling.profile_ranks = job.profile.ranks
