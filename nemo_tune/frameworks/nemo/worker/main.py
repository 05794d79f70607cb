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
from .loading import PACKAGES, load_nemo


def main(arguments: Sequence[str]) -> None:
    run_job(NemoJob, arguments, _do)


def _do(job: NemoJob) -> None:
    started = time.monotonic()
    if job.action == Action.TRAIN and is_finished(job):
        print(f"The experiment has already reached step {job.train.steps}.")
        return
    load_nemo(job.cpu)
    if is_first_rank():
        say("environment", environment(job.cpu, PACKAGES))

    from . import preparing, running  # these import NeMo

    if job.action == Action.DESCRIBE:
        say("result", running.described(job)[1].description)
    elif job.action == Action.IMPORT_CHECKPOINT:
        preparing.import_checkpoint(job)
    elif job.action == Action.PREPARE_DATA:
        preparing.prepare_data(job)
    else:
        running.run(job, started)


if __name__ == "__main__":
    main(sys.argv[1:])
