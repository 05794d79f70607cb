"""One suite, which every sampler passes."""

from collections import Counter
from dataclasses import replace

import pytest

from nemo_tune.errors import InputError
from tests.search.replays import hits, jobs, made_up, run

SMALL = {"tp": [1, 2, 8], "pp": [1, 4], "micro_batch_size": [1, 4]}


@pytest.fixture(params=["guided", "tpe", "random", "grid", "gp", "nsga2"])
def sampler(request):
    if request.param == "gp":
        pytest.importorskip("torch")
    return f"search.sampler={request.param}"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return made_up(tmp_path_factory.mktemp("small"), SMALL)


@pytest.mark.parametrize("parallel", [1, 4])
def test_it_finds_the_best_repeats_nothing_and_says_why_it_ended(small, sampler, parallel):
    study = run(small, sampler, f"search.parallel={parallel}")
    assert hits(small, study)
    assert study.state.ending.endswith(("candidates were tried.", "the best by 2%."))
    assert study.outcomes["stopped"] and not study.outcomes["running"]
    for settings, count in Counter(job.resolved for job in jobs(study)).items():
        outcomes = [job.outcome for job in jobs(study) if job.resolved == settings]
        assert count == 1 or outcomes == ["stopped", "ok"]


def test_the_winner_ran_the_whole_window_and_a_screen_is_no_value(small, sampler):
    study = run(small, sampler, "search.budget.trials=10")
    assert len({job.resolved for job in jobs(study)}) <= 10
    assert study.winner.records[0].steps_run == 101
    stopped = [job for job in jobs(study) if job.outcome == "stopped"]
    assert stopped and all(job.values is None and job.steps_run < 16 for job in stopped)
    assert all(job.screened_step_time_s > 0.98 * study.winner.step_time_s for job in stopped)


def test_a_seed_repeats(sweep, sampler):
    def launched(seed):
        study = run(sweep, sampler, f"search.seed={seed}", "search.budget.trials=12")
        return [(job.settings, job.steps_run) for job in jobs(study)]

    first = launched(1)
    assert launched(1) == first
    if not sampler.endswith(("guided", "grid")):
        assert launched(2) != first


def test_without_early_stop_every_job_runs_its_window(small, sampler):
    study = run(small, sampler, "search.early_stop=false", "search.budget.trials=4")
    assert {job.outcome for job in jobs(study)} <= {"ok", "oom"}


def test_it_keeps_to_the_constraints(small, sampler):
    study = run(small, sampler, constraints=[lambda s: s.tp * s.pp >= 8])
    assert study.winner and all(job.settings.tp * job.settings.pp >= 8 for job in jobs(study))


def test_it_ends_when_nothing_trains(tmp_path, sampler):
    hopeless = made_up(tmp_path, {"tp": [2, 4, 8]}, lambda row: replace(row, status="oom"))
    study = run(hopeless, sampler)
    assert study.winner is None and study.outcomes == {"oom": 3}


def test_a_pareto_study_stops_no_job(small, sampler):
    study = run(small, sampler, "objective.metric=[step_time, peak_memory]")
    assert len(study.front) > 1 and not study.outcomes["stopped"]


def test_gp_names_what_to_install(small, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"nemo-tune\[gp\]"):
        run(small, "search.sampler=gp")
