"""A study that any release stored opens whole, and goes on. Each folder in formats/ is one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest

from nemo_tune.cli import main
from nemo_tune.spec import read
from nemo_tune.storage import read_study
from nemo_tune.storage.study import FORMAT_VERSION

FORMATS = Path(__file__).parent / "formats"


def unpacked(version, tmp_path):
    folder = shutil.copytree(FORMATS / str(version), tmp_path / "study")
    output = read(folder / "study.yaml").output_folder
    output.mkdir(parents=True)
    with closing(sqlite3.connect(output / "study.db")) as database:
        database.executescript((folder / "study.sql").read_text())
    return folder / "study.yaml"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def study(request, tmp_path):
    return unpacked(request.param, tmp_path)


def test_every_trial_reads_as_it_was_exported_then(study, capsys):
    assert main(["export", str(study), "--format=json"]) == 0
    then = json.loads(study.with_name("trials.json").read_text())
    for now, before in zip(json.loads(capsys.readouterr().out), then, strict=True):
        assert {name: now[name] for name in before} == before
    assert {trial["outcome"] for trial in then} == {"ok", "stopped", "oom", "failed", "invalid"}
    assert main(["report", str(study)]) == 0


def test_it_goes_on_and_pays_for_nothing_twice(study):
    before = read_study(read(study)).records
    assert main(["optimize", str(study)]) == 0
    assert read_study(read(study)).records == before
    assert main(["optimize", str(study), "--set=constraints=[]"]) == 0
    after = read_study(read(study))
    assert after.records[: len(before)] == before and after.winner.settings.tp == 8
    assert {record.settings.tp for record in after.records[len(before) :]} == {8}


def test_a_later_format_is_refused_with_the_fix(study, capsys):
    spec = read(study)
    stored = optuna.load_study(study_name=spec.name, storage=spec.storage_url)
    stored.set_user_attr("format_version", FORMAT_VERSION + 1)
    assert main(["optimize", str(study)]) == 2
    assert "Upgrade nemo-tune" in capsys.readouterr().err
