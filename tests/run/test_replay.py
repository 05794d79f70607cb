"""Budgets, the baseline and confirmation, on the simulated clock."""

import pytest

from nemo_tune import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.run import run_study
from nemo_tune.spec import read
from tests.studies import TINY_LLAMA

MODEL = {
    "model": {"layers": 8, "hidden": 4096, "heads": 32},
    "seq_length": 4096,
    "global_batch_size": 64,
}
ROWS = [f"{tp},{mbs},ok,{20 + tp / 4 + 1 / mbs}" for tp in (1, 2, 4, 8) for mbs in (1, 2, 4, 8)]


@pytest.fixture
def replay(new_study):
    def new(rows, header="tp,micro_batch_size,status,step_time_s", workload=MODEL, **sections):
        cluster = {"executor": "replay", "table": "table.csv", "gpus_per_node": 8, "gpu": "h100"}
        study = new_study(workload=workload, cluster=cluster, **sections)
        (study.folder / "table.csv").write_text("\n".join([header, *rows]))
        return study

    return new


def test_a_job_costs_two_minutes_and_two_steps_more_than_it_logs(replay):
    records = replay(["1,1,ok,10", "2,1,oom,", "4,1,failed,"], workload={}).run().records
    costs = {record.outcome: record.gpu_hours * 3600 / 8 for record in records}
    assert costs == pytest.approx({"ok": 120 + 103 * 10, "oom": 120, "failed": 120})


def test_a_stopped_job_pays_only_for_its_steps(replay):
    study = replay(["1,1,ok,10", "2,1,ok,20"], workload={}, search={"early_stop": True})
    stopped = study.run().records[1]
    assert stopped.outcome == "stopped" and stopped.steps_run < 16
    assert stopped.gpu_hours * 3600 / 8 == pytest.approx(120 + (stopped.steps_run + 2) * 20)


def test_a_series_is_served_in_place_of_the_constant(replay):
    series = " ".join(["nan", *map(str, range(1, 100))])
    study = replay([f"1,ok,5,{series}"], header="tp,status,step_time_s,step_times")
    assert study.run().winner.step_time_s == 89.5


def test_failures_in_a_table_are_no_broken_setup(replay):
    rows = ["1,1,failed,", "1,2,failed,", "1,4,failed,", "2,1,ok,3"]
    assert replay(rows, workload={}).run().winner.step_time_s == 3


@pytest.mark.parametrize("sampler", ["guided", "grid", "tpe"])
@pytest.mark.parametrize("parallel", [1, 4])
@pytest.mark.parametrize("gpu_hours", [7, 12])
def test_a_budget_keeps_room_for_the_winner_and_holds_across_runs(
    replay, sampler, parallel, gpu_hours
):
    search = {
        "sampler": sampler,
        "parallel": parallel,
        "early_stop": True,
        "budget": {"gpu_hours": gpu_hours},
    }
    study = replay(ROWS, search=search)
    first = study.run()
    assert first.winner.records[0].steps_run == 101
    assert first.gpu_hours <= gpu_hours
    assert study.run().gpu_hours == first.gpu_hours


def test_a_budget_of_hours_holds_across_runs(replay):
    study = replay(ROWS, search={"budget": {"hours": 2}})
    first = study.run()
    assert first.winner and 1 < first.state.hours <= 2
    assert "2 hours" in first.state.ending
    assert len(study.run().records) == len(first.records)


def test_a_job_that_overruns_the_budget_is_cancelled_and_may_run_again(replay):
    study = replay(["1,1,ok,100"], search={"budget": {"gpu_hours": 2}})
    (record,) = study.run().records
    assert (record.outcome, record.state.name) == ("cancelled", "FAIL")
    assert record.gpu_hours < 2.3
    study.edit(search={"budget": {"gpu_hours": 100}})
    assert study.run().winner.step_time_s == 100


def test_finalists_are_measured_again_even_one_that_was_stopped(replay):
    study = replay(
        ["1,1,ok,10", "2,1,ok,10.45", "4,1,ok,15"],
        workload={},
        search={"early_stop": True, "confirm": 3},
    )
    stored = study.run()
    assert [r.settings.tp for r in stored.records if r.role == "confirm"] == [1, 2]
    assert len(stored.winner.records) == 2 and not stored.state.doubts
    assert len(study.run().records) == len(stored.records)


def test_the_baseline_is_the_recipe_on_the_studys_own_workload(new_study):
    study = new_study(workload=TINY_LLAMA, space={"tp": 2, "cp": 1, "global_batch_size": 8})
    assert build_space(study.spec).baseline().settings == {"tp": 1, "cp": 2, "global_batch_size": 8}
    study.edit(cluster={"gpus_per_node": 1})
    assert build_space(study.spec).baseline() is None


def test_trials_from_before_a_sweep_of_nodes_keep_their_own_nodes(replay):
    study = replay(["1,ok,10"], header="tp,status,step_time_s", workload={})
    study.run()
    (study.folder / "table.csv").write_text("tp,nodes,status,step_time_s\n1,1,ok,10\n1,2,ok,6")
    study.edit(cluster={"nodes": 2})
    stored = study.run()
    assert [(record.gpus, record.step_time_s) for record in stored.records] == [(8, 10), (16, 6)]


def test_tokens_a_second_count_the_sequence_length(new_study, tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "data.seq_length,status,step_time_s\n2048,ok,1\n8192,ok,2"
    )
    study = new_study(
        workload={"seq_length": 2048, "global_batch_size": 8},
        cluster={"executor": "replay", "table": table},
        objective={"metric": "tokens_per_second_per_gpu"},
        search={"early_stop": True},
    )
    assert study.run().winner.settings == {"data.seq_length": 8192}


def test_a_window_of_too_many_steps_is_refused_with_the_limit(new_study, tmp_path):
    cluster = {"executor": "replay", "table": tmp_path / "t.csv"}
    with pytest.raises(InputError, match="at most 100,000 steps"):
        new_study(workload={}, cluster=cluster, objective={"steps": "80-100000000"}).run()


def test_a_stored_study_keeps_its_metric_unless_its_file_names_another(tmp_path):
    (table := tmp_path / "table.csv").write_text("nodes,status,step_time_s\n1,ok,8\n2,ok,5\n")
    study = {
        "workload": {"seq_length": 128, "global_batch_size": 64},
        "cluster": {"executor": "replay", "table": str(table), "nodes": 2},
        "search": {"sampler": "grid", "budget": {"trials": 1}},
        "output": str(tmp_path),
    }
    run_study(read(study, ["objective.metric=step_time"]))  # as earlier releases ranked any study
    resumed = run_study(read(study, ["search.budget.trials=2"]))
    assert (resumed.state.metrics, resumed.winner.settings.nodes) == (["step_time"], 2)
    with pytest.raises(InputError, match=r"objective\.metric was"):
        run_study(read(study, ["objective.metric=tokens_per_second_per_gpu"]))
    assert run_study(read(study, ["name=new"])).state.metrics == ["tokens_per_second_per_gpu"]
