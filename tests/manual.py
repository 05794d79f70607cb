"""Do what a manual's pages say, in a copy of its `studies` folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

import nemo_tune
from tests.frameworks.nemo.worker.forking import require_nemo
from tests.studies import ROOT

# The jobs of models that need GPUs only log steps. Those on CPU run real NeMo.
JOB_PYTHON = """\
for step in $(seq 0 100); do echo "global_step: $step | train_step_timing in s: 1.5"; done"""


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), flags=re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def pages_in(root):
    return [*sorted(root.glob("*.md")), *sorted(root.glob("docs/*.md"))]


def run_blocks(page, root, request):
    _enter_clone(root, request)
    wrap, text = request.getfixturevalue("wrap"), "".join(text for _, text in blocks(page, "sh"))
    if "cpu-lora" in text:
        require_nemo()
    if "init llama3_8b" in text:
        request.getfixturevalue("slurm")
        wrap("python", JOB_PYTHON)
        wrap("nvidia-smi", "echo 'NVIDIA H100 80GB HBM3, 81559'")
        wrap("nsys", "true")
    # These would take the machine over. test_real_nemo, test_install and CI really run them.
    wrap("make", f'exec $real -n -C {ROOT} "$@"')
    wrap("pip", 'test "$*" = "install ."')
    for language, text in blocks(page, "sh", "python"):
        runner = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run([*runner, "-c", text], capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


def load_blocks(page, root, request):
    _enter_clone(root, request).setenv("DB_PASSWORD", "any")
    least = {"workload": {"recipe": "llama3_8b"}, "cluster": {"executor": "slurm", "gpu": "h100"}}
    for _, text in blocks(page, "yaml"):
        given = YAML(typ="safe").load(text)
        study = given if "name" in given else {"name": "example", **least, **given}
        nemo_tune.load(study)
        assert "name" not in given or len(nemo_tune.plan(nemo_tune.load(study)))


def _enter_clone(root, request):
    monkeypatch, folder = map(request.getfixturevalue, ("monkeypatch", "tmp_path"))
    ignore = shutil.ignore_patterns("runs")
    shutil.copytree(root / "studies", folder / "clone" / "studies", ignore=ignore)
    monkeypatch.chdir(folder / "clone")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return monkeypatch
