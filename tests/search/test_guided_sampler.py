"""`nemo_tune.GuidedSampler`, in a plain Optuna study."""

import pickle

import optuna
import pytest
from optuna.testing.pytest_samplers import BasicSamplerTestCase

import nemo_tune
from nemo_tune.spec import read
from tests.search.replays import SPACE


@pytest.fixture
def spec(sweep, tmp_path):
    return read(sweep.study, [f"output={tmp_path}"])


@pytest.fixture
def times(sweep):
    """By the values of SPACE's knobs. None for a row that ran out of memory."""
    return {tuple(r.settings[k] for k in SPACE): r.step_time_s for r in sweep.rows.values()}


def suggested(trial, space=SPACE):
    return {knob: trial.suggest_categorical(knob, values) for knob, values in space.items()}


def looked_up(times, space=SPACE, sign=1):
    def objective(trial):
        if (time := times[tuple(suggested(trial, space).values())]) is None:
            trial.set_user_attr("outcome", "oom")
            raise optuna.TrialPruned
        return sign * time

    return objective


def best_of(times):
    return min(filter(None, times.values()))


def points(study):
    return [tuple(trial.params.values()) for trial in study.trials]


def new_study(spec, **options):
    return optuna.create_study(sampler=nemo_tune.GuidedSampler(spec), **options)


def test_with_a_runner_it_hits_and_stops_the_study(spec, times):
    study, runner = new_study(spec), nemo_tune.Runner(spec)
    study.optimize(lambda trial: runner.run(trial, **suggested(trial)).step_time_s, n_trials=50)
    assert study.best_value <= 1.02 * best_of(times)
    assert len(study.trials) < 20
    assert study.sampler.ended.startswith("No other candidate is worth a job")


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_with_any_objective_it_hits_and_repeats_nothing(spec, times, n_jobs):
    study = new_study(spec)
    study.optimize(looked_up(times), n_trials=50, n_jobs=n_jobs)
    assert study.best_value <= 1.02 * best_of(times)
    assert len(points(study)) == len({*points(study)}) < 25


def test_a_maximized_study_is_a_custom_objective(spec, times):
    study = new_study(spec, direction="maximize")
    study.optimize(looked_up(times, sign=-1), n_trials=72)
    assert -study.best_value <= 1.02 * best_of(times)
    assert len(study.trials) < 50


def test_trials_that_are_asked_for_together_differ(spec, times):
    study = new_study(spec)
    while not study.sampler.ended:
        for trial, settings in [(t := study.ask(), suggested(t)) for _ in range(4)]:
            time = times[tuple(settings.values())]
            study.tell(trial, time, state=None if time else optuna.trial.TrialState.PRUNED)
    assert study.best_value <= 1.02 * best_of(times)
    assert len(points(study)) == len({*points(study)}) < 30


def test_it_keeps_to_the_values_that_the_objective_offers(spec, times):
    study = new_study(spec)
    study.optimize(looked_up(times, SPACE | {"pp": [4]}), n_trials=50)
    assert study.best_value <= 1.02 * best_of({k: time for k, time in times.items() if k[1] == 4})
    assert len(points(study)) == len({*points(study)}) < 15


def test_it_goes_on_from_a_pickle_as_it_would_have(spec, times):
    whole, halted = new_study(spec), new_study(spec)
    whole.optimize(looked_up(times), n_trials=50)
    halted.optimize(looked_up(times), n_trials=2)
    resumed = pickle.loads(pickle.dumps(halted))
    resumed.optimize(looked_up(times), n_trials=50)
    assert points(resumed) == points(whole)


def test_it_needs_no_model_or_gpu():
    sizes = {"env.THREADS": ["1", "2", "4", "8", "16"], "env.BUFFERS": ["1", "2", "4", "8", "16"]}
    spec = nemo_tune.load({"name": "test", "workload": {"command": ["train"]}, "space": sizes})

    def objective(trial):
        threads, buffers = map(int, suggested(trial, sizes).values())
        return (threads / 4 + 4 / threads) * (buffers / 8 + 8 / buffers)

    study = new_study(spec)
    study.optimize(objective, n_trials=50)
    assert study.best_params == {"env.THREADS": "4", "env.BUFFERS": "8"}
    assert len(study.trials) < 25


class TestOptunasOwnSuite(BasicSamplerTestCase):
    """Its parameters are no knobs, so they are drawn at random."""

    @pytest.fixture
    def sampler(self, spec):
        return lambda: nemo_tune.GuidedSampler(spec)
