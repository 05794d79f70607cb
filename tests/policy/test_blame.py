"""A candidate is given up only on proof against its settings."""

import pytest

from nemo_tune.reports.sentences import sentence
from tests.manual import JOB_PYTHON
from tests.studies import script_study

EIGHT = {"gpus_per_node": 8}


def test_an_unexplained_crash_of_the_best_runs_once_more_and_wins(new_study):
    study = new_study(trainer={"fault": "crash", "on": 1, "tries": 1})
    assert study.run().winner.settings == {"tp": 1}
    assert study.outcomes() == [(1, "failed"), (2, "ok"), (1, "ok")]


@pytest.mark.parametrize(("fault", "cause"), [("crash", "crash"), ("short", "short_log")])
def test_the_same_failure_twice_is_proof(new_study, fault, cause):
    study = new_study(trainer={"fault": fault, "on": 1})
    study.run()
    stored = study.run()
    assert study.launched() == [1, 1, 2]
    assert [r.is_unproved for r in stored.records if r.cause == cause] == [True, False]
    assert not stored.state.doubts


def test_failures_that_differ_each_time_end_in_a_doubt(new_study):
    errors = "KeyError ValueError IndexError TypeError"
    pick = f"set -- {errors} && shift $(wc -l <tries) && echo >>tries"
    crash = f'[ $1 = 1 ] && {pick} && echo "$1: no" && exit 1'
    study = script_study(new_study, f"touch tries\n{crash}\nsteps $1", [1, 2])
    done = study.cli("optimize")
    assert [record.outcome for record in study.records()].count("failed") == 4
    assert "nothing proves them bad" in " ".join(done.stdout.split())


def test_a_crash_that_could_not_have_won_is_not_paid_for_again(new_study, tmp_path):
    slow_links = {"name": "h100", "link_gb_per_s": 0.01}
    rows = "tp,status,step_time_s\n1,ok,2.0\n8,failed,\n"
    (table := tmp_path / "table.csv").write_text(rows)
    study = new_study(
        workload={
            "model": {"layers": 4, "hidden": 256, "heads": 8},
            "seq_length": 512,
            "global_batch_size": 64,
        },
        cluster={"executor": "replay", "table": table, "gpu": slow_links, **EIGHT},
        search={"sampler": "guided", "start_with": [{"tp": 8}, {"tp": 1}]},
    )
    study.run()
    assert study.outcomes() == [(8, "failed"), (1, "ok")]


@pytest.mark.parametrize(
    ("fault", "cause"), [("collective", "collective_timeout"), ("hang", "silence")]
)
@pytest.mark.slow
def test_a_hang_that_comes_back_is_the_settings_fault(new_study, fault, cause):
    study = new_study(trainer={"fault": fault, "on": 1}, cluster={"max_silence": "0:03"})
    hangs = [record for record in study.run().records if record.cause == cause]
    assert [record.blame for record in hangs] == ["cluster", "settings"]
    assert study.launched() == [1, 1, 2]


def test_a_second_try_gets_other_nodes(new_study, slurm):
    job = '[ -e first ] || { echo $SLURMD_NODENAME >first; echo "KeyError: 1"; exit 1; }\nsteps $1'
    failed, again = script_study(new_study, job, [1], slurm=True).run().records
    assert (failed.cause, again.outcome) == ("crash", "ok")
    assert failed.nodes and again.nodes and failed.nodes != again.nodes


@pytest.mark.slow
@pytest.mark.parametrize("steps_before", [0, 6])
def test_a_job_with_no_new_step_is_hung_however_much_it_prints(new_study, steps_before):
    job = f"steps 0.1 | head -n {steps_before}\nwhile sleep 0.2; do echo NCCL INFO retrying; done"
    study = script_study(new_study, job, [1], cluster={"max_silence": "0:01", "max_retries": 0})
    (record,) = study.run().records
    assert record.cause == "silence" and "no new step" in record.reason


@pytest.mark.slow
@pytest.mark.parametrize("trials", [2, 3, 4])
def test_a_start_up_that_is_always_silent_is_paid_for_three_times_at_most(new_study, trials):
    options = {"cluster": {"max_silence": "0:01"}, "search": {"budget": {"trials": trials}}}
    stored = script_study(new_study, "sleep 600", [1, 2, 3, 4], **options).run()
    assert len(stored.records) <= 3 and not stored.winner


def test_a_secret_is_masked_before_its_line_is_cut(new_study, monkeypatch):
    monkeypatch.setenv("API_KEY", key := "k" + "0123456789" * 6)
    job = 'echo "RuntimeError: $(printf %0280d 0)$API_KEY"; exit 1'
    study = script_study(new_study, job, [1], cluster={"secrets": ["API_KEY"]})
    assert key[:8] not in repr(study.run().records)


@pytest.fixture
def overlap_crashes(new_study, tmp_path):
    crash = """grep -q '"tp_comm_overlap": true' "$2" && { echo 'KeyError: ub'; exit 1; }"""
    (python := tmp_path / "python").write_text(f"#!/bin/bash\n{crash}\n{JOB_PYTHON}")
    python.chmod(0o755)
    return new_study(
        workload={"recipe": "llama3_8b"},
        space={"switches": "nvidia", "tp": 2, "cp": 1, "micro_batch_size": [1, 2, 4]},
        cluster={"gpu": "h100", "gpus_per_node": 2, "python": str(python)},
        search={"baseline": False},
    )


@pytest.mark.parametrize("kept_at", [1, 4])
def test_settings_that_must_keep_a_crashing_switch_are_given_up(overlap_crashes, kept_at):
    overlap_crashes.edit(constraints=[f"micro_batch_size != {kept_at} or tp_comm_overlap"])
    stored = overlap_crashes.run()
    assert {s.resolved.micro_batch_size for s in stored.standings} == {1, 2, 4} - {kept_at}
    assert stored.outcomes["failed"] <= 5


def test_a_default_switch_that_crashes_is_named_and_the_study_goes_on_without(overlap_crashes):
    study = overlap_crashes
    stored = study.run()
    measured = {(s.resolved.micro_batch_size, s.resolved.tp_comm_overlap) for s in stored.standings}
    assert measured >= {(1, False), (2, False), (4, False)}
    assert stored.outcomes["failed"] == 2
    assert "failed with tp_comm_overlap" in sentence(stored.state.findings[0])
    assert study.run().records == stored.records


@pytest.mark.parametrize("fault", ["ecc", "import"])
def test_a_candidate_that_is_lost_to_the_cluster_or_the_set_up_is_a_doubt(new_study, fault):
    stored = new_study(trainer={"fault": fault, "on": 1}, cluster={"max_retries": 0}).run()
    assert stored.winner.settings.tp == 2 and "trial 0 were never measured" in sentence(
        stored.state.doubts[0]
    )


def test_a_job_that_warns_of_memory_trains_on_and_wins(new_study):
    warning = "echo 'x.py:1: UserWarning: CUDA out of memory, trying a smaller workspace'"
    stored = script_study(new_study, f"{warning}; pace=0.005 steps $1", [1]).run()
    assert stored.outcomes == {"ok": 1}
