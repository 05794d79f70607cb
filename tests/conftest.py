import functools
import logging
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests import servers
from tests.environments.apptainer_image import apptainer  # noqa: F401
from tests.environments.bridge_python import bridge_python  # noqa: F401
from tests.frameworks.nemo.worker.forking import require_nemo
from tests.frameworks.warm_python import warm_python
from tests.scheduling import schedule
from tests.studies import ROOT, Study, lacking, until

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before -m selects, and xdist reads the groups
def pytest_collection_modifyitems(items):
    schedule(items)


@pytest.fixture(autouse=True)
def logs_as_at_first():
    """A benchmark's `main` quietens the package, which would hide a later test's warnings."""
    logging.getLogger("nemo_tune").setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def leaves_the_environment_as_it_was():
    """Else a later test fails, and only when both fall to one worker."""
    yield
    for name in ("PATH", "SLURM_CONF"):
        assert os.environ.get(name) == servers.FIRST_ENVIRONMENT.get(name), f"{name} is changed"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Else a test would find the recipes that another has described, or the user has."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data, which CONTRIBUTING.md describes."""
    folder = Path(os.environ.get("PUBLIC_DATA", ROOT.parent / "shared")).absolute()
    if not folder.is_dir():
        lacking(f"the public data is not in {folder}. Set PUBLIC_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def start_server():
    """Enters a server's context until the tests end. In CI, one that cannot start is a failure."""

    def start(context):
        try:
            return stack.enter_context(context)
        except servers.CannotStart as error:
            lacking(str(error))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def python_for(request, start_server):
    """Gives a `cluster.python` that has loaded nemo, bridge or megatron already."""

    @functools.cache
    def python(framework):
        if framework == "nemo":
            require_nemo()
        real = sys.executable if framework == "nemo" else request.getfixturevalue("bridge_python")
        return start_server(warm_python(real, framework))

    return python


@pytest.fixture(scope="session")
def sandbox(start_server):
    return start_server(servers.slurm_sandbox())


@pytest.fixture
def slurm(sandbox, monkeypatch):
    """The Slurm sandbox, idle and healthy."""
    sandbox.use(monkeypatch)
    yield sandbox
    sandbox.reset()
    until(lambda: sandbox.shell("sinfo -h -p gpu -o '%T %D'").split() == ["idle", "4"])


@pytest.fixture
def new_study(tmp_path):
    studies = []

    def new(**sections):
        (folder := tmp_path / f"study{len(studies)}").mkdir()
        studies.append(Study(folder, **sections))
        return studies[-1]

    yield new
    for study in studies:
        for driver in study.drivers:
            driver.kill()
            driver.wait()
        for lock in study.output.glob("trials/*/lock"):
            lock.with_name("cancel").touch()


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Puts a bash script in front of a program, which the script can call as $real."""
    (folder := tmp_path / "bin").mkdir()

    def put(program, script):
        (folder / program).write_text(f"#!/bin/bash\nreal={shutil.which(program)}\n{script}\n")
        (folder / program).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    return put
