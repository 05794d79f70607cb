"""Clusters' rules and ways, on real Slurm wherever it can be given them."""

import pytest

from nemo_tune import InputError
from nemo_tune.launch import Job
from nemo_tune.launch.slurm.refusals import submit_error
from tests.servers import shell
from tests.studies import SLURM, until

POLICY = (
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)"
)
GRACE_S = "nemo_tune.launch.slurm.launcher._INVALID_ACCOUNT_GRACE_S"


@pytest.fixture
def new_qos(slurm):
    def new(name, limits):
        shell(f"sacctmgr -i add qos {name} {limits}; sacctmgr -i modify user root set qos+={name}")
        until(lambda: not shell(f"sbatch --test-only -q {name} --wrap : 2>&1 | grep Invalid; :"))
        return {"qos": name}

    return new


@pytest.mark.parametrize(
    ("word", "key"),
    [
        ("QOSMaxWallDurationPerJobLimit", "time"),
        ("AssocMaxGRESMinutesPerJob", "time"),
        ("QOSMaxGRESPerUser", "nodes"),
        ("MaxGRESPerAccount", "nodes"),
        ("AssocMaxNodePerJobLimit", "nodes"),
        ("QOSMinGRES", "gpus_per_node"),
        ("QOSMaxMemoryPerJob", "sbatch"),
        ("AssocGrpBillingMinutes", "account"),
        ("SomeLimitOfTheSite", "sbatch"),
    ],
)
def test_a_limit_is_told_by_its_own_name(new_jobs, word, key):
    error = submit_error(new_jobs().site.spec, f"sbatch: error: {word}\n{POLICY}")
    assert isinstance(error, InputError) and f"cluster.{key}: " in str(error) and word in str(error)


def test_check_names_the_time_that_a_qos_refuses(new_study, new_qos):
    qos = new_qos("short", "MaxWall=10 flags=DenyOnLimit")
    done = new_study(cluster=SLURM | {"time": "4:00:00", "sbatch": qos}).cli("check")
    assert "cluster.time: Slurm refuses the job: QOSMaxWall" in done.stdout


@pytest.mark.parametrize("flags", ["", "flags=DenyOnLimit"], ids=["queues it", "refuses it"])
def test_a_one_task_job_takes_a_whole_node_where_a_qos_demands_it(new_jobs, new_qos, flags):
    qos = new_qos(f"whole{len(flags)}", f"MinTRESPerJob=gres/gpu=8 {flags}")
    jobs, job = new_jobs(gpus_per_node=8, sbatch=qos), Job("t-prepare", "preparation/0")
    jobs.start(job)
    assert jobs.status("ended", job).exit_code == 0

    jobs = new_jobs(gpus_per_node=4, sbatch=qos)
    with pytest.raises(InputError, match=r"cluster\.gpus_per_node: .*QOSMinGRES"):
        jobs.start()
        jobs.status("ended")


def test_a_cluster_with_no_gres_is_asked_for_no_gpus(new_jobs, slurm, wrap):
    wrap("scontrol", """$real "$@" | sed 's/^GresTypes .*/GresTypes               = (null)/'""")
    jobs = new_jobs("true", gpus_per_node=2)
    job_id = jobs.start()
    assert jobs.status("ended").exit_code == 0
    assert "gres" not in shell(f"scontrol show job {job_id} | grep -i tres")


def test_a_slurm_that_knows_no_segments_is_not_asked_for_one(new_jobs, slurm):
    jobs = new_jobs("true", gpu="gb200", gpus_per_node=4, nodes=2)
    assert jobs.launcher.check(jobs.job)
    jobs = new_jobs("true", gpu="gb200", gpus_per_node=4, nodes=2)
    jobs.start()
    assert jobs.status("ended").exit_code == 0


def test_a_job_on_another_cluster_is_followed_there(new_jobs, slurm, wrap):
    for name in ("squeue", "scancel"):  # on the login node's own cluster they would find nothing
        wrap(name, '[ "$1" = --clusters=sandbox ] || exit 0; exec $real "$@"')
    jobs = new_jobs(sbatch={"clusters": "sandbox"})
    jobs.start()
    jobs.status("running")
    jobs.launcher.cancel(jobs.job)
    assert "CANCELLED" in jobs.status("ended").note


def test_invalid_account_is_an_error_only_if_it_lasts_with_accounting(
    new_jobs, slurm, wrap, monkeypatch
):
    wrap("squeue", '$real "$@" | sed s/JobHeldUser/InvalidAccount/')
    jobs = new_jobs(sbatch={"hold": True})
    jobs.start()
    assert jobs.status("queued").note == "InvalidAccount"
    monkeypatch.setattr(GRACE_S, 0)
    with pytest.raises(InputError, match=r"cluster\.account"):
        jobs.status("ended")
    wrap("scontrol", '$real "$@" | sed s/slurmdbd/none/')
    later = new_jobs()
    later.launcher.find(later.job)
    assert later.status("queued").note == "InvalidAccount"
