"""The worker's entry: `main([job.json])`, once for each GPU, with torchrun's variables set."""

import importlib
import time
from collections.abc import Sequence
from pathlib import Path

from ...megatron.worker.environment import environment
from ...worker.entry import importing, run_job
from ...worker.job import Action
from ...worker.messages import is_first_rank, say
from .checkpoints import is_finished
from .job import BridgeJob

_PACKAGES = {"bridge": "megatron-bridge", "megatron_core": "megatron-core"}


def main(arguments: Sequence[str]) -> None:
    started = time.monotonic()
    run_job(BridgeJob, arguments, lambda job: _do(job, started))


def load_bridge(cpu: bool) -> None:
    fix = "Use NeMo's image 26.02 or later, or set cluster.python."
    with importing("Megatron-Bridge 0.3 or later", fix):
        if cpu:
            importlib.import_module(".cpu_shim", __package__).install()
        importlib.import_module(".preparing", __package__)


def _do(job: BridgeJob, started: float) -> None:
    if job.action == Action.TRAIN and is_finished(job):
        print(f"The experiment has already reached step {job.train.steps}.")
        return
    load_bridge(job.cpu)

    from . import preparing, running

    try:
        if job.action in (Action.BENCHMARK, Action.TRAIN, Action.VERIFY):
            cfg, job, changed = running.job_recipe(job)
            running.set_variables(cfg)  # CUDA reads some of them once, when it is first asked
    finally:  # settings that rest on a stand-in may fail, and the description then tells why
        if is_first_rank():
            say("environment", environment(job.cpu, _PACKAGES))
        if is_first_rank() and job.action == Action.BENCHMARK and job.describes:
            running.with_benchmarks(job).leave_description()
    if job.action == Action.DESCRIBE:
        say("result", running.checked_description(job))
    elif job.action == Action.IMPORT_CHECKPOINT:
        preparing.fetch_checkpoint(job)
    elif job.action == Action.PREPARE_DATA:
        preparing.prepare_data(job)
    else:
        if is_first_rank():
            Path(job.folder, "config.diff").write_text(changed, "utf-8")
        running.run(cfg, job, started)
