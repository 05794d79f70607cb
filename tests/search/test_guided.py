"""The guided search, through the driver."""

from dataclasses import replace

import pytest

from benchmarks.search.sweeps import Sweep
from benchmarks.search.synthetic import write_study, write_table
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.search import Observation, search_for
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
        ("model.config.chunk_size", {10: 1.2, 20: 1.1, 40: 1, 80: 0.9, 160: 1}),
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


def test_a_small_space_is_screened_whole(tmp_path):
    """The estimates put full recompute a third behind, and here it is twice as fast."""
    space = {"tp": [4, 8], "recompute": ["none", "full"]}
    sweep = made_up(
        tmp_path, space, lambda r: slowed(r, 0.4 if r.settings.recompute == "full" else 1)
    )
    study = run(sweep)
    assert hits(sweep, study) and study.state.ending == "All 4 valid candidates were tried."


def test_each_value_of_a_knob_without_estimates_is_tried(tmp_path):
    values = list("abcdefgh")
    sweep = made_up(tmp_path, {"tp": [2, 4, 8], "env.CHOICE": values})
    assert {job.settings["env.CHOICE"] for job in jobs(run(sweep))} == set(values)


def test_it_does_not_pay_for_many_overflows_that_the_estimates_foretold(tmp_path):
    sweep = made_up(tmp_path, SPACE | {"micro_batch_size": [1, 2, 4, 8]})
    changes = sweep.with_gpu(memory_gb=0.25)
    rows = [
        Row(c.settings, "ok" if e.fits else "oom", e.step_time_s, None, ())
        for c in build_space(read(sweep.study, changes)).valid
        for e in [estimate(c)]
    ]
    write_table(rows, tmp_path / "table.csv")
    study = run(sweep, *changes)
    assert sum(row.status == "oom" for row in rows) > 40
    assert study.winner and study.outcomes["oom"] <= 8


def test_starting_points_are_screened_and_only_the_winner_runs_whole(sweep):
    study = run(sweep, *sweep.with_starts(0))
    assert [(job.role, job.outcome) for job in jobs(study)[:1]] == [("requested", "stopped")]
    assert hits(sweep, study) and study.outcomes["ok"] == 1


@pytest.mark.parametrize(
    ("slower", "peaks", "winner"),
    [(1.02, (79.2, 55), 8), (1.005, (70, 55), 8), (1.02, (70, 55), 4), (1.05, (79.2, 55), 4)],
    ids=["no room", "a tie", "no tie", "worth the risk"],
)
def test_the_safer_of_two_close_screens_gets_the_whole_window(tmp_path, slower, peaks, winner):
    def close(row):
        is_second = row.settings.tp == 8
        return replace(row, step_time_s=10 * slower**is_second, peak_memory_gb=peaks[is_second])

    study = run(made_up(tmp_path, {"tp": [4, 8]}, close))
    assert study.winner.settings.tp == winner


@pytest.mark.parametrize(("tp", "gets_its_window"), [(2, True), (8, False)])
def test_a_slow_screen_is_doubted_where_the_estimates_speak_against_it(
    tmp_path, tp, gets_its_window
):
    """Both screens are 6% behind tp 4. One should be well ahead of it, the other far behind."""
    space = build_space(read(made_up(tmp_path, {"tp": [2, 4, 8]}).study))
    by_tp = {candidate.tp: candidate for candidate in space.valid}
    best_s = estimate(by_tp[4]).step_time_s
    best = Observation(by_tp[4], "ok", (best_s,), best_s, dict.fromkeys(range(101), best_s))
    times = {step: 1.06 * best_s * (1 + 0.01 * (-1) ** step) for step in range(8)}
    screen = Observation(by_tp[tp], "stopped", step_times=times)
    assert bool(search_for(space).finalist([best, screen])) == gets_its_window


def test_a_tables_starting_point_is_no_job_whose_format_must_be_kept(tmp_path):
    def close(row):
        return replace(row, step_time_s=10 if row.settings.distributed_optimizer else 10.25)

    sweep = made_up(tmp_path, {"tp": [8], "distributed_optimizer": [False, True]}, close)
    study = run(sweep, "search.start_with=[{distributed_optimizer: false}]")
    assert study.winner.step_time_s == 10


def test_risky_near_ties_do_not_each_try_for_the_3_percent_over_a_safer_winner(tmp_path):
    space = {"tp": [4, 8], "micro_batch_size": [1, 2], "precision": ["bf16", "fp8"]}
    space = build_space(read(made_up(tmp_path, space).study))
    safe = next(c for c in space.valid if c.resolved["precision"] == "bf16")
    risky, other, *_ = (c for c in space.valid if c.resolved["precision"] == "fp8")

    def finalist(screened_s):
        history = [
            Observation(candidate, "ok", (time_s,), time_s, dict.fromkeys(range(101), time_s))
            for candidate, time_s in ((safe, 10.0), (risky, 9.75))
        ]
        screen = Observation(other, "stopped", step_times=dict.fromkeys(range(6), screened_s))
        return search_for(space).finalist([*history, screen])

    assert finalist(9.69) is None
    assert finalist(9.4) == other


def test_a_group_whose_first_jobs_crash_is_not_given_up(sweep):
    space = build_space(read(sweep.study, ["search.best_for_each=[recompute]"]))
    search, history = search_for(space), []
    while (candidate := search.propose(history)) in space.valid:
        time_s = estimate(candidate).step_time_s
        if candidate.resolved["recompute"] == "full":
            history.append(Observation(candidate, "ok", (time_s,), time_s))
        elif sum(job.outcome == "failed" for job in history) < 4:
            history.append(Observation(candidate, "failed"))
        else:
            return
    pytest.fail(candidate.reason)
