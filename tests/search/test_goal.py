"""A winner for each value of a knob, and custom objectives."""

import pytest

from nemo_tune import InputError
from tests.search.replays import SPACE, hits, made_up, run


@pytest.mark.parametrize("sampler", ["guided", "grid"])
def test_each_node_count_gets_a_measured_winner(tmp_path, sampler):
    sweep = made_up(tmp_path, SPACE | {"nodes": [1, 2], "recompute": "none", "pp": [1, 2]})
    study = run(sweep, "search.best_for_each=nodes", f"search.sampler={sampler}")
    assert {group.nodes for group in study.winners} == {1, 2}
    for group, winner in study.winners.items():
        rows = [row for row in sweep.rows.values() if row.settings.nodes == group.nodes]
        assert winner.step_time_s <= 1.02 * min(row.step_time_s or 1e9 for row in rows)


@pytest.mark.parametrize(
    "function",
    [lambda result: 2.5 * result.step_time_s, lambda result: -result.tokens_per_second],
    ids=["a price", "negative"],
)
def test_an_objective_that_stops_early_costs_what_the_step_time_does(sweep, function):
    study = run(sweep, objective=function, early_stop=True)
    assert hits(sweep, study)
    assert study.gpu_hours == pytest.approx(run(sweep).gpu_hours, rel=0.1)


def test_an_objective_that_falls_with_the_step_time_cannot_stop_early(sweep):
    with pytest.raises(InputError, match="does not grow with the step time"):
        run(sweep, objective=lambda result: result.tokens_per_second, early_stop=True)


def test_an_objective_with_two_values_finds_both_ends_of_its_front(sweep):
    study = run(sweep, objective=lambda r: (r.step_time_s, r.peak_memory_gb), values=2)
    times, peaks = zip(*(standing.values for standing in study.front), strict=True)
    rows = [row for row in sweep.rows.values() if row.status == "ok"]
    assert min(times) <= 1.03 * min(row.step_time_s for row in rows)
    assert min(peaks) <= 1.03 * min(row.peak_memory_gb for row in rows)
