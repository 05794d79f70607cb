"""The Python that has Megatron-Bridge and Megatron Core, which NeMo's environment cannot hold."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CPU_SHIM = ROOT / "nemo_tune/frameworks/bridge/worker/cpu_shim.py"


@pytest.fixture(scope="session")
def bridge_python():
    """Its path, as text."""
    folder = ROOT / (os.environ.get("BRIDGE_ENV") or ".venv-bridge")
    if not any(folder.glob("lib/python3*/site-packages/megatron/bridge")):
        reason = f"{folder} has no Megatron-Bridge: run tests/environments/bridge {folder}"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return str(folder / "bin" / "python")
