"""`optimize` with several studies, and `status --json` on the way."""

import json

import pytest

from nemo_tune.cli import main
from tests.studies import script_study, until

pytestmark = pytest.mark.slow

WAITS = "echo run >> runs.txt; until [ -e go ] || [ ! -e job.sh ]; do sleep 0.1; done; steps $1"


def status_of(study, capsys):
    capsys.readouterr()
    assert main(["status", str(study.file), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_suite_goes_on_past_each_kind_of_failure(new_study, capsys):
    studies = [
        script_study(new_study, "steps 1", [1], name="mistyped", search={"samplr": "grid"}),
        script_study(new_study, "steps 1", [1], name="refused", cluster={"secrets": "UNSET_KEY"}),
        script_study(new_study, "exit 1", [1], name="crashing"),
        script_study(new_study, "steps $1", [3, 2], name="good"),
    ]
    assert main(["optimize", *(str(study.file) for study in studies)]) == 1
    said = capsys.readouterr()
    assert "Did you mean sampler" in said.err
    table = " ".join(said.out.partition("1 of 4 studies have a winner")[2].split())
    parts = ["samplr", "refused", "UNSET_KEY", "crashing", "No trial", "good", "2.000 s", "env.N=2"]
    assert sorted(parts, key=table.index) == parts
    assert "The commonest failure: " in table


def test_a_mistyped_recipe_is_told_of_before_the_first_job(new_study, capsys):
    good = script_study(new_study, "steps 1", [1])
    (bad := good.folder / "bad.yaml").write_text("workload: {recipe: lama3_8b}")
    assert main(["optimize", str(good.file), str(bad)]) == 1
    assert "Did you mean llama3_8b" in capsys.readouterr().err


def test_a_killed_suite_resumes_and_pays_for_no_job_twice(new_study, capsys):
    first, second = (script_study(new_study, WAITS, [n], name=f"s{n}") for n in (1, 2))
    (first.folder / "go").touch()
    driver = first.start(second.file)
    until((second.folder / "runs.txt").exists)
    assert status_of(second, capsys)["state"] == "running"
    driver.kill()
    driver.wait()
    left = status_of(second, capsys)
    assert (left["state"], left["winner"], len(left["jobs"])) == ("abandoned", None, 1)
    (second.folder / "go").touch()
    assert main(["optimize", str(first.file), str(second.file)]) == 0
    assert "2 of 2 studies have a winner" in capsys.readouterr().out
    assert [(study.folder / "runs.txt").read_text() for study in (first, second)] == ["run\n"] * 2
    ended = status_of(second, capsys)
    assert (ended["state"], ended["outcomes"]) == ("ended", {"ok": 1})
    assert ended["winner"]["step_time_s"] == 2


def test_stopping_its_study_ends_a_detached_suite(new_study):
    first, second, third = (script_study(new_study, WAITS, [n], name=f"s{n}") for n in (1, 2, 3))
    (first.folder / "go").touch()
    assert "The suite runs" in first.cli("optimize", second.file, third.file, "--detach").stdout
    try:
        until((second.folder / "runs.txt").exists)
    finally:
        main(["stop", str(second.file)])
    log = first.spec.output_folder / "s1.log"
    until(lambda: "It was not run" in log.read_text())
    assert "1 of 3 studies" in log.read_text() and not third.records()
