"""The worker's entry: `main([job.json])`, once for each GPU, with torchrun's variables set."""

import io
import json
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from ...worker.job import Action
from ...worker.messages import SetupError, VoidError, is_first_rank, say
from .checkpoints import is_finished
from .environment import environment, load_nemo
from .job import RecipeJob

SETUP_FAULT, VOID = 2, 3  # exit statuses


def main(arguments: Sequence[str]) -> None:
    """Do the job. Returns if it went well, and otherwise raises."""
    started = time.monotonic()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # NeMo does not flush its step lines
    job = RecipeJob.of(json.loads(Path(arguments[0]).read_text("utf-8")))
    try:
        _do(job, started)
    except SetupError as error:
        if error.__cause__ and is_first_rank():
            traceback.print_exception(error.__cause__)
        say("error", str(error))
        raise SystemExit(SETUP_FAULT) from None
    except VoidError:
        raise SystemExit(VOID) from None


def _do(job: RecipeJob, started: float) -> None:
    if job.action == Action.TRAIN and is_finished(job):
        print(f"The experiment has already reached step {job.train.steps}.")
        return
    load_nemo(job.cpu)
    if is_first_rank():
        say("environment", environment(job.cpu))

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
