"""The public API, as the Python programs of users call it."""

import json
import subprocess
import sys

import optuna
import pytest

import nemo_tune
from tests.studies import SLURM


def test_the_public_names_are_these_and_import_nothing_heavy():
    code = "import nemo_tune, sys; print(*dir(nemo_tune), *{'optuna', 'pandas'} & {*sys.modules})"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert names == [
        *("GuidedSampler", "InputError", "Result", "Runner", "Spec", "StudyError", "__version__"),
        *("compare", "export", "load", "optimize", "plan", "report", "results"),
    ]
    assert all(getattr(nemo_tune, name) for name in names)


def test_a_custom_objective_and_constraint_decide_the_winner(new_study):
    study = new_study(space={"tp": [1, 2, 4]})
    spec = nemo_tune.load(study.file)
    options = {
        "objective": lambda result: result.peak_memory_gb * result.gpus,
        "constraints": [lambda settings: settings.tp <= 2],
    }
    found = nemo_tune.optimize(spec, **options)
    assert isinstance(found, optuna.Study)
    assert (found.best_params, found.best_value) == ({"tp": 2}, 16 * 4)
    frame = nemo_tune.results(found).set_index("tp")
    assert frame.outcome.to_dict() == {1: "ok", 2: "ok", 4: "invalid"}
    assert frame.step_time_s[2] == 2
    nemo_tune.optimize(spec, **options)
    assert study.launched() == [1, 2]


def test_several_values_give_a_front(new_study):
    spec = new_study().spec
    found = nemo_tune.optimize(spec, lambda r: (r.step_time_s, r.peak_memory_gb), values=2)
    assert sorted(trial.values for trial in found.best_trials) == [[1, 32], [2, 16]]


@pytest.mark.parametrize("early_stop", [False, True])
def test_a_custom_objective_stops_losers_only_if_asked(tmp_path, early_stop):
    (table := tmp_path / "table.csv").write_text("tp,status,step_time_s\n1,ok,1\n2,ok,5\n4,ok,9\n")
    study = {"output": str(tmp_path), "cluster": {"executor": "replay", "table": str(table)}}
    found = nemo_tune.optimize(
        nemo_tune.load(study), lambda result: 2 * result.step_time_s, early_stop=early_stop
    )
    assert found.best_value == 2
    assert ("stopped" in set(nemo_tune.results(found).outcome)) == early_stop


def test_compare_takes_loaded_and_optimized_studies(new_study):
    fast, slow = (new_study(space={"tp": tp}).spec for tp in (1, 2))
    nemo_tune.optimize(fast)
    frame = nemo_tune.compare(fast, nemo_tune.optimize(slow))
    assert frame[["change", "verdict"]].values.tolist() == [[0, "same"], [-0.5, "slower"]]
    assert nemo_tune.compare(fast, slow, tolerance=0.6).verdict.tolist() == ["same", "same"]
    with pytest.raises(nemo_tune.InputError, match="argument of its own"):
        nemo_tune.compare([fast, slow])


def test_another_objective_is_not_mixed_with_the_stored_one(new_study):
    spec = new_study(space={"tp": 1}).spec
    nemo_tune.optimize(spec, objective=lambda result: result.step_time_s)
    with pytest.raises(nemo_tune.InputError, match="gave 1 for trial 0, and now 2"):
        nemo_tune.optimize(spec, objective=lambda result: 2 * result.step_time_s)


def test_an_objective_that_raises_loses_no_job(new_study):
    study = new_study(space={"tp": 1})
    with pytest.raises(ZeroDivisionError):
        nemo_tune.optimize(study.spec, objective=lambda result: 1 / 0)
    assert nemo_tune.optimize(study.spec, objective=lambda result: 5).best_value == 5
    assert study.launched() == [1]


def test_a_dict_is_planned_like_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = {
        "name": "planned",
        "workload": {"recipe": "llama3_8b"},
        "cluster": {"executor": "slurm", "gpu": "a100"},
        "space": {"tp": [1, 2, 3], "precision": ["bf16", "fp8"]},
    }
    frame = nemo_tune.plan(nemo_tune.load(study))
    assert sorted(frame.tp) == [1, 2] and set(frame.precision) == {"bf16"}
    assert frame.step_time_s.gt(0).all() and sum(frame.attrs["rejected"].values()) == 4
    assert not list(tmp_path.iterdir())
    with pytest.raises(nemo_tune.InputError, match="Did you mean"):
        nemo_tune.load(study | {"space": {"tensor_paralel": 2}})


@pytest.mark.parametrize("where", ["local", "slurm"])
def test_a_runner_serves_a_study_of_ones_own(new_study, request, where):
    cluster = SLURM if where == "slurm" and request.getfixturevalue("slurm") else {}
    study = new_study(trainer={"fault": "oom", "on": 4}, cluster=cluster)
    runner, own = nemo_tune.Runner(study.spec), optuna.create_study()
    for tp in (2, 3, 4, 2):
        own.enqueue_trial({"tp": tp})
    own.optimize(lambda trial: runner.run(trial, tp=trial.suggest_int("tp", 1, 4)).step_time_s, 4)
    assert [(t.state.name, t.user_attrs["outcome"], t.value) for t in own.trials] == [
        ("COMPLETE", "ok", 2),
        ("PRUNED", "invalid", None),
        ("PRUNED", "oom", None),
        ("COMPLETE", "ok", 2),
    ]
    assert study.launched() == [2, 4]
    assert [t.user_attrs["gpu_hours"] for t in own.trials][1::2] == [0, 0]
    assert nemo_tune.results(own).outcome.tolist() == ["ok", "invalid", "oom", "ok"]
    json.dumps([trial.user_attrs for trial in own.trials])


def test_a_new_runner_reuses_only_results_of_the_same_fingerprint(new_study):
    study, own = new_study(), optuna.create_study()
    for gpus, jobs in ((2, 1), (2, 1), (4, 2)):
        study.edit(cluster={"gpus_per_node": gpus})
        trial = own.ask()
        own.tell(trial, nemo_tune.Runner(study.spec).run(trial, tp=1).step_time_s)
        assert len(study.launches()) == jobs


def test_a_runner_serves_several_threads(new_study):
    study = new_study(trainer={"pace": 0.01}, space={"tp": [1, 2, 4]})
    runner, own = nemo_tune.Runner(study.spec), optuna.create_study()
    own.optimize(lambda trial: runner.run(trial, tp=2**trial.number).step_time_s, 3, n_jobs=3)
    assert [trial.value for trial in own.trials] == [1, 2, 4]


def test_a_runner_names_a_mistyped_knob_and_a_broken_setup(new_study):
    runner = nemo_tune.Runner(new_study(trainer={"fault": "import"}).spec)
    with pytest.raises(nemo_tune.InputError, match="Did you mean"):
        runner.run(optuna.create_study().ask(), micro_batch=2)
    with pytest.raises(nemo_tune.StudyError, match="a_missing_module"):
        runner.run(optuna.create_study().ask(), tp=1)


def test_a_python_caller_hears_the_doubts(new_study, caplog):
    study = new_study(trainer={"fault": "ecc", "on": 1}, cluster={"max_retries": 0})
    nemo_tune.optimize(study.spec)
    assert "In doubt: The settings of trial 0 were never measured" in caplog.text
