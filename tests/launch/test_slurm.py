"""Real Slurm, with its queues, limits and faults."""

import json
import shutil
import sys

import pytest

from nemo_tune import InputError
from tests import servers
from tests.servers import rare, shell
from tests.studies import SLURM, until

STALL_ONCE = {"fault": "stall", "tries": 1}


@pytest.fixture
def one_job(new_study, slurm):
    """A driver whose first job has started, and stalls."""

    def start(trainer=STALL_ONCE, **cluster):
        study = new_study(trainer=trainer, space={"tp": 1}, cluster=SLURM | cluster)
        driver = study.start()
        until(study.launches)
        return study, driver, until(slurm.jobs)[0]

    return start


def test_a_command_runs_once_per_gpu_with_torchruns_variables(new_study, slurm, tmp_path):
    names = "$RANK $LOCAL_RANK $GROUP_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE"
    script = f"echo {names} $MASTER_ADDR $MY_VALUE >rank$RANK"
    cluster = {
        "nodes": 2,
        "gpus_per_node": 2,
        "image": "nvcr.io#nvidia/nemo:25.07",
        "mounts": [f"{tmp_path}:/data"],
        "env": {"MY_VALUE": 7},
        "time": "00:07:00",
    }
    study = new_study(
        workload={"command": ["bash", "-c", script]}, space={}, cluster=SLURM | cluster
    )
    record = study.run().records[0]
    ranks = [(study.folder / f"rank{rank}").read_text() for rank in range(4)]
    assert ranks == [f"{rank} {rank % 2} {rank // 2} 4 2 127.0.0.1 7\n" for rank in range(4)]
    assert record.reason == f"{record.log} has no step timing"
    job = shell(f"scontrol show job {record.job_id}")
    for wanted in (
        "Account=sandbox",
        "Partition=gpu",
        "TimeLimit=00:07:00",
        "gres/gpu=4",
        "Requeue=0",
    ):
        assert wanted in job
    pyxis = (slurm.folder / "log/pyxis.log").read_text()
    assert f"{record.job_id} --container-image=nvcr.io#nvidia/nemo:25.07" in pyxis
    assert f"--container-mounts={tmp_path}:/data,{study.folder}:{study.folder}," in pyxis


def test_trials_run_in_parallel_with_one_status_query_a_poll(new_study, slurm, wrap, tmp_path):
    wrap("squeue", f'echo "$*" >>{tmp_path}/queries; exec $real "$@"')
    study = new_study(
        trainer={"pace": 0.05}, space={"tp": [1, 2, 4]}, cluster=SLURM, search={"parallel": 2}
    )
    assert study.run().outcomes == {"ok": 3}
    names = [
        query.split(" -n ")[1].split()[0].split(",")
        for query in (tmp_path / "queries").read_text().splitlines()
    ]
    assert max(map(len, names)) == 2


def test_a_failed_node_is_avoided_on_the_retry(one_job):
    study, driver, _ = one_job(nodes=2)
    shell("scontrol update nodename=node2 state=down reason=test")
    assert driver.wait() == 0
    first, second = study.records()
    assert (first.cause, first.state.name, first.suspect_nodes) == (
        "node_failure",
        "FAIL",
        ("node2",),
    )
    assert second.outcome == "ok"
    assert "ExcNodeList=node2" in shell(f"scontrol show job {second.job_id}")


@pytest.mark.parametrize("nodes", [rare(1), 4])
def test_a_node_with_ecc_errors_is_avoided_if_the_cluster_can_spare_it(new_study, slurm, nodes):
    study = new_study(
        trainer={"fault": "ecc", "tries": 1}, space={"tp": 1}, cluster=SLURM | {"nodes": nodes}
    )
    assert study.run().winner
    assert len({node for _, node, _ in study.launches()}) == (2 if nodes == 1 else 1)


def test_a_preempted_job_runs_again(one_job):
    study, driver, _ = one_job()
    shell("sbatch -p urgent -N4 --gpus-per-node=8 -o /dev/null --wrap true")
    assert driver.wait() == 0
    assert [(r.cause, r.outcome) for r in study.records()] == [
        ("preemption", "failed"),
        (None, "ok"),
    ]


def test_a_job_at_the_users_time_limit_is_incomplete(one_job):
    study, driver, job = one_job(time=5)
    shell(f"scontrol update job {job} EndTime=now+1")
    assert driver.wait() == 0  # once is no proof against the settings
    record, _ = study.records()
    assert (record.outcome, record.cause, record.state.name) == (
        "incomplete",
        "time_limit",
        "PRUNED",
    )


def test_the_time_limit_fits_the_trial_and_one_too_short_is_made_good(new_study, slurm):
    trainer = STALL_ONCE | {"on": 2, "times": 0.5}
    study = new_study(trainer=trainer, cluster=SLURM | {"time": "4:00:00", "max_retries": 0})
    driver = study.start()
    until(lambda: len(study.launches()) == 2)
    (job,) = slurm.jobs()
    assert shell(f"squeue -h -j {job} -o %l").strip() in ("7:00", "8:00")
    shell(f"scontrol update job {job} EndTime=now+1")
    assert driver.wait() == 0
    assert study.outcomes() == [(1, "ok"), (2, "incomplete"), (2, "ok")]
    assert study.records()[2].time_limit_s == 4 * 3600


def test_a_job_that_hangs_after_running_out_of_memory_is_cancelled(new_study, slurm):
    study = new_study(trainer={"fault": "oom", "on": 1}, cluster=SLURM)
    study.run()
    assert study.outcomes() == [(1, "oom"), (2, "ok")]
    assert "CANCELLED" in shell(f"scontrol show job {study.records()[0].job_id}")


@pytest.mark.parametrize("is_forgotten", [rare(False), True])
def test_a_job_that_someone_cancels_runs_again(one_job, wrap, is_forgotten):
    if is_forgotten:
        wrap("squeue", '$real "$@" | grep -v -e CANCELLED -e COMPLETED; true')
        wrap("sacct", "exit 1")
    study, driver, job = one_job()
    shell(f"scancel {job}")
    assert driver.wait() == 0
    assert study.outcomes() == [(1, "cancelled"), (1, "ok")]


def test_a_submit_limit_is_waited_out(new_study, slurm):
    shell("sacctmgr -i modify user root set MaxSubmitJobs=1")
    until(lambda: "MaxSubmitJobs=1(" in shell("scontrol show assoc_mgr users=root flags=assoc"))
    study = new_study(
        trainer={"pace": 0.02}, space={"tp": [1, 2, 4]}, cluster=SLURM, search={"parallel": 3}
    )
    done = study.cli("optimize")
    assert "AssocMaxSubmitJobLimit" in done.stdout
    assert study.outcomes() == [(1, "ok"), (2, "ok"), (4, "ok")]


def test_a_controller_restart_is_waited_out(new_study, slurm):
    study = new_study(trainer={"pace": 0.03}, cluster=SLURM)
    driver = study.start()
    until(study.launches)
    slurm.sandbox("stop-controller")
    until(lambda: "Slurm does not answer" in study.said())
    slurm.sandbox("start-controller")
    assert driver.wait() == 0
    assert study.outcomes() == [(1, "ok"), (2, "ok")]
    assert study.launched() == [1, 2]


def test_a_submission_that_seems_to_fail_is_not_made_twice(new_study, slurm, wrap):
    wrap(
        "sbatch",
        '$real "$@" >/dev/null; echo "Socket timed out on send/recv operation" >&2; exit 1',
    )
    study = new_study(space={"tp": 1}, cluster=SLURM)
    stored = study.run()
    assert stored.outcomes == {"ok": 1}
    assert shell("squeue -h -t all -o %j").count(stored.state.uid) == 1


@pytest.mark.parametrize(
    "sacct", ['exec $real "$@"', rare("echo 'sacct: error: Connection refused' >&2; exit 1")]
)
def test_a_job_that_the_queue_has_forgotten_is_still_read(new_study, slurm, wrap, sacct):
    wrap("squeue", '$real "$@" | grep -v -e COMPLET -e FAILED; true')
    wrap("sacct", sacct)
    study = new_study(trainer={"fault": "crash", "on": 2, "pace": 0.02}, cluster=SLURM)
    ok, crashed, _ = study.run().records
    assert (ok.outcome, crashed.cause) == ("ok", "crash")
    assert ok.gpu_hours * 3600 / 4 >= 2


def test_a_cluster_without_accounting_works(new_study, sandbox, wrap, monkeypatch):
    with servers.slurm_sandbox(accounting=False) as plain:
        plain.use(monkeypatch)
        wrap("squeue", '$real "$@" | grep -v COMPLET; true')
        study = new_study(cluster=SLURM | {"account": None})
        assert study.run().outcomes == {"ok": 2}


def test_time_in_the_queue_is_no_gpu_time(new_study, slurm):
    study = new_study(space={"tp": 1}, cluster=SLURM | {"sbatch": {"begin": "now+8"}})
    (record,) = study.run().records
    elapsed = shell(f"squeue -h -t all -j {record.job_id} -o %M").strip()
    assert record.gpu_hours * 3600 / 4 == pytest.approx(int(elapsed.split(":")[1]))


@pytest.mark.parametrize(("wrong", "fix"), [("account", "sacctmgr"), ("partition", "sinfo")])
def test_a_wrong_account_or_partition_is_an_error_at_once(new_study, slurm, wrong, fix):
    study = new_study(cluster=SLURM | {wrong: "nowhere"})
    with pytest.raises(InputError, match=rf"study.yaml:\d+: cluster.{wrong}: .*{fix}"):
        study.run()
    assert not study.records()


def test_a_job_that_could_never_start_is_an_error(new_study, slurm):
    shell("scontrol update partition=gpu MaxTime=10")
    try:
        checked = new_study(cluster=SLURM).cli("check")
        # A QOS may lift the limit, so with one only the queue can tell.
        lifted = {"time": "4:00:00", "sbatch": {"qos": "normal"}}
        done = new_study(cluster=SLURM | lifted).cli("optimize")
    finally:
        shell("scontrol update partition=gpu MaxTime=UNLIMITED")
    assert "cluster.time: the partition allows 10:00" in checked.stdout
    assert done.returncode == 2 and "cluster.time" in done.stderr
    assert not slurm.jobs()


def test_a_dry_run_writes_scripts_and_neither_submits_nor_stores(new_study, slurm):
    study = new_study(cluster=SLURM | {"nodes": 2})
    before = slurm.jobs("all")
    assert study.cli("optimize", "--dry-run").returncode == 0
    scripts = [file.read_text() for file in study.output.glob("dry-run/*/job.sbatch")]
    assert len(scripts) == 2 and all("#SBATCH --nodes=2" in script for script in scripts)
    assert set(slurm.jobs("all")) <= set(before) and not (study.output / "study.db").exists()


HOSTILE = [
    "a b",
    'it\'s "so"',
    "$(touch ran)",
    "`touch ran`; touch ran",
    "one\ntwo",
    "$$ ${HOME} \\ é",
    "/nemo_run/x",
    "",
]


@pytest.mark.parametrize("where", ["local", rare("slurm"), "held", "ssh"])
def test_users_text_arrives_as_it_was_typed(new_study, slurm, tmp_path, where):
    cluster = {
        "local": {},
        "slurm": SLURM,
        "held": SLURM | {"hold": True},
        "ssh": SLURM | {"ssh": slurm.ssh | {"job_folder": tmp_path / "remote"}},
    }[where]
    env = {f"lower_{n}": text for n, text in enumerate(HOSTILE)}
    seen = f"open('{tmp_path}/seen', 'w')"
    dump = f"import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], {seen})"
    study = new_study(
        name="$(touch ran) it's\na study",
        workload={"command": [sys.executable, "-c", dump, "{env.KNOB}", *HOSTILE]},
        space={"env.KNOB": ["$(touch ran)\n' {steps}"]},
        cluster=cluster | {"env": env, "gpus_per_node": 1},
    )
    study.run()
    words, environment = json.loads((tmp_path / "seen").read_text())
    assert words == ["$(touch ran)\n' {steps}", *HOSTILE]
    assert environment.items() >= (env | {"KNOB": words[0]}).items()
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize("text", ["a b", "$(touch ran)", "a'b", "a\nb"])
@pytest.mark.parametrize("key", ["account", "partition", "image", "mounts", "output", "srun"])
def test_text_that_a_slurm_script_cannot_carry_is_refused_by_name(new_study, key, text):
    study = new_study(cluster=SLURM)
    text += "$" * (key == "srun")  # there a space only parts two arguments
    study.edit(**{"output": text} if key == "output" else {"cluster": {key: text}})
    with pytest.raises(InputError, match=f"{key}.*cannot carry"):
        study.run()


@pytest.mark.parametrize("where", [rare("slurm"), rare("held"), "ssh"])
def test_a_secret_reaches_the_job_and_nothing_that_we_write(
    new_study, slurm, tmp_path, monkeypatch, where
):
    token = "hf_" + "Zq7" * 9
    monkeypatch.setenv("HF_TOKEN", token)
    extra = {
        "held": {"hold": True},
        "ssh": {"ssh": slurm.ssh | {"job_folder": tmp_path / "remote"}},
    }
    study = new_study(trainer={"fault": "leak", "on": 2}, cluster=SLURM | extra.get(where, {}))
    shown = study.cli("optimize").stdout + study.cli("logs").stdout
    assert "the token *** was refused" in shown and token not in shown
    holders = [f for f in tmp_path.rglob("*") if f.is_file() and token.encode() in f.read_bytes()]
    # Only the logs of the two jobs that printed it.
    assert {(file.parent.name[:4], file.name) for file in holders} == {
        ("0001", "job.log"),
        ("0002", "job.log"),
    }


def test_check_tries_the_setup_and_one_job(new_study, slurm, wrap):
    wrap("nvidia-smi", "echo 'NVIDIA H100 80GB HBM3, 81559'")
    study = new_study(cluster=SLURM)
    done = study.cli("check", "--job")
    assert done.returncode == 0 and "A test job ran on NVIDIA H100" in done.stdout
    done = study.cli("check", "--job", "--set=cluster.gpu=a100")
    assert done.returncode == 2 and "the job got NVIDIA H100" in done.stdout
    done = study.cli("check", "--job", "--set=cluster.account=x", "--set=cluster.mounts=/no/such")
    assert done.stdout.count("FAIL") == 2 and "/no/such does not exist" in done.stdout
    assert not study.launches() and not study.records()


def test_without_slurm_the_error_says_where_to_run(new_study, tmp_path, monkeypatch):
    (tmp_path / "bash").symlink_to(shutil.which("bash"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="login node"):
        new_study(cluster=SLURM).run()


def test_the_study_beats_the_users_sbatch_variables(new_study, slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "urgent")
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    cluster = SLURM | {"sbatch": {"comment": "a|b[1-2]", "exclusive": True}, "srun": "--mpi none"}
    (record,) = new_study(space={"tp": 1}, cluster=cluster).run().records
    job = shell(f"scontrol show job {record.job_id}")
    assert record.outcome == "ok" and "Partition=gpu" in job and "Comment=a|b[1-2]" in job
