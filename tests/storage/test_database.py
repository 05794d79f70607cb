"""A permanent fault of the database is a prompt error, and no password is ever shown."""

import logging
import sqlite3
from contextlib import closing

import optuna
import pytest

import nemo_tune
from nemo_tune.cli import main
from tests.studies import SLURM, until


def zero_a_page(file):
    with closing(sqlite3.connect(file)) as database:
        query = "select rootpage from sqlite_master where name = 'trial_user_attributes'"
        (page,) = database.execute(query).fetchone()
    data = file.read_bytes()
    file.write_bytes(data[: 4096 * (page - 1)] + bytes(4096) + data[4096 * page :])


DAMAGE = {
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:50_000]),
    "a wrong header": lambda file: file.write_bytes(b"garbage " * 3 + file.read_bytes()[24:]),
    "a page of zeros": zero_a_page,
    "emptied": lambda file: file.write_bytes(b""),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_corrupt_database_is_named_and_left_as_it_is(new_study, capsys, damage):
    study = new_study(space={"tp": 1})
    study.run()
    damage(file := study.output / "study.db")
    damaged = file.read_bytes()
    for command in ("status", "optimize"):
        assert main([command, str(study.file)]) == 2
        assert str(file) in capsys.readouterr().err
    assert file.read_bytes() == damaged and study.launched() == [1]


@pytest.mark.parametrize("hold", [False, True])
def test_an_output_folder_that_is_moved_away_leaves_no_job_behind(new_study, slurm, hold):
    study = new_study(trainer={"pace": 1}, cluster=SLURM | {"hold": hold})
    driver = study.start()
    until(study.launches)
    (study.folder / "runs").rename(study.folder / "moved")
    assert driver.wait() == 2 and "study.db cannot be used" in study.said()
    until(lambda: not slurm.jobs())


@pytest.mark.slow
def test_studies_that_start_together_share_one_new_database(new_study, tmp_path):
    studies = [new_study(name=name, output=tmp_path / "shared") for name in "abc"]
    drivers = [study.start() for study in studies]
    assert [driver.wait() for driver in drivers] == [0, 0, 0]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:1/db",
        "postgresql://me:s3@cret@127.0.0.1:1/db",
        "postgresql://me:s3/cr?et@127.0.0.1:1/db",
        "postgresql://me@127.0.0.1:1/db?password=s3cret",
        "postgresql://me:s3cret/db",
    ],
)
def test_no_part_of_a_password_is_shown(new_study, capsys, url):
    assert main(["optimize", str(new_study(storage=url).file)]) == 2
    said = capsys.readouterr().err.partition("storage")[2]
    assert said and "s3" not in said and "cret" not in said


def test_optunas_logging_is_left_as_it_was(new_study):
    optuna.logging.set_verbosity(logging.INFO)
    nemo_tune.optimize(new_study(space={"tp": 1}).spec)
    assert optuna.logging.get_verbosity() == logging.INFO
