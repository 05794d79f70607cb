"""Stalls, noise, slow nodes and other hardware never decide without a word."""

import json
from dataclasses import replace

import pytest

from benchmarks import faults
from benchmarks.search.sweeps import Sweep
from nemo_tune import InputError
from nemo_tune.findings import Kind
from nemo_tune.launch.replay import ReplayLauncher, script_of
from nemo_tune.policy import review
from nemo_tune.reports.cautions import doubts
from tests import studies
from tests.studies import ROOT

GUIDED = {"sampler": "guided", "early_stop": True}
# 0.8 s a step, but for one of 12 s in the first so many jobs.
STALLS = """\
[ $1 = 1.0 ] && {{ steps 1.0; exit; }}
echo >>jobs
(( $(wc -l <jobs) <= {} )) && steps 0.8 | sed '91s/0.8$/12/' || steps 0.8"""


def script_study(*arguments, search=None, **sections):
    """With the product's own default for `confirm`."""
    return studies.script_study(*arguments, search={"confirm": None, **(search or {})}, **sections)


def summary(study):
    return " ".join(study.cli("status").stdout.split())


@pytest.mark.parametrize("search", [{}, GUIDED], ids=["grid", "guided"])
def test_one_stall_does_not_make_the_faster_settings_lose(new_study, search):
    study = script_study(new_study, STALLS.format(1), ["1.0", "0.8"], search=search)
    stored = study.run()
    assert stored.winner.step_time_s == pytest.approx(0.8) and not stored.state.doubts
    assert "held a stall" in summary(study)
    assert study.run().records == stored.records


def test_a_stall_that_comes_back_is_said_to_decide(new_study):
    study = script_study(new_study, STALLS.format(9), ["1.0", "0.8"])
    stored = study.run()
    assert stored.winner.step_time_s == 1 and stored.outcomes == {"ok": 3}
    assert "A stall decides the ranking" in summary(study) and "came back" in summary(study)
    assert not stored.state.doubts


@pytest.mark.parametrize("own_stalls", [{90}, {30, 50, 70, 90}], ids=["one", "a habit"])
def test_a_jobs_own_small_stalls_do_not_excuse_a_long_one_that_passes(
    new_study, tmp_path, monkeypatch, own_stalls
):
    (table := tmp_path / "t.csv").write_text("tp,status,step_time_s\n1,ok,1\n2,ok,0.8\n")
    long_stalls = iter([20])

    def script(launcher, job):
        row = launcher._rows[job.candidate]
        if job.candidate.tp == 2:
            times = [1.6 if step in own_stalls else 0.8 for step in range(101)]
            times[85] = next(long_stalls, 0.8)
            row = replace(row, step_times=tuple(times))
        return script_of(row, 101)

    monkeypatch.setattr(ReplayLauncher, "script", script)
    cluster = {"executor": "replay", "table": table}
    stored = new_study(workload={}, cluster=cluster, search={"confirm": None}).run()
    assert stored.winner.step_time_s == pytest.approx(0.8 * 22 / 21) and not stored.state.doubts


@pytest.mark.parametrize(
    "search",
    [{"confirm": 0}, {"confirm": None, "budget": {"hours": 0.16}}],
    ids=["confirm 0", "no budget"],
)
def test_a_stall_that_is_not_measured_again_is_a_doubt(new_study, tmp_path, search):
    stalled = " ".join("12" if step == 90 else "0.8" for step in range(101))
    (table := tmp_path / "t.csv").write_text(
        f"tp,status,step_time_s,step_times\n1,ok,1,\n2,ok,0.8,{stalled}\n"
    )
    cluster = {"executor": "replay", "table": table}
    stored = new_study(workload={}, cluster=cluster, search=search).run()
    assert stored.outcomes == {"ok": 2} and "seen once" in doubts(stored)[0]


@pytest.mark.parametrize(
    ("jitter", "slower", "is_doubted"),
    [(0.1, 1.002, True), (0.03, 1.002, False), (0.1, 1.2, False)],
)
def test_a_near_tie_ends_as_one_and_is_a_doubt_only_beyond_2_percent(
    new_study, jitter, slower, is_doubted
):
    job = f"""steps $1 | awk '{{ $NF *= NR % 2 ? {1 + jitter} : {1 - jitter}; print }}'"""
    stored = script_study(new_study, job, ["1.0", str(slower)]).run()
    assert stored.outcomes == {"ok": 2}
    assert any("within the noise" in doubt for doubt in doubts(stored)) == is_doubted


def test_stalls_that_a_job_has_all_along_are_its_own(new_study):
    job = """steps $1 | awk '$NF < 1 && NR % 10 == 0 { $NF = 5 } { print }'"""
    stored = script_study(new_study, job, ["1.0", "0.8"]).run()
    assert stored.winner.step_time_s == 1 and stored.outcomes == {"ok": 2}


@pytest.mark.parametrize("estimates", [{}, {1: 1, 2: 1.16}], ids=["no estimates", "underrated"])
def test_the_best_wins_though_a_slow_node_made_it_lose_narrowly(
    new_study, tmp_path, monkeypatch, estimates
):
    (table := tmp_path / "t.csv").write_text("tp,status,step_time_s\n1,ok,1\n2,ok,0.85\n")
    real = review.nodes.unchecked_losers

    def with_estimates(race, *others):
        race = [replace(r, estimated_step_time_s=estimates.get(r.resolved["tp"])) for r in race]
        return real(race, *others)

    monkeypatch.setattr(review.nodes, "unchecked_losers", with_estimates)
    nodes = iter(["node1", "slow", "node3", "node4"])

    def script(launcher, job):
        row, node = launcher._rows[job.candidate], next(nodes)
        row = replace(row, step_time_s=row.step_time_s * (1.25 if node == "slow" else 1))
        return replace(script_of(row, 101), nodes=(node,))

    monkeypatch.setattr(ReplayLauncher, "script", script)
    cluster = {"executor": "replay", "table": table}
    stored = new_study(workload={}, cluster=cluster, search={"confirm": None}).run()
    assert stored.winner.step_time_s == pytest.approx(0.85)
    assert [found["kind"] for found in stored.state.findings] == [Kind.SLOW_NODE]


@pytest.mark.parametrize(("runner_up", "is_tie"), [("1.03", True), ("1.5", False)])
def test_repeated_runs_show_a_tie_by_a_custom_objective(new_study, runner_up, is_tie):
    """Each candidate's second run is 6% slower than its first."""
    job = '[ -e ran$1 ] && steps $(awk "BEGIN { print 1.06 * $1 }") || steps $1; touch ran$1'
    study = script_study(new_study, job, ["1.0", runner_up], search={"confirm": 2})
    stored = study.run(objective=lambda result: result.step_time_s - 0.5)
    assert [doubt["kind"] for doubt in stored.state.doubts] == [Kind.TIE] * is_tie


def test_a_cluster_that_slows_down_is_said_to_drift(new_study):
    job = "echo >>jobs; steps $(( $1 * (9 + $(wc -l <jobs)) ))"
    stored = script_study(new_study, job, [1, 2], search={"confirm": 1}).run()
    assert "drifted: trial 2 took 20% longer than trial 0" in doubts(stored)[0]


def test_an_impossible_mfu_is_a_doubt(new_study):
    study = script_study(new_study, "steps $1", ["0.001"], cluster={"gpu": "h100"})
    model = {"layers": 32, "hidden": 4096, "heads": 32}
    study.edit(workload={"model": model, "seq_length": 4096, "global_batch_size": 8})
    assert "more than the GPUs can do" in doubts(study.run())[0]


def test_a_slow_node_is_found_named_and_avoided(new_study, slurm):
    """The best settings get the slow node first, whichever that is."""
    job = """\
[ $1 = 850 -a ! -e slow ] && echo $SLURMD_NODENAME >slow
[ $SLURMD_NODENAME = "$(cat slow 2>&-)" ] && set -- $(($1 * 14 / 10))
pace=0.05 steps ${1}e-3"""
    cluster, search = {"sbatch": {"exclusive": True}}, {"parallel": 3, "early_stop": True}
    study = script_study(new_study, job, [1000, 850, 1100], True, cluster=cluster, search=search)
    stored, slow = study.run(), (study.folder / "slow").read_text().strip()
    assert stored.winner.step_time_s == pytest.approx(0.85)
    assert f"The node {slow} is slow" in summary(study)
    assert [slow in record.nodes for record in stored.records].count(True) == 1
    trials = json.loads(study.cli("export", "--format=json").stdout)
    assert trials[1]["node_names"] == slow


def test_results_from_another_partition_are_measured_again(new_study, slurm):
    job = "[ $SLURM_JOB_PARTITION = urgent ] && steps 0.$(($1 * 3)) || steps $1"
    study = script_study(new_study, job, [1], slurm=True)
    study.run()
    study.edit(cluster={"partition": "urgent"}, space={"env.N": [1, 2]})
    assert study.run().winner.step_time_s == pytest.approx(0.3)
    assert "moved from partition gpu to partition urgent" in summary(study)


GPU = 'echo "nemo-tune hardware: {\\"gpu\\": \\"$gpu\\"}"'


def test_results_on_equal_gpus_outlast_a_move(new_study):
    study = script_study(new_study, f"gpu=H100; {GPU}; steps $1", [1, 2, 3])
    study.run()
    study.edit(cluster={"executor": "local", "partition": "other"})
    stored = study.run()
    assert stored.outcomes == {"ok": 4} and not stored.state.spoiled


@pytest.mark.parametrize(("strays", "winner", "doubted"), [(1, 1, 0), (2, 0.5, 1)])
def test_a_job_that_gets_other_gpus_runs_again(new_study, strays, winner, doubted):
    job = f"""\
gpu=H100
[ $1 = 2 ] && echo >>jobs && (( $(wc -l <jobs) <= {strays} )) && gpu=B200 && set -- 0.5
{GPU}; steps $1"""
    stored = script_study(new_study, job, [1, 2]).run()
    assert (stored.winner.step_time_s, len(stored.state.doubts)) == (winner, doubted)
    assert stored.outcomes == {"ok": 3}


def test_running_out_of_memory_on_other_gpus_is_not_final(new_study):
    job = f"""\
gpu=A100-80
[ $1 = 1 -a ! -e once ] && touch once && gpu=A100-40
{GPU}
[ $gpu = A100-40 ] && echo 'torch.OutOfMemoryError: CUDA out of memory' && exit 1
steps $1"""
    assert script_study(new_study, job, [2, 1]).run().winner.step_time_s == 1


@pytest.mark.parametrize("name", ["TORCH_DISTRIBUTED_DEBUG", "MOE_TOKEN_DISPATCHER"])
def test_every_variable_that_is_no_secret_is_part_of_a_result(new_study, name):
    study = script_study(new_study, "steps $1", [1], cluster={"env": {name: "slow"}})
    study.run()
    study.edit(cluster={"env": {name: "fast"}})
    with pytest.raises(InputError, match=f"{name} was") as refusal:
        study.run()
    assert f'learn_from: ["{study.output}"]' in str(refusal.value)


@pytest.mark.slow
def test_the_campaigns_faults_cost_something_and_leave_a_winner():
    sweep = Sweep(ROOT / "studies/synthetic-512-gpus/study.yaml")
    steady = [dict.fromkeys(range(100), 1.0)]
    calm = faults.run(sweep, faults.Cluster(steady, 0))
    faulty = [faults.run(sweep, faults.Cluster(steady, seed, has_faults=True)) for seed in (0, 1)]
    assert all(run.over_best <= 1.02 * calm.over_best or run.has_doubt for run in faulty)
    assert all(run.gpu_hours != calm.gpu_hours for run in faulty)
