"""Optuna's own samplers, pruners and callbacks, in `optimize` and with a Runner."""

import itertools
import json
import subprocess
import sys
from functools import partial

import optuna
import pytest
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner, ThresholdPruner
from optuna.samplers import BruteForceSampler, GridSampler, QMCSampler, RandomSampler, TPESampler
from optuna.study import MaxTrialsCallback

import nemo_tune
from nemo_tune.cli import main
from tests.studies import script_study, until

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

TIMES = {(tp, pp): 1 + abs(tp - 2) + pp / 4 for tp, pp in itertools.product((1, 2, 4), (1, 2))}
BEST = {"tp": 2, "pp": 1}


@pytest.fixture
def replay(tmp_path):
    rows = [f"{tp},{pp},ok,{time_s}" for (tp, pp), time_s in TIMES.items()]
    (tmp_path / "table.csv").write_text("\n".join(["tp,pp,status,step_time_s", *rows]))

    def replay(**search):
        cluster = {"executor": "replay", "table": "table.csv"}
        study = {"cluster": cluster, "objective": {"steps": [15, 20]}, "search": search}
        (tmp_path / "study.yaml").write_text(json.dumps(study))
        return nemo_tune.load(tmp_path / "study.yaml")

    return replay


def outcomes(study):
    return [trial.user_attrs["outcome"] for trial in study.trials]


@pytest.mark.parametrize(
    ("sampler", "pruner"),
    [
        pytest.param(partial(TPESampler, n_startup_trials=2), None, marks=pytest.mark.exhaustive),
        (QMCSampler, MedianPruner(n_startup_trials=1)),
        (BruteForceSampler, HyperbandPruner(min_resource=2)),
    ],
    ids=["tpe", "qmc-median", "brute-force-hyperband"],
)
def test_each_drives_a_study_to_its_winner(replay, sampler, pruner):
    seen, sampler = [], sampler(seed=0)
    callbacks = [lambda _, trial: seen.append((trial.number, trial.state))]
    study = nemo_tune.optimize(replay(), sampler=sampler, pruner=pruner, callbacks=callbacks)
    assert study.best_params == BEST
    assert seen == [(trial.number, trial.state) for trial in study.trials]
    reasons = " ".join(nemo_tune.results(study).reason)
    assert (type(pruner).__name__ if pruner else "behind the best so far") in reasons


def test_a_sampler_chooses_hears_the_results_and_may_end_the_study(replay):
    heard = []

    class Listening(GridSampler):
        def after_trial(self, study, trial, state, values):
            heard.append((trial.params["tp"], *values))
            assert trial.user_attrs["step_time_s"] == pytest.approx(values[0])
            super().after_trial(study, trial, state, values)

    sampler = Listening({"tp": [1, 4], "pp": [2]})
    study = nemo_tune.optimize(replay(), sampler=sampler, pruner=NopPruner())
    assert dict(heard) == pytest.approx({1: 2.5, 4: 3.5})
    assert outcomes(study) == ["ok", "ok"]
    assert study.user_attrs["ending"] == "The sampler has stopped the study."


def test_a_callback_stops_a_study_which_goes_on_within_its_budget(replay):
    spec, seen = replay(sampler="grid", early_stop=False, budget={"trials": 4}), []
    assert outcomes(nemo_tune.optimize(spec, callbacks=[MaxTrialsCallback(2)])) == ["ok"] * 2
    callbacks = [lambda _, trial: seen.append(trial.number)]
    nemo_tune.optimize(spec, sampler=RandomSampler(0), callbacks=callbacks)
    assert seen == [2, 3]


def test_a_study_whose_every_job_is_pruned_still_gets_a_winner(replay):
    stop = MaxTrialsCallback(2, states=None)
    study = nemo_tune.optimize(replay(), pruner=ThresholdPruner(upper=0.1), callbacks=[stop])
    assert outcomes(study) == ["stopped", "stopped", "ok"]


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "tpe"},
        {"pruner": MedianPruner},
        {"callbacks": print},
        {"pruner": NopPruner(), "objective": lambda _: (1, 2), "values": 2},
    ],
)
def test_what_cannot_work_is_refused_before_any_launch(replay, options):
    with pytest.raises(nemo_tune.InputError, match=next(iter(options))):
        nemo_tune.optimize(spec := replay(), **options)
    assert not spec.output_folder.exists()


DRIVER = """import sys, optuna, nemo_tune
nemo_tune.optimize(
    nemo_tune.load(sys.argv[1]),
    sampler=optuna.samplers.BruteForceSampler(seed=0),
    pruner=optuna.pruners.MedianPruner(),
    callbacks=[lambda study, trial: print(trial.number, flush=True)],
)"""


@pytest.mark.slow
def test_such_a_study_of_real_jobs_is_watched_and_killed_and_goes_on(new_study, capsys):
    script = (
        "echo $1 >>launches; [ $(wc -l <launches) != 2 ] || until [ -e go ]; do sleep 0.1; done"
    )
    study = script_study(new_study, f"{script}; steps $1", [1, 2, 3])
    command = [sys.executable, "-W", "ignore", "-c", DRIVER, study.file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        try:
            assert driver.stdout.readline() == "0\n"
            until(lambda: len((study.folder / "launches").read_text().split()) == 2)
            assert main(["status", str(study.file), "--json"]) == 0
        finally:
            driver.kill()
            (study.folder / "go").touch()
    status = json.loads(capsys.readouterr().out)
    assert status["remaining_gpu_hours"] >= 0 and status["remaining_hours"] >= 0
    seen = []
    found = nemo_tune.optimize(
        study.spec,
        sampler=BruteForceSampler(seed=0),
        pruner=MedianPruner(),
        callbacks=[lambda _, trial: seen.append(trial.number)],
    )
    assert (found.best_value, seen) == (1, [1, 2])
    assert sorted((study.folder / "launches").read_text().split()) == ["1", "2", "3"]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_runner_reports_its_steps_and_obeys_the_pruner(replay, direction):
    runner, power = nemo_tune.Runner(replay()), 1 if direction == "minimize" else -1
    own = optuna.create_study(direction=direction, pruner=MedianPruner(n_startup_trials=1))
    own.optimize(lambda t: runner.run(t, tp=(1, 4, 2)[t.number], pp=1).step_time_s ** power, 3)
    assert outcomes(own) == ["ok", "stopped", "ok"]
    whole, pruned, _ = own.trials
    assert whole.intermediate_values == dict.fromkeys(range(21), 2.25**power)
    assert pruned.state.name == "PRUNED" and pruned.user_attrs["steps_run"] < 10


def test_a_runner_serves_several_objectives(replay):
    runner, own = nemo_tune.Runner(replay()), optuna.create_study(directions=["minimize"] * 2)
    own.optimize(lambda trial: (runner.run(trial, **BEST).step_time_s, 1), 1)
    assert own.trials[0].values == [1.25, 1]
    with pytest.raises(nemo_tune.InputError, match="results"):
        nemo_tune.report(own)


def test_a_notebook_exports_what_the_command_does(replay, tmp_path, capsys):
    study = nemo_tune.optimize(spec := replay(budget={"trials": 2}))
    loaded = optuna.load_study(study_name=spec.name, storage=spec.storage_url)
    for format in ("overrides", "csv"):
        main(["export", str(tmp_path / "study.yaml"), "--format", format])
        assert {nemo_tune.export(each, format) for each in (study, spec, loaded)} == {
            capsys.readouterr().out
        }
    assert "Winner" in nemo_tune.report(study, tmp_path / "a" / "page.html").read_text()
    main(["optimize", str(tmp_path / "study.yaml")])
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line == f"Next: nemo-tune export {tmp_path}/study.yaml --format overrides"
