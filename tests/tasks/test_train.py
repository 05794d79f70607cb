"""`train` and `profile`, with a stand-in for NeMo's Python. test_real_nemo.py really trains."""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from nemo_tune import InputError
from nemo_tune.cli import main
from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.nemo import Nemo
from nemo_tune.spec import read
from nemo_tune.storage import read_study
from nemo_tune.tasks.train import train
from tests.servers import shell
from tests.studies import NEMO_TUNE, SLURM, TINY_LLAMA, until

# It times a benchmark, and does what the file `training` says in a training job.
PYTHON = """#!/bin/bash
folder=$(dirname "$0")
if grep -q '"action": "train"' "$2"; then
  [ "$RANK" = 0 ] || exec sleep "$(cat "$folder/training")00"
  basename "$(dirname "$2")" >>"$folder/trained"
  exit "$(cat "$folder/training")"
fi
for step in $(seq 0 100); do echo "global_step: $step | train_step_timing in s: 1"; done
"""


@pytest.fixture
def tuned(new_study, tmp_path):
    (python := tmp_path / "python").write_text(PYTHON)
    python.chmod(0o755)

    def tune(cluster=None, **sections):
        study = new_study(
            search={"confirm": 0},
            workload=TINY_LLAMA | {"data": "mock"},
            space={"switches": "recipe", "cp": 1, "micro_batch_size": [1, 2, 3]},
            cluster={"python": python, "gpus_per_node": 1} | (cluster or {}),
            **sections,
        )
        assert study.run().winner
        return study

    return tune


def jobs(study, pattern):
    return [
        json.loads(file.read_text()) for file in sorted(study.output.glob(f"{pattern}/job.json"))
    ]


@pytest.mark.parametrize(("given", "kept"), [([5, 6, 7], {5, 6}), ([5], {5}), ([], set())])
def test_extra_seeds_are_dropped_and_missing_ones_generated_once(tuned, tmp_path, given, kept):
    (tmp_path / "training").write_text("0")
    study = tuned(train={"experiments": 2, "seeds": given})
    for _ in range(2):
        train(study.spec, None, False)
    seeds = [job["seed"] for job in jobs(study, "train/*/launch-*/*/*")]
    assert len(seeds) == 4 and len(set(seeds)) == 2 and set(seeds) >= kept
    assert set(json.loads(next(study.output.glob("train/*/seeds.json")).read_text())) == set(seeds)


def test_a_long_run_on_mock_data_must_be_asked_for(tuned, tmp_path, caplog):
    (tmp_path / "training").write_text("0")
    study = tuned({"gpu": "h100"})
    study.edit(workload={"data": None})
    train(study.spec, None, True)
    assert "Without --dry-run, this is refused" in caplog.text
    with pytest.raises(InputError, match=r"mock data\. Give workload\.data\.files"):
        train(study.spec, None, False)
    assert not (tmp_path / "trained").exists()
    train(read(study.file, ["workload.data=mock"]), None, False)
    assert (tmp_path / "trained").exists()


@pytest.mark.parametrize(
    ("more", "is_mock"),
    [
        ({}, False),
        ({"checkpoint": "org/model"}, True),
        ({"data": "squad", "checkpoint": "org/model"}, False),
    ],
)
def test_fine_tuning_keeps_the_recipes_real_data_only_with_its_weights(more, is_mock):
    workload = {"recipe": "llama3_8b", "task": "lora", **more}
    spec = read({"workload": workload, "cluster": {"executor": "slurm", "gpu": "h100"}})
    assert framework_of(spec).trains_on_mock_data(None) == is_mock


def test_a_dry_run_writes_the_chain_of_a_named_trial_and_submits_nothing(tuned, slurm):
    plan = {"seeds": 1, "jobs": 2, "time": "2:00:00", "start_from": "/ckpt", "start_step": 9}
    study = tuned(SLURM, train=plan)
    number = next(r.number for r in study.records() if r.settings.micro_batch_size == 2)
    assert study.cli("train", "--dry-run", "--trial", number).returncode == 0
    first, second = jobs(study, "train/*/dry-run/*/*")
    assert first["train"] == second["train"] and first["settings"]["micro_batch_size"] == 2
    assert (first["train"]["start_from"], first["train"]["start_step"]) == ("/ckpt", 9)
    assert "--time=02:00:00" in next(study.output.glob("train/**/job.sbatch")).read_text()
    assert not slurm.jobs()


def test_a_later_release_launches_what_was_measured(tuned, monkeypatch):
    monkeypatch.setattr(Nemo, "environment", lambda *_: {"MEASURED": "1"})
    study = tuned()
    measured, scenario = read_study(study.spec).winner.resolved, Nemo.scenario

    def settle(values, *_):
        values["recompute"] = "full"

    monkeypatch.setattr(Nemo, "scenario", lambda *given: replace(scenario(*given), settle=settle))
    monkeypatch.setattr(Nemo, "environment", lambda *_: {"LATER": "1"})
    for command, *more in (["train", "--dry-run"], ["profile", "--dry-run"], ["retest"]):
        assert main([command, str(study.file), *more, "--set=workload.global_batch_size=48"]) == 0
        [file] = study.output.glob(f"{command}*/**/job.json")
        assert json.loads(file.read_text())["settings"] == {**measured, "global_batch_size": 48}
        task = file.with_name("task.sh").read_text()
        assert "MEASURED=1" in task and "LATER" not in task


def test_what_cannot_train_is_refused(tuned):
    study = tuned()
    invalid = next(record.number for record in study.records() if record.outcome == "invalid")
    for number, changes, said in (
        (invalid, [], "is not valid"),
        (99, [], "no trial 99"),
        (None, ["train.jobs=2", "train.save_at_end=false"], "saves no checkpoint"),
        (None, ["train.start_from=/no/such"], "/no/such does not exist"),
    ):
        with pytest.raises(InputError, match=said):
            train(read(study.file, changes), number, False)


@pytest.mark.parametrize(
    ("status", "trained"), [(0, ["job-1", "job-2", "job-3"]), (1, ["job-1", "job-1"])]
)
def test_a_chain_runs_in_order_and_ends_with_a_job_that_fails_its_retries(
    tuned, slurm, tmp_path, status, trained
):
    (tmp_path / "training").write_text(str(status))
    study = tuned(SLURM | {"gpus_per_node": 2}, train={"jobs": 3, "retries": 1})
    train(study.spec, None, False)
    until(lambda: not shell("squeue -h"))
    assert (tmp_path / "trained").read_text().split() == trained


def test_a_chain_goes_on_after_a_job_that_slurm_ends(tuned, slurm, tmp_path):
    study = tuned(SLURM, train={"jobs": 2, "retries": 0})
    (tmp_path / "python").write_text(f"#!/bin/bash\necho >>{tmp_path}/trained; sleep 100")
    train(study.spec, None, False)
    until((tmp_path / "trained").exists)
    shell(f"scancel {slurm.jobs('R')[0]}")
    until(lambda: (tmp_path / "trained").read_text() == "\n\n")


@pytest.mark.slow
def test_a_profile_wraps_the_chosen_ranks_and_is_no_trial(tuned, wrap, tmp_path):
    wrap("nsys", f'echo "$@" >>{tmp_path}/profiled')
    study = tuned()
    before = study.records()
    assert study.cli("profile", "--steps", "3-5").returncode == 0
    (job,) = jobs(study, "profiles/*")
    assert job["profile"] == {"start_step": 3, "end_step": 5, "ranks": [0]}
    assert f"-o {job['folder']}/rank0 " in (tmp_path / "profiled").read_text()
    assert study.records() == before
    assert "no rank 4" in study.cli("profile", "--ranks", 4).stderr


@pytest.fixture
def endless(tuned, tmp_path):
    """A tuned study whose training jobs run until they are cancelled."""

    def tune(cluster=None, **plan):
        study = tuned(cluster, train=plan | {"checkpoint_folder": tmp_path / "checkpoints"})
        (tmp_path / "python").write_text(f"#!/bin/bash\necho >>{tmp_path}/trained; sleep 600")
        return study

    return tune


def test_a_checkpoint_folder_has_one_writer(endless, slurm, tmp_path):
    study = endless(SLURM, seeds=1, jobs=2)
    train(study.spec, None, False)
    first, second = sorted(slurm.jobs(), key=int)
    shell(f"scancel {first}")
    other = next(r.number for r in study.records() if r.settings.micro_batch_size == 2)
    shutil.copytree(study.folder, tmp_path / "copy")
    for file, changes, number in (
        (study.file, [], None),
        (study.file, ["train.jobs=1"], None),
        (study.file, [], other),
        (tmp_path / "copy/study.yaml", [], None),
    ):
        with pytest.raises(InputError, match=f"already.*scancel .*{second}"):
            train(read(file, changes), number, False)
    assert slurm.jobs() == [second]


def test_an_interrupted_launch_is_completed(endless, slurm, wrap, tmp_path):
    study = endless(SLURM, experiments=3, jobs=2)
    count = f"echo >>{tmp_path}/count; [ $(wc -l <{tmp_path}/count) = 4 ]"
    wrap("sbatch", f'{count} && kill -9 $(cat {tmp_path}/pid) && exit 1; exec $real "$@"')
    with subprocess.Popen([*NEMO_TUNE, "train", study.file]) as killed:
        (tmp_path / "pid").write_text(str(killed.pid))
    assert len(before := slurm.jobs()) == 3
    train(study.spec, None, False)
    assert len(slurm.jobs()) == 6 and set(before) < set(slurm.jobs())
    assert shell("squeue -h -o %E").count("afterany") == 3


@pytest.mark.slow
def test_a_local_run_that_outlives_its_command_still_has_the_folder(endless, tmp_path):
    study = endless(seeds=1)
    with subprocess.Popen([*NEMO_TUNE, "train", study.file]) as killed:
        until((tmp_path / "trained").exists)
        killed.kill()
    try:
        with pytest.raises(InputError, match="already writing"):
            train(study.spec, None, False)
    finally:
        shutil.rmtree(study.output / "train")


def test_of_two_launches_at_one_instant_the_earlier_does_not_train(endless, slurm, tmp_path):
    study = endless(SLURM, seeds=1, retries=0)
    study.edit(cluster={"sbatch": {"hold": True}})
    train(study.spec, None, False)
    (tmp_path / "checkpoints/seed-1.writer.json").write_text('{"label": "launch-later"}')
    shell(f"scontrol release {slurm.jobs()[0]}")
    until(lambda: not slurm.jobs())
    assert "another launch has taken" in next(study.output.glob("train/**/job.log")).read_text()
    assert not (tmp_path / "trained").exists()
