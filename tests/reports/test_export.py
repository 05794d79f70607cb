import csv
import io
import json
import subprocess

import pytest

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks.nemo.catalogue import description_of
from nemo_tune.reports.export import export, trials_frame
from nemo_tune.spec import read
from nemo_tune.storage import read_study


def exported(file, format):
    return export(read_study(spec := read(file)), spec, format)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_csv_and_json_hold_every_trial(replayed):
    table, trials = rows(exported(replayed, "csv")), json.loads(exported(replayed, "json"))
    assert [int(row["number"]) for row in table] == [t["number"] for t in trials] == [*range(7)]
    assert sorted(float(row["step_time_s"] or 0) for row in table) == [0, 0, 0, 8, 9, 12, 30]
    [oom] = [trial for trial in trials if trial["outcome"] == "oom"]
    assert oom["settings"] == {"tp": 1, "micro_batch_size": 2, "precision": "bf16"}
    assert oom["step_time_s"] is oom["value"] is None
    assert {row["timings"] for row in table + trials} == {"replayed"}


def test_the_trajectory_rewards_only_results(study_of, trial):
    stopped = trial(settings={"tp": 2}, outcome="stopped", screened_step_time_s=5.0)
    assert rows(export(study_of(trial(4.0), stopped, trial()), None, "trajectory")) == [
        {"step": "0", "action": '{"tp": 1}', "observation": "4.0", "reward": "0.25"},
        {"step": "1", "action": '{"tp": 2}', "observation": "", "reward": "-1"},
    ]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", "\x1b[0m=1"])
def test_a_formula_stays_text_and_a_number_a_number(study_of, trial, text):
    record = trial(1.0, {"env.A": text, "env.B": "-1", "a.b": -0.5}, reason=text, values=(-2.0,))
    [row] = rows(export(study_of(record), None, "csv"))
    assert row["reason"][0] == row["env.A"][0] == "'"
    assert (row["env.B"], row["a.b"], row["value"]) == ("-1", "-0.5", "-2.0")


def test_no_cell_of_a_real_study_is_a_formula(unruly):
    table = rows(exported(unruly, "csv"))
    assert "'=1+1" in [row["env.NOTE"] for row in table]
    assert not any(cell.startswith("=") for row in table for cell in row.values())


def test_a_commands_winner_is_a_line_that_a_shell_runs(unruly):
    line = exported(unruly, "overrides")
    assert line.startswith("NOTE=")
    log = subprocess.check_output(line, shell=True, cwd=unruly.parent, text=True).splitlines()
    assert len(log) == 101
    assert log[-1].endswith("in s: 1")


def test_a_tables_winner_is_its_settings(replayed):
    assert exported(replayed, "overrides") == "tp=2 micro_batch_size=1 precision=fp8\n"


def test_a_recipes_winner(study_of, trial):
    defaults = description_of("llama3_8b", "pretrain")["defaults"]
    given = {"CUDA_DEVICE_MAX_CONNECTIONS": "7"}  # not what the framework would choose today
    winner = trial(1.0, defaults | {"tp": 4, "precision": "fp8", "nodes": 2}, variables=given)
    study = study_of(trial(2.0, defaults), winner, name="coding: x\nraise", defaults=defaults)
    spec = read({"workload": {"recipe": "llama3_8b"}, "cluster": study.state.spec["cluster"]})
    recipe = export(study, spec, "recipe")
    compile(recipe.encode(), "winner.py", "exec")
    assert "tensor_model_parallel_size = 4" in recipe
    assert "num_nodes = 2" in recipe and "CUDA_DEVICE_MAX_CONNECTIONS=7" in recipe
    assert "# The winner changes the numerics" in recipe
    assert "trainer.strategy.tensor_model_parallel_size=4" in export(study, spec, "overrides")
    assert "# Bind each rank to its GPU's NUMA node" in recipe


def test_what_cannot_be_exported(study_of, trial, unruly, replayed):
    for file in (unruly, replayed):
        with pytest.raises(StudyError, match="Use --format overrides"):
            exported(file, "recipe")
    with pytest.raises(StudyError, match="no winner"):
        export(study_of(trial(outcome="oom")), None, "overrides")
    with pytest.raises(InputError, match="Did you mean csv"):
        export(study_of(), None, "cvs")


def test_the_frame(study_of, trial):
    records = study_of(trial(2.0), trial(settings={"tp": 2, "pp": 2}, outcome="oom")).records
    frame = trials_frame(records)
    assert frame.tp.tolist() == [1, 2]
    assert frame.outcome.tolist() == ["ok", "oom"]
    assert frame.nsmallest(1, "step_time_s").number.tolist() == [0]
    assert frame.mfu.dtype == float
    assert "step_time_s" in trials_frame([])
