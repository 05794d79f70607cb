"""The Python that has Megatron-Bridge and Megatron Core, which NeMo's environment cannot hold."""

import os

import pytest

from tests.studies import ROOT, lacking

CPU_SHIM = ROOT / "nemo_tune/frameworks/bridge/worker/cpu_shim.py"


@pytest.fixture(scope="session")
def bridge_python():
    """Its path, as text."""
    folder = ROOT / (os.environ.get("BRIDGE_ENV") or ".venv-bridge")
    if not any(folder.glob("lib/python3*/site-packages/megatron/bridge")):
        lacking(f"{folder} has no Megatron-Bridge: run tests/environments/bridge {folder}")
    return str(folder / "bin" / "python")
