"""Reading earlier studies."""

import json
import shutil
import sqlite3
from contextlib import closing

import optuna
import pytest

from nemo_tune import GuidedSampler
from nemo_tune.run import run_study
from nemo_tune.search import Experience
from nemo_tune.search.experience import gather, learned_lines, studies_beside
from nemo_tune.spec import read
from nemo_tune.storage import read_study
from tests.search.replays import CLUSTER, SPACE, WORKLOAD, hits, jobs, made_up, run, slowed
from tests.studies import ROOT

RELEASED = ROOT / "tests/storage/formats/1"


def learning(sweep, *sources, name="later"):
    return read(sweep.study, [f"name={name}", f"search.learn_from={json.dumps(sources)}"])


@pytest.mark.parametrize("source", ["study.yaml", "runs/test", "runs/test/study.db"])
def test_a_study_is_read_by_any_of_its_paths_and_left_as_it_was(earlier, source):
    def files():
        found = earlier.study.parent.rglob("*")
        return {file: file.is_file() and file.read_bytes() for file in found}

    before = files()
    (found,) = gather(learning(earlier, source)).sources
    ran = {record.resolved for record in jobs(read_study(read(earlier.study)))}
    assert found.name == source and len(found.jobs) == len(ran)
    assert files() == before


def test_a_study_that_two_paths_match_counts_once_and_never_for_itself(earlier, tmp_path):
    shutil.copytree(earlier.study.parent, tmp_path / "copy")
    copy = type(earlier)(tmp_path / "copy" / "study.yaml")
    assert len(gather(learning(copy, "runs/*", "*.yaml")).sources) == 1
    assert gather(learning(copy, "runs/*", "*.yaml", name="test")) == Experience()


def test_a_study_stored_by_the_first_release_is_a_source(earlier, tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.db")) as database:
        database.executescript((RELEASED / "study.sql").read_text())
    (found,) = gather(learning(earlier, str(tmp_path))).sources
    assert found.gpu == "h100" and any(job.step_time_s for job in found.jobs)


def test_each_source_that_cannot_be_used_is_named_with_its_reason(tmp_path):
    sweep = made_up(tmp_path, {"tp": [4, 8]})
    sweep.store(tmp_path / "runs" / "blind", "cluster.gpu=null")
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken.db").write_text("not a database" * 100)
    (tmp_path / "notes.yaml").write_text("- milk")
    reasons = {
        "missing/*.log": "no such file or folder",
        "empty": "holds no study.db",
        "broken.db": "cannot be read as a study's database",
        "notes.yaml": "is no study file",
        "study.yaml": "has not run yet",
        "table.csv": "does not state its settings",
        "runs/blind": "no estimates to correct",
    }
    found = gather(learning(sweep, *reasons))
    assert not found.sources and found.unused.keys() == reasons.keys()
    assert all(reasons[name] in reason for name, reason in found.unused.items())
    assert studies_beside(tmp_path) == []


def test_sources_that_share_a_reason_share_a_line(earlier):
    assert learned_lines(gather(learning(earlier, "a.log", "b.log"))) == [
        "Nothing is learned from a.log or b.log: there is no such file or folder."
    ]


@pytest.mark.parametrize("storage", ["", "shared.db"])
def test_a_glob_over_the_runs_finds_the_others_and_passes_over_a_new_study(tmp_path, storage):
    sweep = made_up(tmp_path, {"tp": [4, 8]})
    changes = [f"storage={storage}", "search.learn_from=runs/*", "search.budget.trials=1"]
    first, second = (run_study(read(sweep.study, [*changes, f"name={n}"])) for n in "ab")
    assert not Experience.of(first.state.experience).unused
    found = Experience.of(second.state.experience)
    assert [source.name for source in found.sources] == ["runs/a"] and not found.unused


def test_a_replay_teaches_only_replays(earlier):
    real = {
        "workload": WORKLOAD | {"command": ["train"]},
        "cluster": CLUSTER | {"executor": "slurm"},
    }
    found = gather(read(real | {"name": "real", "search": {"learn_from": [str(earlier.study)]}}))
    assert not found.sources and "teaches only replays" in str(found.unused)
    assert studies_beside(earlier.study.parent) == []


def test_a_source_is_read_again_only_by_a_study_that_goes_on(tmp_path):
    sweep = made_up(tmp_path)

    def later(trials):
        changes = ["name=later", "search.learn_from=runs/test", f"search.budget.trials={trials}"]
        study = run_study(read(sweep.study, changes))
        return len(Experience.of(study.state.experience).sources[0].jobs), len(jobs(study))

    run_study(read(sweep.study, ["search.budget.trials=1"]))
    first = later(2)
    run_study(read(sweep.study, ["search.budget.trials=3"]))
    assert first[0] == 1 and later(2) == first
    assert later(3)[0] == 3


def test_a_sampler_of_ones_own_study_learns_from_the_past(earlier, tmp_path):
    def first_choice(spec):
        study = optuna.create_study(sampler=GuidedSampler(spec))
        trial = study.ask()
        return {knob: trial.suggest_categorical(knob, values) for knob, values in SPACE.items()}

    odd = made_up(tmp_path, change=lambda r: slowed(r, r.settings.pp**-1.0))
    run_study(read(odd.study))
    assert (
        first_choice(learning(earlier, str(odd.study)))["pp"]
        > first_choice(learning(earlier))["pp"]
    )


def test_what_was_learned_is_kept_when_its_source_is_gone(earlier, tmp_path):
    shutil.copytree(earlier.study.parent / "runs" / "test", tmp_path / "old")
    sweep, storage = made_up(tmp_path), optuna.storages.InMemoryStorage()
    changes = ["search.learn_from=old", "search.budget.trials=1"]
    first = run_study(read(sweep.study, changes), storage=storage).state.experience
    shutil.rmtree(tmp_path / "old")
    study = run_study(read(sweep.study, changes[:1]), storage=storage)
    assert first["sources"] and study.state.experience == first == json.loads(json.dumps(first))
    assert hits(sweep, study)
    assert run_study(read(sweep.study), storage=storage).state.experience is None


def test_the_past_orders_the_search_and_never_names_the_winner(earlier, tmp_path):
    """Here the earlier winner runs out of memory."""
    old = read_study(read(earlier.study)).winner.settings
    sweep = made_up(
        tmp_path, change=lambda r: type(r)(old, "oom", None, None, ()) if r.settings == old else r
    )
    study = run(sweep, f"search.learn_from={json.dumps(str(earlier.study))}")
    assert hits(sweep, study) and study.winner.settings != old
