"""A description that arrives with the first trial, for a Runner, a callback and a report."""

import optuna
import pytest

import nemo_tune
from nemo_tune.reports.starts import speed_ups
from tests.run import test_describing

study_of = test_describing.study_of


def test_a_runner_leaves_a_knob_at_the_value_of_the_images_recipe(study_of, tmp_path):
    runner, study = nemo_tune.Runner(study_of("runner", {"tp": 2}).spec), optuna.create_study()
    for size in (1, 2):
        trial = study.ask()
        runner.run(trial, micro_batch_size=size)
        assert trial.user_attrs["details"]["resolved"]["tp"] == 2
    assert test_describing.jobs(tmp_path) == 3


def test_a_callbacks_stop_outlasts_a_new_description(study_of):
    def stop_at_first(study, trial):
        if trial.number == 0:
            study.stop()

    spec = study_of("stopped", {"tp": 2}, space={"micro_batch_size": [1, 2]}).spec
    study = nemo_tune.optimize(spec, callbacks=[stop_at_first])
    assert study.user_attrs["ending"] == "A callback has stopped the study."


def test_a_start_that_came_again_is_the_one_to_compare_with(study_of):
    search = {"baseline": False, "start_with": [{"micro_batch_size": 1}]}
    done = study_of("again", {"tp": 2}, search=search).run()
    assert (done.records[0].role, done.records[0].outcome) == ("requested", "cancelled")
    assert speed_ups(done, done.winner)[0].startswith("Your starting settings are the winner")


def test_a_folder_of_data_is_refused_and_not_waited_for(study_of, tmp_path):
    workload = {"task": "sft", "data": str(tmp_path), "tokenizer": "a/b"}
    with pytest.raises(nemo_tune.InputError, match="is no file that can be read"):
        nemo_tune.optimize(study_of("folder", workload=workload).spec)
