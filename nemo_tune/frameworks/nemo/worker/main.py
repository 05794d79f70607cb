"""The worker's entry: `main([job.json])`, once for each GPU, with torchrun's variables set."""

import sys
import time
from collections.abc import Sequence

from ...megatron.worker.environment import environment
from ...worker.entry import run_job
from ...worker.job import Action
from ...worker.messages import is_first_rank, say
from .checkpoints import is_finished
from .job import NemoJob
from .known_paths import require_paths
from .loading import PACKAGES, load_nemo


def main(arguments: Sequence[str]) -> None:
    """The job's file. For `describe`, then the dotted paths that the study sets."""
    run_job(NemoJob, arguments, lambda job: _do(job, arguments[1:]))


def _do(job: NemoJob, paths: Sequence[str]) -> None:
    started = time.monotonic()
    if job.action == Action.TRAIN and is_finished(job):
        print(f"The experiment has already reached step {job.train.steps}.")
        return
    load_nemo(job.cpu)
    if is_first_rank():
        say("environment", environment(job.cpu, PACKAGES))

    from . import preparing, running  # these import NeMo

    if job.action == Action.DESCRIBE:
        recipe, job = running.described(job)
        require_paths(recipe, paths)
        say("result", job.description)
    elif job.action == Action.IMPORT_CHECKPOINT:
        preparing.import_checkpoint(job)
    elif job.action == Action.PREPARE_DATA:
        preparing.prepare_data(job)
    else:
        running.run(job, started)


if __name__ == "__main__":
    main(sys.argv[1:])
