"""Make an exported recipe one stretch of its real run, in folders of ours."""

from dataclasses import replace
from typing import Any

from megatron.bridge.training.callbacks import Callback
from megatron.bridge.training.utils.checkpoint_utils import checkpoint_exists

from ...worker.job import Stretch
from ...worker.messages import SetupError
from . import benchmark
from .job import BridgeJob
from .workload import vocab_size


def adapt(cfg: Any, job: BridgeJob, stretch: Stretch) -> None:
    """The run keeps its length, on which its learning rates and its data's order depend."""
    checkpoint = cfg.checkpoint
    weights = stretch.load or checkpoint.load
    benchmark.keep_to_job(cfg)
    cfg.train.exit_interval = stretch.steps
    cfg.logger.log_memory_interval = 1  # an unbalanced router's peak comes late
    if stretch.save:
        checkpoint.save, checkpoint.save_interval = stretch.save, stretch.steps
    if stretch.resumes and not checkpoint.save_optim:
        raise SetupError("checkpoint.save_optim is off, so the optimizer would start again.")
    if stretch.resumes:
        checkpoint.load, checkpoint.finetune = stretch.load, False
        checkpoint.load_optim = checkpoint.load_rng = True
    elif not cfg.peft and (stretch.load or checkpoint_exists(weights)):
        checkpoint.pretrained_checkpoint = weights
    if getattr(cfg.dataset, "dataloader_type", None) == "cyclic":
        cfg.dataset.dataloader_type = "single"  # the other's order follows dp and the micro batch
    if stretch.vocab_tp:
        vocab = vocab_size(replace(job, settings={**job.settings, "tp": stretch.vocab_tp}))
        if vocab % job.knob("tp") == 0:
            cfg.model.vocab_size = vocab


class ValidateAtEnd(Callback):
    """The interval changes only now, so that the data's index is the real run's."""

    def on_train_step_end(self, context: Any) -> None:
        cfg, done = context.state.cfg, context.state.train_state.step + 1
        if done == cfg.train.exit_interval:
            validation = benchmark.validation_of(cfg)
            validation.eval_interval, validation.start_eval_at_iter = done, None
