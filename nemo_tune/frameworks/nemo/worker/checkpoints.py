"""Find the checkpoint that an experiment continues from."""

import re
from pathlib import Path

from .job import NemoJob

FILE_NAME = "{model_name}--{val_loss:.2f}-{step}-{consumed_samples}"


def latest(job: NemoJob) -> tuple[int, Path] | None:
    """The experiment's whole checkpoint with the most steps done, and their number."""
    found = []
    for path in Path(job.train.checkpoint_folder).glob("*-step=*"):
        step = re.search(r"-step=(\d+)", path.name)
        is_unfinished = (
            Path(f"{path}-unfinished").exists() or Path(f"{path.resolve()}-unfinished").exists()
        )
        if step and (path / "weights").is_dir() and not is_unfinished:
            found.append((int(step[1]), path))
    return max(found, default=None)


def is_finished(job: NemoJob) -> bool:
    steps, newest = job.train.steps, latest(job)
    return bool(steps and newest and newest[0] >= steps)
