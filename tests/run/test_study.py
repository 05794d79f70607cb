"""The driver, with real processes and real SQLite."""

import optuna
import pytest

from nemo_tune import InputError

EIGHT = {"gpus_per_node": 8}


def test_the_fastest_valid_settings_win_and_every_trial_is_stored(new_study):
    study = new_study(
        trainer={"times": "1:3,2:1.5,4:1"}, space={"tp": [1, 2, 3, 4]}, constraints=["tp < 4"]
    )
    assert study.run().winner.settings == {"tp": 2}
    stored = optuna.load_study(study_name="test", storage=f"sqlite:///{study.output}/study.db")
    trials = {trial.params["tp"]: trial for trial in stored.trials}
    assert (stored.best_params, stored.best_value) == ({"tp": 2}, 1.5)
    assert stored.user_attrs["format_version"] == 2
    assert study.launched() == [1, 2]
    for tp in (3, 4):
        attributes = trials[tp].user_attrs
        assert (trials[tp].state.name, attributes["outcome"]) == ("PRUNED", "invalid")
        assert (attributes["steps_run"], attributes["gpu_hours"]) == (0, 0)
        assert "job_id" not in attributes
    assert "tp < 4" in trials[4].user_attrs["reason"]
    attributes = trials[2].user_attrs
    assert (attributes["settings"], attributes["steps_run"]) == ({"tp": 2}, 101)
    assert isinstance(attributes["job_id"], str)
    assert attributes["gpu_hours"] > 0


@pytest.mark.parametrize("sampler", ["guided", "grid", "random", "tpe", "nsga2", "gp"])
@pytest.mark.slow
def test_six_valid_candidates_and_a_budget_of_twenty_launch_six_jobs(new_study, sampler):
    study = new_study(
        trainer={"times": 1},
        space={"tp": [1, 2, 3, 4], "env.MODE": ["a", "b"]},
        search={"sampler": sampler, "early_stop": True, "budget": {"trials": 20}},
    )
    study.run()
    assert study.launched() == [1, 1, 2, 2, 4, 4]
    study.run()
    assert len(study.launched()) == 6


def test_the_trial_budget_counts_launched_candidates_across_runs(new_study):
    study = new_study(space={"tp": [1, 2, 3, 4]}, search={"budget": {"trials": 2}})
    assert study.run().state.ending == "The budget of 2 trials is spent."
    study.run()
    assert len(study.launched()) == 2
    study.edit(search={"budget": {"trials": 3}})
    study.run()
    assert study.launched() == [1, 2, 4]


@pytest.mark.parametrize(
    ("fault", "outcome", "cause"),
    [
        ("oom", "oom", "out_of_memory"),
        ("void", "void", "void"),
        ("nan", "failed", "numerics"),
    ],
)
def test_a_fault_of_the_settings_is_pruned_and_never_runs_again(new_study, fault, outcome, cause):
    study = new_study(trainer={"fault": fault, "on": 1})
    study.run()
    stored = study.run()
    (record,) = (record for record in stored.records if record.settings.tp == 1)
    assert (record.outcome, record.cause, record.state.name) == (outcome, cause, "PRUNED")
    assert record.values is None and record.advice and record.log.endswith("job.log")
    assert stored.winner.settings == {"tp": 2}
    assert study.launched() == [1, 2]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("ecc", "hardware"),
        ("collective", "collective_timeout"),
        ("nccl", "network"),
        ("hang", "silence"),
    ],
)
def test_a_fault_of_the_cluster_is_retried(new_study, fault, cause):
    study = new_study(
        trainer={"fault": fault, "tries": 1}, space={"tp": 1}, cluster={"max_silence": "0:03"}
    )
    first, second = study.run().records
    assert (first.cause, first.state.name, second.outcome) == (cause, "FAIL", "ok")


@pytest.mark.parametrize(("retries", "jobs"), [({}, 4), ({"max_retries": 0}, 1)])
def test_retries_come_to_an_end(new_study, retries, jobs):
    study = new_study(trainer={"fault": "ecc", "on": 1}, cluster=retries)
    assert study.run().winner.settings == {"tp": 2}
    assert study.launched() == [1] * jobs + [2]


@pytest.mark.parametrize("fault", ["crash", "import", "host"])
@pytest.mark.slow
def test_one_startup_error_is_paid_for_three_times_and_can_be_mended(new_study, fault):
    study = new_study(
        trainer={"fault": fault, "tries": 1}, space={"tp": [1, 2, 4, 8]}, cluster=EIGHT
    )
    done = study.cli("optimize")
    assert done.returncode == 1
    assert "3 trials died of one error" in done.stdout
    assert len(study.launched()) == 3
    assert study.run().outcomes["ok"] == (4 if fault == "crash" else 3)  # a crash has a second try


def test_when_all_trials_fail_the_causes_are_counted(new_study):
    done = new_study(trainer={"fault": "oom"}, space={"tp": [1, 2, 4]}).cli("optimize")
    summary = done.stdout.partition("\n\n")[2]
    assert done.returncode == 1
    for part in ("3", "out of GPU memory", "Tried to allocate", "job.log", "smaller micro batch"):
        assert part in summary


def test_edited_lists_keep_their_results(new_study):
    study = new_study(space={"tp": [2], "env.MODE": ["a"]})
    study.run()
    study.edit(space={"tp": [1, 2], "env.MODE": ["b", "a"]}, search={"sampler": "tpe"})
    stored = study.run()
    assert study.launched() == [1, 1, 2, 2]
    assert stored.winner.settings.tp == 1
    study.edit(space={"tp": [2]})
    stored = study.run()
    assert (stored.winner.settings.tp, stored.outcomes["ok"]) == (2, 4)


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ({"cluster": {"gpus_per_node": 8}}, "cluster.gpus_per_node was 4, and is now 8"),
        (
            {"cluster": {"image": "nemo:25.10"}},
            'cluster.image was not given, and is now "nemo:25.10"',
        ),
        ({"cluster": {"gpu": "h200"}}, "cluster.gpu was"),
        ({"workload": {"model": {"layers": 4, "hidden": 8, "heads": 4}}}, "workload.model.layers"),
        ({"objective": {"steps": [5, 10]}}, "objective.steps was [80, 100], and is now [5, 10]"),
    ],
)
def test_an_edit_that_changes_what_a_result_means_mixes_nothing(new_study, edit, said):
    study = new_study(space={"tp": 1})
    before = study.run().records
    study.edit(**edit, space={"tp": [1, 2]})
    with pytest.raises(InputError, match="new name") as refusal:
        study.run()
    assert said in str(refusal.value)
    assert study.records() == before


def test_a_study_with_no_result_may_be_changed_freely(new_study):
    study = new_study(trainer={"fault": "crash", "tries": 2}, space={"tp": 1})
    assert not study.run().winner
    study.edit(cluster={"gpus_per_node": 2}, objective={"metric": "peak_memory"})
    assert study.run().winner.values == (32,)


def test_a_slow_job_is_stopped_and_its_steps_are_no_result(new_study):
    study = new_study(trainer={"pace": 0.03}, search={"early_stop": True})
    study.edit(space={"tp": 1})
    study.run()
    study.edit(space={"tp": [1, 2]})
    study.run()
    slow = optuna.load_study(study_name="test", storage=study.spec.storage_url).trials[1]
    assert (slow.state.name, slow.user_attrs["outcome"], slow.value) == ("PRUNED", "stopped", None)
    assert set(slow.intermediate_values.values()) == {2}
    assert slow.user_attrs["steps_run"] < 80


def test_a_command_that_runs_on_is_ended_after_the_window(new_study):
    study = new_study(
        trainer={"steps": 100_000, "pace": 0.01}, space={"tp": 1}, objective={"steps": [2, 5]}
    )
    (record,) = study.run().records
    assert (record.outcome, record.steps_counted) == ("ok", 4)
    assert record.steps_run < 100_000


def test_several_metrics_give_a_pareto_front(new_study):
    study = new_study(
        trainer={"times": "1:1,2:3,4:2"},
        space={"tp": [1, 2, 4]},
        objective={"metric": ["step_time", "peak_memory"]},
    )
    assert [standing.values for standing in study.run().front] == [(1, 32), (2, 8)]


def test_a_local_job_keeps_to_its_time_limit(new_study):
    study = new_study(trainer={"fault": "stall"}, space={"tp": 1}, cluster={"time": "0:01"})
    records = study.run().records
    assert [(record.outcome, record.cause) for record in records] == [
        ("incomplete", "time_limit")
    ] * 2


@pytest.mark.slow
def test_a_failure_runs_again_once_its_advice_is_followed(new_study):
    study = new_study(trainer={"fault": "stall", "on": 1, "tries": 2}, cluster={"time": "0:03"})
    study.run()
    study.run()
    assert study.outcomes() == [(1, "incomplete"), (2, "ok"), (1, "incomplete")]
    study.edit(cluster={"time": "5:00"})
    assert study.run().winner.settings.tp == 1


def test_a_mended_script_runs_its_failures_again_and_a_short_log_fixes_no_window(new_study):
    study = new_study(workload={"command": ["bash", "train.sh"]}, space={})
    script = 'for step in $(seq 0 {}); do echo "global_step: $step train_step_timing in s: 1"; done'
    for last_step, steps, outcomes in (
        (5, [80, 100], {"incomplete": 2}),
        (20, [80, 100], {"incomplete": 3}),
        (20, [10, 20], {"incomplete": 3, "ok": 1}),
    ):
        (study.folder / "train.sh").write_text(script.format(last_step))
        study.edit(objective={"steps": steps}, cluster={"gpus_per_node": 1})
        assert study.run().outcomes == outcomes


def test_after_a_halt_the_untried_candidates_come_first(new_study):
    trainer = {"fault": "crash", "on": "1,2,4"}
    study = new_study(trainer=trainer, space={"tp": [1, 2, 4, 8]}, cluster=EIGHT)
    assert study.run().state.ending.startswith("Halted")
    assert study.run().winner.settings.tp == 8
    assert study.launches()[3][0] == 8
