"""The two promises, held against each release as git has it: its manual, studies and code."""

import json
import os
import subprocess
import sys

import pytest

import nemo_tune
from tests.manual import JOB_PYTHON, blocks, load_blocks, pages_in, run_blocks
from tests.studies import NEMO_TUNE, ROOT, lacking, until

RELEASES = ["f8d55f7"]
PAGES_TO_RUN = [
    "README",
    "cloudai",
    "cluster",
    "python",
    "results",
    "search",
    "study-file",
    "training",
]


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        lacking(f"this copy lacks the commit {request.param}. Use a full clone")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def as_released(release):
    """Options for a process that runs the release's own code."""
    return {"cwd": release, "env": os.environ | {"PYTHONPATH": str(release)}}


@pytest.mark.parametrize("name", PAGES_TO_RUN)
def test_its_commands_and_programs_still_run(release, name, request):
    pages = {page.stem: page for page in pages_in(release) if blocks(page, "sh", "python")}
    assert pages.keys() <= set(PAGES_TO_RUN)
    run_blocks(pages[name], release, request)


def test_its_manuals_study_files_are_still_valid(release, request, tmp_path):
    (pages := tmp_path / "pages.md").write_text("".join(p.read_text() for p in pages_in(release)))
    load_blocks(pages, release, request)


def test_its_studies_still_hold_every_candidate_that_they_held(release, monkeypatch):
    files = sorted(map(str, release.glob("studies/**/*.yaml")))
    files = [file for file in files if "/clusters/" not in file]
    program = (
        "import json, sys, nemo_tune as n; "
        "print(json.dumps([n.plan(n.load(f)).to_json(orient='records') for f in sys.argv[1:]]))"
    )
    command = [sys.executable, "-c", program, *files]
    then = subprocess.run(command, capture_output=True, check=True, **as_released(release)).stdout
    for file, text in zip(files, json.loads(then), strict=True):
        before = json.loads(text)
        knobs = [name for name in before[0] if name not in ("step_time_s", "memory_gb", "fits")]
        now = json.loads(nemo_tune.plan(nemo_tune.load(file)).to_json(orient="records"))
        held = {tuple(row.get(knob) for knob in knobs) for row in now}
        assert held >= {tuple(row[knob] for knob in knobs) for row in before}, file


def test_a_job_that_it_left_running_is_adopted(release, new_study):
    study = new_study(trainer={"pace": 0.05})
    driver = study.start(**as_released(release))
    until(study.launches)
    driver.kill()
    driver.wait()
    assert study.run().winner.settings == {"tp": 1}
    assert study.launched() == [1, 2]


@pytest.mark.parametrize(
    "space",
    [None, {"tp": [2, 4], "recompute": "selective", "model.config.recompute_modules": ["mlp"]}],
    ids=["the default space", "a dotted path"],
)
def test_its_recipe_study_goes_on_as_it_began(release, new_study, tmp_path, space):
    (python := tmp_path / "python").write_text(f"#!/bin/bash\n{JOB_PYTHON}")
    python.chmod(0o755)
    study = new_study(
        workload={"recipe": "llama3_8b"},
        space=space,
        cluster={"gpu": "h100", "gpus_per_node": 4, "python": str(python)},
        search={"budget": {"trials": 2}},
    )

    def jobs(**options):
        """Each job's settings and variables, after a run with a budget of four."""
        words = ["optimize", study.file, "--set=search.budget.trials=4"]
        subprocess.run([*NEMO_TUNE, *words], check=True, capture_output=True, **options)
        return [
            (
                json.loads((folder / "job.json").read_text())["settings"],
                [line for line in (folder / "task.sh").read_text().split("\n") if "export" in line],
            )
            for folder in sorted(study.output.glob("trials/*"))
        ]

    assert study.cli("optimize", **as_released(release)).returncode == 0
    study.output.rename(begun := tmp_path / "begun")
    wholly_released = jobs(**as_released(release))
    study.output.rename(tmp_path / "released")
    begun.rename(study.output)
    before = study.records()
    assert jobs() == wholly_released
    assert study.records()[: len(before)] == before


def test_what_its_runner_measured_is_not_launched_again(release, new_study):
    study = new_study(cluster={"env": {"NCCL_DEBUG": "INFO"}})
    program = f"""
import nemo_tune, optuna
runner = nemo_tune.Runner(nemo_tune.load("{study.file}"))
url = "sqlite:///{study.folder}/own.db"
own = optuna.create_study(storage=url, study_name="a", load_if_exists=1)
own.optimize(lambda trial: runner.run(trial, tp=2).step_time_s, n_trials=1)"""
    for options in (as_released(release), {}):
        subprocess.run([sys.executable, "-c", program], check=True, **options)
    assert study.launched() == [2]
