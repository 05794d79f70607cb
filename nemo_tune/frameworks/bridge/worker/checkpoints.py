"""What the job can tell of a checkpoint from its files."""

import re
from pathlib import Path

from .job import BridgeJob


def latest_step(job: BridgeJob) -> int | None:
    """The steps done by the experiment's newest checkpoint. Bridge notes it once that is whole."""
    note = Path(job.train.checkpoint_folder, "latest_checkpointed_iteration.txt")
    return int(note.read_text()) if note.exists() else None


def is_finished(job: BridgeJob) -> bool:
    return bool(job.train.steps and (latest_step(job) or 0) >= job.train.steps)


def holds_adapters(folder: Path) -> bool:
    """`folder` is one checkpoint, or a run's folder of them."""
    configs = [*folder.glob("run_config.yaml"), *folder.glob("iter_*/run_config.yaml")]
    return any(re.search(r"^peft:$", file.read_text(), re.M) for file in configs)
