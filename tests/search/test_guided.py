"""The guided search, through the driver."""

from dataclasses import replace

import pytest

from benchmarks.search.sweeps import Sweep
from benchmarks.search.synthetic import write_study, write_table
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.search import Observation, expected_cost_gpu_hours, search_for
from nemo_tune.space.table import Row
from nemo_tune.spec import read
from tests.search.replays import SPACE, hits, jobs, made_up, run, slowed


def ran(sweep):
    return [row for row in sweep.rows.values() if row.status == "ok"]


@pytest.mark.parametrize("parallel", [1, 4])
def test_it_hits_for_a_tenth_of_the_grid_and_says_why_it_ended(sweep, parallel):
    study = run(sweep, f"search.parallel={parallel}")
    assert hits(sweep, study)
    assert study.gpu_hours < sweep.grid_gpu_hours / 10
    assert study.state.ending.startswith("No other candidate is worth a job")


@pytest.mark.parametrize(
    "wrong",
    [{"memory_gb": 1 / 3}, {"memory_gb": 3}, {"link_gb_per_s": 10}, {"link_gb_per_s": 0.1}],
    ids=str,
)
def test_wrong_estimates_still_hit(sweep, wrong):
    study = run(sweep, *sweep.with_gpu(**wrong))
    assert hits(sweep, study)
    assert study.gpu_hours < sweep.grid_gpu_hours / 5


def test_it_learns_a_cluster_that_contradicts_the_estimates(tmp_path, sweep):
    odd = made_up(tmp_path, change=lambda row: slowed(row, row.settings.pp**-0.4))
    study = run(odd)
    assert hits(odd, study)
    assert not hits(sweep, study)


def test_without_estimates_it_learns_what_does_not_fit(tmp_path):
    def tight(row):
        return row if row.peak_memory_gb < 35 else replace(row, status="oom")

    sweep = made_up(tmp_path, SPACE | {"micro_batch_size": [1, 2, 4, 8]}, tight)
    study = run(sweep, "cluster.gpu=null")
    assert hits(sweep, study)
    assert study.outcomes["oom"] < (len(sweep.rows) - len(ran(sweep))) / 2


@pytest.mark.parametrize(
    ("knob", "factors"),
    [
        ("env.NCCL_ALGO", {"Ring": 1, "Tree": 1.1, "NVLS": 0.85}),
        ("trainer.strategy.ddp.bucket_size", {10: 1.2, 20: 1.1, 40: 1, 80: 0.9, 160: 1}),
        ("cuda_graphs", {False: 1, True: 1.15}),
    ],
)
def test_it_finds_the_best_value_of_a_knob_that_it_cannot_estimate(tmp_path, knob, factors):
    space = {"tp": [2, 4, 8], "pp": [1, 2], "micro_batch_size": [1, 2], knob: [*factors]}
    sweep = made_up(tmp_path, space, lambda row: slowed(row, factors[row.settings[knob]]))
    study = run(sweep)
    assert hits(sweep, study)
    assert len(jobs(study)) < len(sweep.rows) * 0.6


def test_it_gives_up_on_a_value_that_always_crashes(tmp_path):
    def broken(row):
        return replace(row, status="failed") if row.settings.precision == "fp8" else row

    sweep = made_up(tmp_path, SPACE | {"precision": ["bf16", "fp8"]}, broken)
    study = run(sweep)
    assert hits(sweep, study)
    assert study.outcomes["failed"] < sum(r.status == "failed" for r in sweep.rows.values()) / 4


@pytest.mark.parametrize("later", ["slows", "dies"])
def test_a_leader_that_goes_wrong_after_its_screen_does_not_win(tmp_path, sweep, later):
    best, second = sorted(ran(sweep), key=lambda row: row.step_time_s)[:2]

    def flattering(row):
        if row.settings != best.settings:
            return row
        rest = [3 * row.step_time_s] * 71 if later == "slows" else []
        return replace(row, step_times=(*[0.8 * row.step_time_s] * 30, *rest))

    winner = run(made_up(tmp_path, change=flattering)).winner
    assert winner.records[0].steps_run == 101
    assert second.step_time_s <= winner.step_time_s * 1.001 <= 1.02 * second.step_time_s


def test_tokens_per_gpu_compare_across_cluster_sizes(tmp_path):
    sweep = made_up(tmp_path, SPACE | {"nodes": [1, 2]})
    winner = run(sweep, "objective.metric=tokens_per_second_per_gpu").winner
    least = min(row.step_time_s * row.settings.nodes for row in ran(sweep))
    assert winner.step_time_s * winner.resolved.nodes <= 1.02 * least


def test_it_finds_the_least_memory(sweep):
    study = run(sweep, "objective.metric=peak_memory")
    assert study.winner.values[0] <= 1.02 * min(row.peak_memory_gb for row in ran(sweep))
    assert len(jobs(study)) < len(sweep.rows) / 3


def test_a_pareto_study_comes_near_every_row(sweep):
    study = run(sweep, "objective.metric=[step_time, peak_memory]")
    front = [standing.values for standing in study.front]
    for row in ran(sweep):
        assert any(t < 1.03 * row.step_time_s and m < 1.03 * row.peak_memory_gb for t, m in front)
    assert len(jobs(study)) < len(sweep.rows) * 2 / 3


@pytest.mark.parametrize("shift", [0, -1000], ids=["positive", "negative"])
def test_it_minimizes_a_custom_objective(sweep, shift):
    def objective(result):
        return result.step_time_s * result.peak_memory_gb + shift

    study = run(sweep, objective=objective)
    assert study.winner.values[0] - shift <= 1.02 * (min(map(objective, ran(sweep))) - shift)
    assert len(jobs(study)) < len(sweep.rows) * 2 / 3


def expected_cost(sweep, *changes):
    spec = read(sweep.study, changes)
    return expected_cost_gpu_hours(spec, build_space(spec).valid)


@pytest.mark.parametrize(
    "changes",
    [
        [],
        ["search.early_stop=false"],
        ["search.sampler=random", "search.budget.trials=20"],
        ["objective.metric=[step_time, peak_memory]"],
    ],
    ids=str,
)
def test_the_expected_cost_is_within_a_factor_of_two(sweep, changes):
    study, _ = expected_cost(sweep, *changes)
    assert 0.5 < study / run(sweep, *changes).gpu_hours < 2


def test_the_grids_expected_cost_is_exact_where_the_estimates_are(tmp_path):
    sweep = made_up(tmp_path)
    priors = {candidate.settings: estimate(candidate) for candidate in sweep.rows}
    rows = [Row(s, "ok" if e.fits else "oom", e.step_time_s, None, ()) for s, e in priors.items()]
    write_table(rows, tmp_path / "table.csv")
    assert expected_cost(sweep)[1] == pytest.approx(Sweep(sweep.study).grid_gpu_hours)


def test_the_expected_cost_keeps_to_the_budget_and_needs_estimates(sweep):
    assert expected_cost(sweep, "search.budget.gpu_hours=1")[0] == 1
    assert expected_cost(sweep, "cluster.gpu=null") is None


@pytest.mark.parametrize("name", ["experts-8x7b-64xb200", "lora-70b-8xh200"])
def test_it_hits_on_other_models_and_gpus(tmp_path, name):
    sweep = Sweep(write_study(name, 0, tmp_path))
    assert hits(sweep, run(sweep))


def test_a_screen_whose_steps_jump_about_does_not_rule_its_candidate_out():
    spec = read({"name": "test", "workload": {"command": ["train"]}, "space": {"env.RUN": [0, 1]}})
    space = build_space(spec)
    search = search_for(space)
    leader, other = space.valid
    best = Observation(leader, "ok", (10.0,), 10.0, dict.fromkeys(range(101), 10.0))

    def finalist(times):
        screen = Observation(other, "stopped", step_times=dict(enumerate(times)))
        return search.finalist([best, screen])

    assert finalist([40, 4, 19, 8, 14, 19]) == other
    assert finalist([40, 14, 14, 14, 14, 14]) is None


def test_a_best_row_that_is_estimated_just_over_the_memory_gets_its_job(sweep):
    assert hits(sweep, run(sweep, *sweep.with_best_over_the_limit(1.1)))


def test_after_two_crashes_it_tries_settings_that_share_nothing_with_them(tmp_path):
    """The driver halts a study whose first three jobs die alike."""

    def broken(row):
        return replace(row, status="failed") if row.settings.precision == "fp8" else row

    study = run(made_up(tmp_path, SPACE | {"precision": ["bf16", "fp8"]}, broken))
    assert [record.settings.precision for record in jobs(study)[:3]] == ["fp8", "fp8", "bf16"]
