import pytest

from tests.script.sites import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """With stand-ins for Slurm too, so that a script runs in a moment."""
    every = ("apptainer", "module", "sbatch", "scontrol", "srun", "torchrun")
    return Site(tmp_path, monkeypatch, every)


@pytest.fixture
def cluster_site(slurm, tmp_path, monkeypatch):
    """On real Slurm."""
    return Site(tmp_path, monkeypatch, ("apptainer", "module", "torchrun"))
