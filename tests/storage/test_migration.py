"""The one migration: once, after a copy, all or nothing, and never under the old driver."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import optuna
import pytest

import nemo_tune
from nemo_tune.cli import main
from nemo_tune.spec import read
from nemo_tune.storage import format_1, read_only_studies, read_study
from nemo_tune.storage.lease import own_lease
from tests.storage.test_formats import unpacked

# Dies in a child at each statement in turn, and prints the database that each death left.
KILLER = """
import hashlib, itertools, os, signal, sqlite3, sys, sqlalchemy
from nemo_tune.spec import read
from nemo_tune.storage import read_study

spec = read(sys.argv[1])
for last in itertools.count():
    if not (child := os.fork()):
        count = itertools.count()
        def die(connection, cursor=None, statement="COMMIT", *_):
            if not statement.startswith(("SELECT", "PRAGMA")) and next(count) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        for event in ("after_cursor_execute", "commit"):
            sqlalchemy.event.listen(sqlalchemy.Engine, event, die)
        read_study(spec)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    database = sqlite3.connect(spec.output_folder / "study.db")
    print(hashlib.sha1(str([*database.iterdump()]).encode()).hexdigest())
    database.close()
    if status != signal.SIGKILL:
        sys.exit(status)
"""


@pytest.fixture
def spec(tmp_path):
    return read(unpacked(1, tmp_path))


def contents(file):
    with closing(sqlite3.connect(file)) as database:
        return list(database.iterdump())


def stored(spec):
    return optuna.load_study(study_name=spec.name, storage=spec.storage_url)


def test_it_runs_once_after_a_copy_and_gives_what_reading_alone_gives(spec):
    file = spec.output_folder / "study.db"
    before = contents(file)
    (unmigrated,) = read_only_studies(spec.storage_url)
    assert len(nemo_tune.results(stored(spec))) == len(unmigrated.records)
    assert contents(file) == before

    assert read_study(spec) == unmigrated
    (copy,) = file.parent.glob("study.db.format-1-*")
    assert contents(copy) == before
    attributes = stored(spec).user_attrs
    assert attributes["format_version"] == 2 and attributes["fingerprint"]
    assert not {"meaning", "forgiven", "circumstances", "expert_defaults"} & attributes.keys()

    copy.unlink()
    after = file.read_bytes()
    assert read_study(spec) == unmigrated
    assert file.read_bytes() == after and not copy.exists()


@pytest.mark.slow
def test_a_kill_at_any_statement_leaves_it_as_it_was(spec):
    file = spec.output_folder / "study.db"
    before, (whole,) = contents(file), read_only_studies(spec.storage_url)
    command = [sys.executable, "-c", KILLER, spec.folder / "study.yaml"]
    *killed, done = subprocess.check_output(command, text=True).split()
    assert len(killed) > 3 and len(set(killed[:-1])) == 1 and killed[0] != done
    assert set(killed) <= {killed[0], done}
    assert read_study(spec) == whole
    assert [contents(copy) for copy in file.parent.glob("study.db.format-1-*")] == [before]


def test_a_probed_recipe_gains_its_knobs_and_keeps_its_values():
    spec = read({"workload": {"recipe": "llama3_8b"}, "cluster": {"gpu": "h100"}})
    options = {"model.config.cp_comm_type": "a2a"}
    shape = {"layers": 2, "hidden": 64, "heads": 4, "kv_heads": 4, "ffn_hidden": 64, "vocab": 64}
    defaults = {"tp": 2, "precision": "bf16"}
    description = {"shape": shape, "parts": {}, "defaults": defaults, "options": options}
    study = {"spec": spec.public_dump(), "description": description, "expert_defaults": True}
    trial = {
        "outcome": "ok",
        "settings": {"switches": "nvidia"},
        "details": {"resolved": {"tp": 2}},
    }
    study, (trial,) = format_1.upgraded(study, [trial], {})
    assert study["description"]["defaults"]["cp_comm_type"] == "a2a"
    assert trial["settings"] == study["kept_settings"] == {"switches": "benchmark"}
    assert trial["details"]["resolved"].items() >= {"tp": 2, "bf16_gradients": True}.items()


def test_a_study_whose_old_driver_runs_is_only_read(spec, capsys):
    stored(spec).set_user_attr("lease", own_lease() | {"host": "login2"})
    before, file = contents(spec.output_folder / "study.db"), str(spec.folder / "study.yaml")
    assert main(["status", file, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["state"] == "running"
    assert main(["optimize", file, "--set=constraints=[]"]) == 2
    assert "already being run" in capsys.readouterr().err
    assert contents(spec.output_folder / "study.db") == before


def test_with_no_room_for_the_copy_it_is_read_and_not_migrated(spec):
    uid = stored(spec).user_attrs["uid"]
    (spec.output_folder / f"study.db.format-1-{uid}.part").mkdir()
    assert read_study(spec).winner
    assert stored(spec).user_attrs["format_version"] == 1
