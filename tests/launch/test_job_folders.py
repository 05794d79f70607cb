"""How a job ended: the cluster's faults must never look like the job's own. On real Slurm."""

import dataclasses

import pytest

from tests.servers import rare, shell, srun_of
from tests.studies import until

UP = "echo up; sleep 600"


@pytest.mark.parametrize(("hold", "nodes"), [(False, 2), rare(True, 1), (True, 2)])
def test_a_node_that_fails_is_named_among_the_jobs_nodes(new_jobs, slurm, hold, nodes):
    jobs = new_jobs(UP, hold=hold, nodes=nodes)
    jobs.start()
    until(lambda: jobs.log().count("up") == nodes)
    used = jobs.status("running").nodes
    shell(f"scontrol update nodename={used[-1]} state=down reason=test")
    status = jobs.status("ended")
    assert (status.cause, status.nodes, status.failed_nodes) == ("node_failure", used, used[-1:])


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_step_whose_srun_is_ended_on_the_login_node_is_lost(new_jobs, slurm, ending):
    jobs = new_jobs(UP, hold=True)
    jobs.start()
    until(lambda: "up" in jobs.log())
    getattr(srun_of(jobs.folder), ending)()
    assert jobs.status("ended").cause == "lost"


@pytest.mark.parametrize("hold", [False, True])
def test_a_task_that_a_signal_kills_is_the_jobs_own_fault(new_jobs, slurm, hold):
    jobs = new_jobs("[ $RANK = 1 ] && kill -9 $$; sleep 600", hold=hold, nodes=2)
    jobs.start()
    status = jobs.status("ended")
    assert status.cause is None and status.exit_code > 128 and len(status.nodes) == 2


@pytest.mark.parametrize("is_freed", [False, True], ids=["to its end", "for a while"])
def test_a_job_under_a_full_disk_is_not_blamed(new_jobs, slurm, small_disk, tmp_path, is_freed):
    jobs = new_jobs(f"echo up; until [ -e {tmp_path}/end ]; do sleep 0.1; done")
    jobs.start()
    until(lambda: "up" in jobs.log())
    shell(f"cat /dev/zero >{small_disk}/filler; true")
    if is_freed:
        jobs.status("running")
        (small_disk / "filler").unlink()
    (tmp_path / "end").touch()
    until(lambda: not slurm.jobs())
    (small_disk / "filler").unlink(missing_ok=True)
    assert jobs.status("ended").cause == "disk_full"


@pytest.mark.parametrize("hold", [False, True])
def test_the_nodes_to_avoid_are_avoided(new_jobs, slurm, hold):
    jobs = new_jobs("true", hold=hold, nodes=2)
    jobs.start()
    first = jobs.status("ended")
    job = dataclasses.replace(jobs.job, name="t-1", folder="trials/1", avoid=first.nodes[:1])
    jobs.start(job)
    second = jobs.status("ended", job)
    assert (first.cause, second.cause, second.exit_code, len(second.nodes)) == (None, None, 0, 2)
    assert first.nodes[0] not in second.nodes


def test_a_held_allocation_is_not_exchanged_for_a_mere_doubt(new_jobs, slurm):
    jobs = new_jobs("true", hold=True)
    allocation = jobs.start()
    nodes = jobs.status("ended").nodes
    job = dataclasses.replace(jobs.job, name="t-1", folder="trials/1", avoid=nodes, doubted=nodes)
    assert jobs.start(job) == allocation
