import functools

import pytest

from tests.environments.bridge_python import bridge_release  # noqa: F401

from .jobs import bridge_server, run_job, tiny_job


@pytest.fixture(scope="session")
def bridge(bridge_python, bridge_release, tmp_path_factory):  # noqa: F811
    """The catalogue's release. Whole studies run on the Python's own, which is later."""
    folder = tmp_path_factory.mktemp("bridge")
    with bridge_server(folder, bridge_python, bridge_release("0.6")) as server:
        yield server


@pytest.fixture(scope="session")
def run(bridge, tmp_path_factory):
    """Runs a job in the worker."""
    parent = tmp_path_factory.mktemp("jobs")
    return lambda job, **options: run_job(bridge, job, parent, **options)


@pytest.fixture(scope="session")
def sample(bridge, tmp_path_factory):
    """The path of the input that the function of this name in NeMo's samples.py makes."""
    return functools.cache(
        lambda name: bridge.value(f"samples:{name}", tmp_path_factory.mktemp(name))
    )


@pytest.fixture(scope="session")
def fine_tuning(run, sample, tmp_path_factory):
    """Makes jobs on a checkpoint and packed or plain SQuAD, which the worker has prepared."""
    workload = {
        "task": "lora",
        "checkpoint": sample("hf_checkpoint"),
        "data": {"source": sample("squad_file"), "packed": True},
        "seq_length": 64,
    }

    @functools.cache
    def prepared(packed):
        folder = str(tmp_path_factory.mktemp("prepared") / "data")
        own = workload | {"data": workload["data"] | {"packed": packed}}
        ran = run(tiny_job(workload=own, action="prepare_data", output=folder))
        assert ran.status == 0, ran.log
        return {"data": folder}

    def job(task="lora", packed=False, settings=None, ranks=1, changed=None, **more):
        own = {"task": task, "data": workload["data"] | {"packed": packed}, **(changed or {})}
        return tiny_job(settings, ranks, workload | own, prepared=prepared(packed), **more)

    return job
