"""Whose a job is: across copied, moved and deleted folders, and across users. On real Slurm."""

import shutil

import pytest

from nemo_tune.errors import Unavailable
from tests.servers import shell
from tests.studies import until

BOTH_WAYS = pytest.mark.parametrize("hold", [False, True], ids=["queued", "held"])


@pytest.fixture
def as_another_user(wrap):
    def become():
        wrap("id", "echo nobody")
        wrap("squeue", 'exec $real "${@/#--me/--user=nobody}"')
        wrap("scancel", "echo 'scancel: error: Access/permission denied' >&2; exit 1")

    return become


def running(new_jobs, **cluster):
    jobs = new_jobs("echo up; sleep 600", **cluster)
    job_id = jobs.start()
    until(lambda: "up" in jobs.log())
    return jobs, job_id


@BOTH_WAYS
def test_a_copy_neither_adopts_nor_cancels_the_originals_job(new_jobs, slurm, tmp_path, hold):
    original, job_id = running(new_jobs, hold=hold)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    copy = new_jobs(folder="b", hold=hold)
    copy.launcher.find(copy.job)
    assert copy.launcher.poll([copy.job])[0].cause == "lost"
    copy.launcher.cancel(copy.job)
    copy.launcher.close()

    shutil.rmtree(copy.folder)  # now it has a job of its own, with the same name
    copy = new_jobs(folder="b", hold=hold)
    assert copy.start() != job_id
    copy.status("running")
    copy.launcher.cancel(copy.job)
    copy.status("ended")
    copy.launcher.close()
    until(lambda: slurm.jobs() == [job_id])
    assert original.launcher.poll([original.job])[0].state == "running"


@BOTH_WAYS
def test_a_job_whose_folder_was_deleted_is_found_and_ended(new_jobs, slurm, tmp_path, hold):
    _, job_id = running(new_jobs, hold=hold)
    shutil.rmtree(tmp_path / "a/trials")
    later = new_jobs(hold=hold)
    assert later.launcher.find(later.job) == job_id
    status = later.status("ended")
    assert (status.cause, len(status.nodes)) == ("lost", 1)


def test_a_step_that_ends_as_it_is_cancelled_is_no_outage(new_jobs, slurm, wrap):
    jobs, _ = running(new_jobs, hold=True)
    jobs.status("running")  # a poll learns the step's id
    late = "scancel: error: Kill job error on job step id 8: Invalid job id specified"
    wrap("scancel", f'$real "$@"; echo "{late}" >&2; exit 1')
    jobs.launcher.cancel(jobs.job)
    jobs.status("ended")


@BOTH_WAYS
def test_no_job_is_left_when_the_output_is_moved_away(new_jobs, slurm, tmp_path, hold):
    jobs, _ = running(new_jobs, hold=hold)
    (tmp_path / "a").rename(tmp_path / "elsewhere")
    assert jobs.status("ended").cause == "lost"
    jobs.launcher.close()
    until(lambda: not slurm.jobs())


@pytest.mark.parametrize("way", ["moved", "linked"])
def test_a_study_under_another_path_keeps_its_job(new_jobs, slurm, tmp_path, way):
    _, job_id = running(new_jobs)
    (tmp_path / "a").rename(tmp_path / "b") if way == "moved" else (tmp_path / "b").symlink_to("a")
    later = new_jobs(folder="b")
    assert later.launcher.find(later.job) == job_id
    assert later.launcher.poll([later.job])[0].state == "running"
    later.launcher.cancel(later.job)
    until(lambda: not slurm.jobs())


def test_a_job_is_followed_where_a_wrapper_hides_its_script(new_jobs, slurm, wrap):
    wrap("sbatch", 'exec $real "${@:1:$#-1}" <"${!#}"')
    jobs, _ = running(new_jobs)
    assert jobs.launcher.poll([jobs.job])[0].state == "running"


@BOTH_WAYS
def test_another_users_job_is_adopted(new_jobs, slurm, as_another_user, hold):
    _, job_id = running(new_jobs, hold=hold)
    as_another_user()
    later = new_jobs(hold=hold)
    assert later.launcher.find(later.job) == job_id
    assert later.launcher.poll([later.job])[0].state == "running"
    with pytest.raises(Unavailable, match="only root can cancel"):
        later.launcher.cancel(later.job)


def test_another_users_job_that_slurm_hides_is_waited_for(new_jobs, slurm, wrap):
    jobs, job_id = running(new_jobs)
    shell(f"chown nobody {jobs.folder}/job_id")
    wrap("squeue", "true")
    wrap("scontrol", "echo 'PrivateData             = jobs,usage'")
    with pytest.raises(Unavailable, match=f"job {job_id} is nobody's"):
        new_jobs().launcher.find(jobs.job)


def test_a_local_job_ends_when_its_folder_goes(new_jobs, tmp_path):
    jobs = new_jobs("echo up; sleep 600", executor="local")
    jobs.start()
    until(lambda: "up" in jobs.log())
    (tmp_path / "a").rename(tmp_path / "elsewhere")
    jobs.launcher.cancel(jobs.job)
    until((tmp_path / "elsewhere/trials/0/ended").exists)
    assert jobs.status("ended").cause == "lost"
