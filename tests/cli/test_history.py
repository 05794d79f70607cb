"""`init` and a refused study both lead to a new study that learns from the old."""

import json
import shlex

import pytest

from nemo_tune.cli import main
from nemo_tune.search.experience import gather
from nemo_tune.spec import read
from tests.search.replays import WORKLOAD

pytestmark = pytest.mark.slow


@pytest.fixture
def study(tmp_path):
    (file := tmp_path / "a b" / "study.yaml").parent.mkdir()
    steps = 'for i in $(seq 0 100); do echo "global_step: $i | train_step_timing in s: 9"; done'
    workload = WORKLOAD | {"command": ["bash", "-c", steps, "{tp}"]}
    study = {"name": "test", "workload": workload, "cluster": {"gpu": "h100", "gpus_per_node": 1}}
    file.write_text(json.dumps(study | {"space": {"tp": 1}}))
    assert main(["optimize", str(file), "--set=search.budget.trials=1"]) == 0
    return file


def test_the_lines_of_a_refusal_work_when_pasted(study, capsys):
    command = ["optimize", str(study), "--set=workload.global_batch_size=256"]
    assert main(command) == 2
    *_, name, search, learn_from, _, words = capsys.readouterr().err.splitlines()
    (new := study.with_name("new.yaml")).write_text(
        f"workload: {{recipe: llama3_8b}}\n{name}\n{search}\n{learn_from}\n"
    )
    assert read(new).name == "test-v2" and gather(read(new)).sources
    assert main([*command, "--set=search.budget.trials=1", *shlex.split(words)]) == 0
    said = capsys.readouterr().out
    assert "Study test-v2" in said and "Learned from 1 earlier job" in said


def test_init_says_which_studies_the_new_one_learns_from(study, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(study.parent))  # no Slurm
    assert main(["init", "--output", str(new := study.with_name("new.yaml"))]) == 0
    assert "learns from the studies beside it: runs/test." in capsys.readouterr().out
    assert [source.name for source in gather(read(new)).sources] == ["runs/test"]
