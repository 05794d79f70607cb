"""Real Apptainer, and an image that is a small folder. It mounts this machine's programs."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.studies import ROOT, lacking

PYTHON = "/image/python"  # only a job that is inside the container finds it
# As an image's ENV lines do, these win over the variables outside.
VARIABLES = "export IN_IMAGE=yes RANK=99 MASTER_PORT=1 HF_TOKEN=images CHOSEN=images\n"


@pytest.fixture
def apptainer(wrap, tmp_path):
    """Puts it on PATH. Returns the keys of `cluster` for the image."""
    folder = ROOT / (os.environ.get("APPTAINER_ENV") or ".venv-apptainer")
    if not (folder / "bin/apptainer").exists():
        lacking(f"{folder} has no Apptainer: run tests/environments/apptainer {folder}")
    wrap("apptainer", f'PATH=$PATH:{folder}/bin exec {folder}/bin/apptainer "$@"')
    image = tmp_path / "image"
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev", "var/tmp", ".singularity.d/env"):
        (image / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (image / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "nsswitch.conf", "ld.so.cache"):
        shutil.copy(f"/etc/{name}", image / "etc")
    shutil.copytree("/etc/alternatives", image / "etc/alternatives", symlinks=True)
    (image / ".singularity.d/env/90-environment.sh").write_text(VARIABLES)
    python = image / PYTHON.lstrip("/")
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    assert not Path(PYTHON).exists()
    programs = dict.fromkeys(["/usr", sys.base_prefix, sys.prefix])
    return {"image": str(image), "mounts": [f"{p}:{p}:ro" for p in programs], "python": PYTHON}
