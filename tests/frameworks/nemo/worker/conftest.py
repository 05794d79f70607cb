import functools

import pytest

from .forking import NemoServer
from .jobs import run_job, tiny_job


def pytest_collection_modifyitems(items):
    for item in items:
        if "nemo" in item.fixturenames:
            item.add_marker(pytest.mark.nemo)


@pytest.fixture(scope="session")
def nemo(tmp_path_factory):
    with NemoServer(tmp_path_factory.mktemp("nemo")) as server:
        yield server


@pytest.fixture(scope="session")
def run(nemo, tmp_path_factory):
    """Runs a job in the worker."""
    parent = tmp_path_factory.mktemp("jobs")
    return lambda job, **options: run_job(nemo, job, parent, **options)


@pytest.fixture(scope="session")
def sample(nemo, tmp_path_factory):
    """The path of the input that the function of this name in samples.py makes."""
    return functools.cache(
        lambda name: nemo.value(f".samples:{name}", tmp_path_factory.mktemp(name))
    )


@pytest.fixture(scope="session")
def fine_tuning(run, sample, tmp_path_factory):
    """Makes jobs on imported weights and packed or plain SQuAD, each prepared by the worker."""
    workload = {
        "task": "lora",
        "checkpoint": sample("hf_checkpoint"),
        "data": {"source": sample("squad_file"), "packed": True},
        "seq_length": 64,
    }
    folder = tmp_path_factory.mktemp("prepared")
    prepared = {"checkpoint": str(folder / "checkpoint"), "data": str(folder / "data")}
    for action, output in zip(
        ("import_checkpoint", "prepare_data"), prepared.values(), strict=True
    ):
        ran = run(tiny_job(workload=workload, action=action, output=output, prepared=prepared))
        assert ran.status == 0, ran.log

    def job(task="lora", packed=False, settings=None, ranks=1, changed=None, **more):
        own = {"task": task, "data": workload["data"] | {"packed": packed}, **(changed or {})}
        return tiny_job(settings, ranks, workload | own, prepared=prepared, **more)

    return job
