"""The manual's commands and examples work, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import nemo_tune
from tests.frameworks.nemo.worker.forking import require_nemo
from tests.studies import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
# The jobs of models that need GPUs only log steps. Those on CPU run real NeMo.
JOB_PYTHON = """\
for step in $(seq 0 100); do echo "global_step: $step | train_step_timing in s: 1.5"; done"""


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), flags=re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def pages_with(*languages):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, *languages)], ids=lambda page: page.name
    )


@pytest.fixture
def clone(tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("runs")
    shutil.copytree(ROOT / "studies", (folder := tmp_path / "clone") / "studies", ignore=ignore)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pages_with("sh", "python")
def test_the_commands_and_programs_run(page, clone, wrap, request):
    text = "".join(text for _, text in blocks(page, "sh"))
    if "cpu-lora" in text:
        require_nemo()
    if "init llama3_8b" in text:
        request.getfixturevalue("slurm")
        wrap("python", JOB_PYTHON)
        wrap("nvidia-smi", "echo 'NVIDIA H100 80GB HBM3, 81559'")
        wrap("nsys", "true")
    # These would take the machine over. test_real_nemo, test_install and CI really run them.
    wrap("make", f'exec $real -n -C {ROOT} "$@"')
    wrap("pip", f'cd {ROOT} && exec $real "$@" --dry-run --no-deps -q')
    for language, text in blocks(page, "sh", "python"):
        runner = ["bash", "-euo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run([*runner, "-c", text], capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


@pages_with("yaml")
def test_the_study_files_are_valid(page, clone, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "any")
    least = {"workload": {"recipe": "llama3_8b"}, "cluster": {"executor": "slurm", "gpu": "h100"}}
    for _, text in blocks(page, "yaml"):
        given = YAML(typ="safe").load(text)
        study = given if "name" in given else {"name": "example", **least, **given}
        nemo_tune.load(study)
        assert "name" not in given or len(nemo_tune.plan(nemo_tune.load(study)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
