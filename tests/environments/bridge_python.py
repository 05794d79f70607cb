"""The Python that has Megatron-Bridge and Megatron Core, which NeMo's environment cannot hold."""

import fcntl
import os
import subprocess

import pytest

from tests.studies import ROOT, lacking

CPU_SHIM = ROOT / "nemo_tune/frameworks/bridge/worker/cpu_shim.py"
_BOTH = ["tokenizers==0.22.2", "httpx==0.29.0", "httpcore==1.0.9"]
RELEASES = {
    "0.6": [
        *("megatron-bridge==0.6.2", "megatron-core==0.19.2", "transformers==5.12.1"),
        *("huggingface-hub==1.33.0", "diffusers==0.38.0", *_BOTH),
    ],
    "0.3": [
        *("megatron-bridge==0.3.1", "megatron-core==0.16.1", "transformers==4.57.6"),
        *("huggingface-hub==0.36.0", "datasets==4.4.1", *_BOTH),
    ],
}


@pytest.fixture(scope="session")
def bridge_python():
    """Its path, as text."""
    folder = ROOT / (os.environ.get("BRIDGE_ENV") or ".venv-bridge")
    if not any(folder.glob("lib/python3*/site-packages/megatron/bridge")):
        lacking(f"{folder} has no Megatron-Bridge: run tests/environments/bridge {folder}")
    return str(folder / "bin" / "python")


@pytest.fixture(scope="session")
def bridge_release(bridge_python, pytestconfig):
    """The folder of an image's Bridge, to lay over that Python's. It is installed once."""

    def installed(release):
        folder = pytestconfig.cache.mkdir(f"bridge-{release}")
        install = [bridge_python, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
        install += ["--upgrade", "--target", str(folder / "packages"), *RELEASES[release]]
        with (folder / "installed").open("a+") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            mark.seek(0)
            if mark.read().split() != RELEASES[release]:
                subprocess.run(install, check=True)
                mark.truncate(0)
                mark.write(" ".join(RELEASES[release]))
        return folder / "packages"

    return installed
