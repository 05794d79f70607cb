"""What test_releases.py asks of a NeMo. Unlike live.py, it imports nothing that one may lack."""

from nemo_tune.frameworks.nemo.worker import running
from nemo_tune.frameworks.nemo.worker.job import NemoJob


def diffs(jobs):
    """What each job changes in its recipe. A path that the recipe lacks raises."""
    return [running.job_recipe(NemoJob.of(job))[2] for job in jobs]
