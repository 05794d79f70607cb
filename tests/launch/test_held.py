"""One held allocation, on real Slurm."""

import shlex
import signal

from tests.servers import shell
from tests.studies import NEMO_TUNE, SLURM, until

HELD = SLURM | {"hold": True}


def allocations(study):
    uid = next(study.output.glob("trials/*")).name.split("-")[1]
    return [name for name in shell("squeue -h -t all -o %j").split() if uid in name]


def test_a_slow_queue_is_waited_for_once_where_separate_jobs_wait_each_time(new_study, slurm):
    slow = {"sbatch": {"begin": "now+3"}}
    for cluster, waits in ((SLURM, 3), (HELD, 1)):
        study = new_study(space={"tp": [1, 2, 4]}, cluster=cluster | slow)
        assert study.run().outcomes == {"ok": 3}
        assert len(allocations(study)) == waits
        assert not slurm.jobs()


def test_small_trials_share_its_nodes_and_never_one_node(new_study, slurm):
    study = new_study(
        trainer={"pace": 0.04},
        space={"tp": [1, 2, 4], "nodes": 1},
        cluster=HELD | {"nodes": 2},
        search={"parallel": 3},
    )
    stored = study.run()
    assert stored.outcomes == {"ok": 3}
    first, second, third = study.launches()
    assert first[1] != second[1]
    assert third[2] - first[2] > 101 * 0.04
    assert stored.state.overhead_gpu_hours > 0


def test_a_doomed_trial_is_cancelled_and_the_allocation_goes_on(new_study, slurm):
    study = new_study(trainer={"fault": "oom", "on": 1}, cluster=HELD | {"nodes": 2})
    study.run()
    assert study.outcomes() == [(1, "oom"), (2, "ok")]
    assert len(allocations(study)) == 1


def test_ctrl_c_releases_it(new_study, slurm):
    study = new_study(trainer={"fault": "stall"}, cluster=HELD)
    driver = study.start()
    until(study.launches)
    driver.send_signal(signal.SIGINT)
    assert driver.wait() == 130
    assert study.outcomes() == [(1, "cancelled")] and not slurm.jobs()


def test_without_its_driver_it_finishes_the_trial_and_then_ends(new_study, slurm):
    study = new_study(trainer={"pace": 0.06}, cluster=HELD | {"hold_idle": "0:02"})
    driver = study.start()
    until(study.launches)
    driver.kill()
    driver.wait()
    until(lambda: not slurm.jobs())
    study.edit(cluster={"hold_idle": 5})
    study.run()
    assert study.outcomes() == [(1, "ok"), (2, "ok")]
    assert study.launched() == [1, 2]


def test_an_allocation_that_ends_under_a_trial_is_asked_for_again(new_study, slurm):
    study = new_study(trainer={"fault": "stall", "tries": 1}, space={"tp": 1}, cluster=HELD)
    driver = study.start()
    until(study.launches)
    shell(f"scancel {slurm.jobs()[0]}")
    assert driver.wait() == 0
    assert [record.cause for record in study.records()] == ["allocation_ended", None]


def test_inside_a_users_own_job_it_uses_that_allocation(new_study, slurm):
    study = new_study(cluster=HELD | {"nodes": 2})
    command = (
        shlex.join([*NEMO_TUNE, "optimize", str(study.file)]) + f" && touch {study.folder}/after"
    )
    options = f"--parsable --wait -N2 --gpus-per-node=8 -o {study.folder}/said"
    job = shell(f"sbatch {options} --wrap {shlex.quote(command)}")
    assert [(r.outcome, r.job_id) for r in study.records()] == [("ok", job.strip())] * 2
    assert (study.folder / "after").exists() and not allocations(study)
    assert "2 CPUs for 8 tasks" in study.said()


def test_stop_finds_an_allocation_that_only_a_flag_asked_for(new_study, slurm):
    study = new_study(trainer={"fault": "stall"}, cluster=SLURM)
    driver = study.start("--set=cluster.hold=true")
    until(study.launches)
    driver.kill()
    driver.wait()
    assert "hold or ssh has changed" in study.cli("optimize").stderr
    assert "in 1 job" in study.cli("stop").stdout
    assert study.outcomes() == [(1, "cancelled")] and not slurm.jobs()


def test_an_allocation_with_a_failed_node_is_exchanged(new_study, slurm):
    study = new_study(trainer={"fault": "ecc", "tries": 1}, space={"tp": 1}, cluster=HELD)
    assert study.run().winner
    assert len({node for _, node, _ in study.launches()}) == 2
