import re
import shutil

import pytest

from nemo_tune.run import run_study
from nemo_tune.spec import read
from nemo_tune.spec.values import parse_duration_s
from nemo_tune.tasks.plan import dry_run, dry_run_notes, known_space, ranked_candidates
from tests.studies import ROOT


def spec_of(folder, *changes):
    study = {
        "name": "test",
        "workload": {"recipe": "llama3_8b"},
        "cluster": {"executor": "slurm", "gpu": "h100", "nodes": 1},
        "space": {"tp": [1, 2, 4], "cp": 1, "micro_batch_size": [1, 2]},
        "output": folder,
    }
    return read(study, changes)


def planned(spec):
    return ranked_candidates(known_space(spec))


def test_the_figures_of_the_long_run(tmp_path):
    assert not {"days", "cost"} & planned(spec_of(tmp_path))[0].figures().keys()
    spec = spec_of(tmp_path, "workload.tokens=2T", "cluster.price_per_gpu_hour=2.5")
    figures = planned(spec)[0].figures()
    rate = 512 * 8192 / figures["step_time_s"] / 8
    assert figures["tokens_per_second_per_gpu"] == pytest.approx(rate)
    assert figures["days"] == pytest.approx(2e12 / rate / 8 / 86400)
    assert figures["cost"] == pytest.approx(figures["days"] * 24 * 8 * 2.5)
    assert 200 < figures["tflops_per_gpu"] < 989


def test_the_border_of_fitting_is_marked(tmp_path):
    figures = [each.figures() for each in planned(spec_of(tmp_path, "space.cp=auto"))]
    assert {each["on_border"] for each in figures} == {False, True}
    assert all(each["on_border"] == (72 <= each["memory_gb"] <= 88) for each in figures)


def test_settings_name_fsdp_even_where_no_knob_of_the_space_does(tmp_path):
    assert "fsdp" not in planned(spec_of(tmp_path))[0].settings()
    spec = spec_of(tmp_path, "workload.overrides={trainer.strategy.fsdp: megatron}")
    assert planned(spec)[0].settings()["fsdp"] is True


@pytest.mark.slow
def test_a_studys_own_trials_correct_its_plan(tmp_path):
    shutil.copytree(ROOT / "studies" / "synthetic-512-gpus", tmp_path, dirs_exist_ok=True)
    spec = read(tmp_path / "study.yaml", ["search.budget.trials=3", f"output={tmp_path}/out"])
    assert planned(spec)[0].interval_s is None
    winner = run_study(spec).winner
    [after] = (each for each in planned(spec) if each.candidate.resolved == winner.resolved)
    low, high = after.figures()["step_time_interval_s"]
    assert low < after.estimate.step_time_s < high
    assert after.estimate.step_time_s == pytest.approx(winner.values[0], rel=0.05)


@pytest.mark.slow
def test_a_dry_run_writes_the_starting_points_first_with_their_time_limits(tmp_path):
    spec = spec_of(tmp_path, "search.start_with=[{tp: 8}]")
    space, written = known_space(spec), dry_run(spec)
    starts = [*space.requested(), space.recommended(), space.baseline()]
    assert [candidate for _, candidate in written[:3]] == starts
    for each in planned(spec):
        [folder] = (folder for folder, candidate in written if candidate == each.candidate)
        limit = re.search(r"--time=(\S+)", (folder / "job.sbatch").read_text())[1]
        needed_s = 1200 + 3 * 101 * each.estimate.step_time_s
        assert parse_duration_s(limit) == pytest.approx(needed_s, abs=60)


def test_a_dry_run_says_that_only_a_job_knows_what_performance_mode_sets(tmp_path):
    assert not any("provisional" in note for note in dry_run_notes(spec_of(tmp_path)))
    spec = spec_of(tmp_path, "workload.arguments={performance_mode: true}")
    assert any("provisional" in note for note in dry_run_notes(spec))
