import subprocess

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.launch import Job, Site, launcher_for
from nemo_tune.run.retry import Retry
from nemo_tune.spec import read
from tests.studies import SLURM, lacking, until


class Jobs:
    """A launcher as a driver uses it, for a study whose command is some bash."""

    def __init__(self, folder, script="sleep 600", **cluster):
        cluster = SLURM | {"gpus_per_node": 1} | cluster
        workload = {"command": ["bash", "-c", script]}
        spec = read({"name": "t", "workload": workload, "cluster": cluster, "output": folder})
        space = build_space(spec)
        self.site, self.launcher = (site := Site(space.spec)), launcher_for(site, space, "uid")
        self.job = Job("t-0", "trials/0", space.valid[0])
        self.folder = folder / self.job.folder

    def start(self, job=None):
        return Retry().until_done(lambda: self.launcher.submit(job or self.job))

    def status(self, state, job=None):
        """Waits for the job to be in that state."""
        return until(lambda: (s := self.launcher.poll([job or self.job])[0]).state == state and s)

    def log(self):
        return self.launcher.read(self.job, 0).decode()


@pytest.fixture
def new_jobs(tmp_path):
    return lambda *words, folder="a", **options: Jobs(tmp_path / folder, *words, **options)


@pytest.fixture
def small_disk(tmp_path):
    """Where `new_jobs` keeps its output."""
    (folder := tmp_path / "a").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", folder]).returncode:
        lacking("a tmpfs cannot be mounted here")
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)
