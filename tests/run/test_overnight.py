"""A driver that is killed, interrupted, doubled or locked out."""

import os
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import closing

import optuna
import psutil
import pytest

from tests import servers
from tests.servers import rare
from tests.studies import NEMO_TUNE, SLURM, script_study, until

pytestmark = pytest.mark.slow

PASSWORD = "s3cret-pa55"


@pytest.fixture(params=["local", "slurm"])
def cluster(request):
    if request.param == "slurm":
        request.getfixturevalue("slurm")
        return SLURM
    return {}


@pytest.fixture(scope="session")
def postgres(start_server):
    return start_server(servers.postgres(PASSWORD))


def trainers(study):
    mark = f"launches={study.folder}/launches"
    return [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or [])]


def test_a_killed_drivers_jobs_are_adopted_whether_or_not_they_have_ended(new_study, cluster):
    study = new_study(trainer={"pace": 0.04}, cluster=cluster, search={"parallel": 2})
    driver = study.start()
    until(lambda: len(study.launches()) == 2)
    driver.kill()
    driver.wait()
    assert study.outcomes() == [(1, "running"), (2, "running")]
    assert "no driver" in study.cli("status").stdout
    study.run()
    assert study.outcomes() == [(1, "ok"), (2, "ok")]
    assert study.launched() == [1, 2]


def test_ctrl_c_cancels_the_jobs_and_shows_the_results_so_far(new_study, cluster):
    study = new_study(trainer={"fault": "stall", "on": 2, "tries": 1}, cluster=cluster)
    driver = study.start()
    until(lambda: len(study.launches()) == 2)
    driver.send_signal(signal.SIGINT)
    assert driver.wait() == 130
    assert "Winner:" in study.said() and "Traceback" not in study.said()
    assert study.outcomes() == [(1, "ok"), (2, "cancelled")]
    assert (study.output / "report.html").exists()
    until(lambda: not trainers(study))
    assert study.run().outcomes == {"ok": 2, "cancelled": 1}


def test_a_second_driver_is_refused_with_the_first_ones_host_and_process(new_study):
    study = new_study(trainer={"fault": "stall"})
    first = study.start()
    until(study.launches)
    second = study.cli("optimize")
    assert second.returncode == 2
    assert f"process {first.pid} on {socket.gethostname()}" in second.stderr
    elsewhere = study.cli(
        "optimize", "--set=output=other", f"--set=storage={study.spec.storage_url}"
    )
    assert f"process {first.pid}" in elsewhere.stderr
    assert study.launched() == [1]


@pytest.mark.parametrize(("age_s", "status"), [(10, 2), (1000, 0)])
def test_a_lease_from_another_host_holds_until_it_expires(new_study, age_s, status):
    study = new_study(space={"tp": 1})
    study.run()
    lease = {"host": "login2", "pid": 7, "born": 0, "renewed": time.time() - age_s}
    optuna.load_study(study_name="test", storage=study.spec.storage_url).set_user_attr(
        "lease", lease
    )
    assert study.cli("optimize").returncode == status


def test_detach_status_logs_and_stop(new_study, cluster):
    study = new_study(trainer={"fault": "stall", "on": 2}, cluster=cluster)
    try:
        assert "background" in study.cli("optimize", "--detach").stdout
        assert study.cli("optimize", "--detach").returncode == 2
        until(lambda: len(study.launches()) == 2)
        shown = until(lambda: (text := study.cli("status").stdout).count("running") == 2 and text)
        assert "tp=2" in shown and "Best so far: 1 s a step" in shown
        assert "global_step: 100" in study.cli("logs", "0", "--follow").stdout
        assert "in s: 2" in study.cli("logs").stdout
    finally:
        stopped = study.cli("stop")
    assert stopped.returncode == 0 and "Winner:" in stopped.stdout
    assert study.outcomes() == [(1, "ok"), (2, "cancelled")]
    assert "Trial 1 cancelled" in (study.output / "test.log").read_text()
    until(lambda: not trainers(study))


def test_stop_cancels_the_jobs_of_a_dead_driver(new_study, cluster):
    study = new_study(trainer={"fault": "stall"}, cluster=cluster)
    driver = study.start()
    until(study.launches)
    driver.send_signal(signal.SIGHUP)
    driver.wait()
    assert trainers(study)
    assert study.cli("stop").returncode == 0
    assert study.outcomes() == [(1, "cancelled")]
    until(lambda: not trainers(study))


def test_a_locked_database_loses_no_result(new_study):
    study = new_study(trainer={"pace": 0.02})
    driver = study.start()
    until(study.launches)
    with closing(sqlite3.connect(study.output / "study.db", timeout=30)) as dashboard:
        dashboard.execute("BEGIN EXCLUSIVE")
        until(lambda: "database is locked" in study.said() and "Trial 0 ok" in study.said())
    assert driver.wait() == 0
    assert study.outcomes() == [(1, "ok"), (2, "ok")]


def test_a_full_disk_loses_no_result(new_study, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "disk", disk], capture_output=True
    ).returncode:
        pytest.skip("a small disk cannot be mounted here")
    try:
        study = new_study(trainer={"pace": 0.02}, storage=f"sqlite:///{disk}/study.db")
        driver = study.start()
        until(study.launches)
        os.system(f"cat /dev/zero >{disk}/filler 2>/dev/null")
        until(lambda: "disk is full" in study.said() and "Trial 0 ok" in study.said())
        (disk / "filler").unlink()
        assert driver.wait() == 0
        assert study.outcomes() == [(1, "ok"), (2, "ok")]
    finally:
        subprocess.run(["umount", "-l", disk], check=True)


def test_postgresql_outlasts_its_restart_and_its_password_is_never_shown(
    new_study, postgres, monkeypatch
):
    url, control = postgres
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    study = new_study(trainer={"pace": 0.02}, storage=url.format("${DB_PASSWORD}"))
    driver = study.start()
    until(study.launches)
    control("stop")
    until(lambda: "Waiting: the database" in study.said())
    control("start")
    assert driver.wait() == 0
    assert study.outcomes() == [(1, "ok"), (2, "ok")]
    shown = [
        study.cli(*words).stdout for words in (["check"], ["status"], ["export", "--format=json"])
    ]
    files = [file.read_text(errors="replace") for file in study.folder.rglob("*") if file.is_file()]
    facts = optuna.load_study(study_name="test", storage=study.spec.storage_url).user_attrs
    assert "tuner:***@" in shown[0]
    assert PASSWORD not in str([shown, files, facts, study.spec])


@pytest.mark.parametrize("wrong", ["wr0ng-pa55", "wr0ng:pa55/x"])
def test_a_wrong_password_is_an_error_that_does_not_show_it(new_study, postgres, wrong):
    done = new_study(storage=postgres[0].format(wrong)).cli("optimize")
    assert done.returncode == 2 and "storage" in done.stderr
    assert "wr0ng" not in done.stderr + done.stdout and "Traceback" not in done.stderr


def test_a_study_outlasts_its_output(new_study):
    study = new_study()
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*NEMO_TUNE, "optimize", study.file], stdout=full, stderr=subprocess.PIPE
        )
    assert study.outcomes() == [(1, "ok"), (2, "ok")] and b"Traceback" not in done.stderr


def test_a_shell_that_lacks_the_token_does_not_show_it(new_study):
    token = "hf_" + "Zq7" * 11
    cluster = {"env": {"HF_TOKEN": "${SOURCE}", "PGPASSWORD": "${SOURCE}"}}
    study = new_study(trainer={"fault": "leak"}, cluster=cluster)
    assert "cluster.env.HF_TOKEN" in study.cli("optimize").stderr
    study.cli("optimize", env=os.environ | {"SOURCE": token})
    assert "the token *** was refused" in study.cli("logs").stdout
    assert study.cli("stop").returncode == 0
    assert "PGPASSWORD" not in next(study.output.glob("trials/*/task.sh")).read_text()


BAD_VALUE, BAD_YAML = ('"grid"', '"grud"'), ('"search"', "search: [")


@pytest.mark.parametrize(
    ("typo", "is_alive"),
    [(BAD_VALUE, True), (BAD_YAML, False), rare(BAD_VALUE, False), rare(BAD_YAML, True)],
)
def test_stop_works_when_the_study_file_no_longer_reads(new_study, tmp_path, typo, is_alive):
    study = new_study(trainer={"pace": 1}, output=tmp_path / "elsewhere")
    driver, text = study.start(), study.file.read_text()
    until(study.launches)
    if not is_alive:
        driver.kill()
        driver.wait()
    study.file.write_text(text.replace(*typo))
    assert study.cli("stop").returncode == 0
    study.file.write_text(text)
    assert study.outcomes() == [(1, "cancelled")]


def test_stop_stores_no_secret_that_only_the_unreadable_file_names(new_study):
    cluster = {"env": {"MY_API_KEY": PASSWORD}}
    study = script_study(new_study, "echo $MY_API_KEY; sleep 600", [1], cluster=cluster)
    driver, text = study.start(), study.file.read_text()
    until(lambda: PASSWORD in "".join(log.read_text() for log in study.output.glob("*/*/job.log")))
    driver.kill()
    driver.wait()
    study.file.write_text(text.replace("grid", "grud"))
    assert study.cli("stop").returncode == 0
    assert PASSWORD.encode() not in (study.output / "study.db").read_bytes()
