import json
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from playwright.sync_api import expect

from nemo_tune.errors import InputError, StudyError
from nemo_tune.reports.dashboard import serve
from nemo_tune.run import run_study
from nemo_tune.spec import read
from nemo_tune.storage import read_study

BIN = Path(sys.executable).parent
PATIENCE_MS = 60_000
fetch = build_opener(ProxyHandler({})).open


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def until(attempt):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while True:
        try:
            if found := attempt():
                return found
        except URLError:
            pass
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def served(replayed, tmp_path_factory):
    """The dashboard of a study that has run 3 of 6 candidates: its file, address and process."""
    file = shutil.copy(replayed, folder := tmp_path_factory.mktemp("served"))
    shutil.copy(replayed.with_name("table.csv"), folder)
    study = run_study(read(file, ["space.tp=[1, 4]"]))
    for record in study.records:
        Path(record.log).with_name("config.diff").write_text("+ <script>tp</script>\n")
    with running(BIN / "nemo-tune", "dashboard", file, "--port", "0") as process:
        yield file, re.search(r"http://[\d.:]+", process.stdout.readline())[0], process


def trials(address):
    return json.load(fetch(f"{address}/api/studies/0"))["trials"]


def number_of(file, outcome):
    return next(r.number for r in read_study(read(file)).records if r.outcome == outcome)


def test_named_metrics_reasons_and_artifacts(served, page):
    file, address, _ = served
    page.goto(f"{address}/dashboard/studies/0")
    expect(page.get_by_text("step time (s), replayed").first).to_be_visible(timeout=PATIENCE_MS)
    page.goto(f"{address}/dashboard/studies/0/trials?numbers={(oom := number_of(file, 'oom'))}")
    for text in ("reason out of GPU memory", "log-tail.txt", "config.diff"):
        expect(page.get_by_text(text).first).to_be_attached(timeout=PATIENCE_MS)
    assert page.errors == []
    assert all(url.startswith((address, "blob:", "data:")) for url in page.urls)

    trial = trials(address)[oom]
    files = {
        artifact["filename"]: fetch(
            f"{address}/artifacts/0/{trial['trial_id']}/{artifact['artifact_id']}"
        )
        for artifact in trial["artifacts"]
    }
    assert b"CUDA out of memory" in files["log-tail.txt"].read()
    assert files["config.diff"].read() == b"+ <script>tp</script>\n"
    assert files["config.diff"].headers.get_content_type() == "text/plain"


def test_it_listens_on_loopback_and_only_reads(served):
    _, address, process = served
    sockets = psutil.Process(process.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    with pytest.raises(HTTPError, match="405"):
        fetch(Request(f"{address}/api/studies/0", method="DELETE"))
    with pytest.raises(HTTPError, match="403"):
        fetch(Request(f"{address}/api/studies/0", headers={"Host": "localhost.example.com"}))
    assert trials(address)


def test_it_outlasts_a_locked_database_and_follows_the_driver(served):
    file, address, _ = served
    assert len(trials(address)) == 3
    with closing(sqlite3.connect(read(file).output_folder / "study.db")) as database:
        database.execute("begin exclusive")
        time.sleep(2.1)  # the server, in its own process, reads again only after 2 s
        assert len(trials(address)) == 3
    shutil.rmtree(Path(read_study(read(file)).records[0].log).parent)
    run_study(read(file), on_update=lambda _: trials(address))
    until(lambda: len(trials(address)) == 7)  # the crash runs twice


def test_a_port_that_cannot_be_used(replayed):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="in use"):
        serve(read(replayed), taken.getsockname()[1])
    with pytest.raises(InputError, match="65535"):
        serve(read(replayed), 70000)


def test_a_study_that_has_not_run(replayed, tmp_path):
    with pytest.raises(StudyError, match="has not run yet"):
        serve(read(replayed, [f"output={tmp_path}"]), 0)
    assert list(tmp_path.iterdir()) == []


def test_plain_optuna_dashboard_shows_values_parameters_and_reasons(replayed, page):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    spec, address = read(replayed), f"http://127.0.0.1:{port}"
    options = ("--host", "127.0.0.1", "--port", port, "--quiet")
    with running(BIN / "optuna-dashboard", spec.storage_url, *options):
        [summary] = json.load(until(lambda: fetch(f"{address}/api/studies")))["study_summaries"]
        shown = {
            read_study(spec).winner.number: ("8", "tp 2", "precision fp8"),
            number_of(replayed, "oom"): ("None", "micro_batch_size 2", "reason out of GPU memory"),
        }
        for number, (value, *texts) in shown.items():
            page.goto(f"{address}/dashboard/studies/{summary['study_id']}/trials?numbers={number}")
            for text in texts:
                expect(page.get_by_text(text).first).to_be_visible(timeout=PATIENCE_MS)
            assert f"Value {value} " in " ".join(page.inner_text("main").split())
    assert page.errors == []
