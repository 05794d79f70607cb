"""The user's own settings run first: from the study file, or from Optuna's enqueue_trial."""

import optuna
import pytest


def stored(study):
    study.output.mkdir(parents=True, exist_ok=True)
    url = study.spec.storage_url
    return optuna.create_study(study_name="test", storage=url, load_if_exists=True)


def test_start_with_runs_in_its_order_even_outside_the_lists(new_study):
    study = new_study(
        trainer={"times": "1:3,2:2,4:1"}, search={"start_with": [{"tp": 4}, {"tp": 2}]}
    )
    assert study.run().winner.settings == {"tp": 4}
    assert study.outcomes() == [(4, "ok"), (2, "ok"), (1, "ok")]


@pytest.mark.parametrize("has_run", [False, True])
def test_an_enqueued_trial_runs_next(new_study, has_run):
    study = new_study(trainer={"times": "1:3,2:2,4:1"})
    before = len(study.run().records) if has_run else 0
    stored(study).enqueue_trial({"tp": 4})
    assert study.run().winner.number == before
    assert study.run().winner.settings == {"tp": 4} and study.launched() == [1, 2, 4]
    assert (stored(study).best_params, stored(study).best_value) == ({"tp": 4}, 1)


def test_one_that_is_enqueued_while_the_driver_runs(new_study):
    study = new_study()
    queue = iter([{"tp": 4}])
    study.run(on_update=lambda _: [stored(study).enqueue_trial(settings) for settings in queue])
    assert study.outcomes() == [(1, "ok"), (4, "ok"), (2, "ok")]


@pytest.mark.parametrize(("settings", "reason"), [({"tp": 3}, "4 GPUs"), ({"tpp": 2}, "tp?")])
def test_an_invalid_one_launches_nothing(new_study, settings, reason):
    study = new_study(space={"tp": 1})
    study.run()
    stored(study).enqueue_trial(settings)
    assert study.cli("status").returncode == 0
    record = study.run().records[1]
    assert record.outcome == "invalid" and reason in record.reason
    assert study.launched() == [1] and study.records()[1] == record
