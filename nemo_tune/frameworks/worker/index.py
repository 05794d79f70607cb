"""What Megatron has already built in a folder of data indexes."""

import json
from contextlib import suppress
from pathlib import Path

from .job import JobSpec


def has_index_for(job: JobSpec, samples: int) -> bool:
    """Whether the user's folder has the index of a run of this length.

    An index is for one number of samples. A trial that asks for the real run's builds nothing.
    """
    folder = job.workload["data"]["index_folder"]
    for file in Path(folder).glob("*-train-description.txt") if folder else ():
        with suppress(OSError, ValueError):
            described = json.loads(file.read_text("utf-8"))
            if samples == described.get("size", described.get("num_samples")):  # a blend's, or not
                return True
    return False
