"""Jobs before the trials, with a stand-in for NeMo's Python. test_real_nemo.py really prepares."""

import json

import pytest

from nemo_tune import StudyError
from tests.studies import SLURM, TINY_LLAMA, until

PYTHON = r"""#!/bin/bash
field() { sed -n "s/^  \"$1\": \"\(.*\)\",\?$/\1/p" "$job"; }
job=$2 folder=$(dirname "$0")
field action >>"$folder/actions"
if [ "$(field action)" = benchmark ]; then
  for step in $(seq 0 100); do echo "global_step: $step | train_step_timing in s: 1"; done
  exit
fi
[ -e "$folder/error" ] && cat "$folder/error" && exit 1
while [ -e "$folder/wait" ]; do sleep 0.1; done
mkdir -p "$(field output)" && cd "$(field output)" || exit
echo data >part && echo '{"part": 5}' >whole.json
"""


@pytest.fixture
def fine_tuning(new_study, tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text(PYTHON)
    python.chmod(0o755)
    (source := tmp_path / "data" / "mine.jsonl").parent.mkdir()
    source.write_text('{"input": "a", "output": "b"}\n' * 3)
    monkeypatch.setenv("NEMO_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NEMO_DATASETS_CACHE", raising=False)
    real = {"task": "lora", "checkpoint": "org/model", "data": {"source": source, "packed": True}}
    return lambda **cluster: new_study(
        workload=TINY_LLAMA | real,
        space={"switches": "recipe", "micro_batch_size": 1},
        cluster={"python": python, "gpus_per_node": 2} | cluster,
    )


def preparations(tmp_path):
    actions = (tmp_path / "actions").read_text().split()
    (tmp_path / "actions").unlink()
    return [action for action in actions if action != "benchmark"]


def test_only_what_is_missing_half_written_or_changed_is_prepared_on_one_task(
    fine_tuning, tmp_path
):
    fine_tuning().run()
    assert preparations(tmp_path) == ["import_checkpoint", "prepare_data"]
    fine_tuning().run()
    assert preparations(tmp_path) == []
    next(tmp_path.glob("home/models/nemo-tune/*/part")).write_text("d")
    fine_tuning().run()
    assert preparations(tmp_path) == ["import_checkpoint"]
    (tmp_path / "data" / "mine.jsonl").write_text('{"input": "c", "output": "d"}\n' * 3)
    fine_tuning().run()
    assert preparations(tmp_path) == ["prepare_data"]


@pytest.mark.slow
def test_a_job_that_ended_with_no_driver_is_not_taken_for_the_next(fine_tuning, tmp_path):
    (tmp_path / "wait").touch()
    study = fine_tuning(max_retries=0)
    driver = study.start()
    until((tmp_path / "actions").exists)
    driver.kill()
    driver.wait()
    (tmp_path / "wait").unlink()
    until(lambda: list(study.output.glob("preparation/*/ended")))
    assert study.run().winner
    assert preparations(tmp_path) == ["import_checkpoint", "prepare_data"]


def test_a_gated_model_stops_the_study_and_says_how_to_give_a_token(fine_tuning, tmp_path):
    (tmp_path / "error").write_text("huggingface_hub.errors.GatedRepoError: 401 Client Error\n")
    study = fine_tuning()
    with pytest.raises(StudyError, match=r"(?s)import checkpoint failed.*HF_TOKEN.*job\.log"):
        study.run()
    assert preparations(tmp_path) == ["import_checkpoint"] and not study.records()
    (tmp_path / "error").unlink()
    assert study.run().winner


def test_the_studys_home_wins_and_the_datasets_cache_is_honoured(
    fine_tuning, tmp_path, monkeypatch
):
    monkeypatch.setenv("NEMO_DATASETS_CACHE", str(tmp_path / "datasets"))
    study = fine_tuning(nemo_home=tmp_path / "own", offline=True)
    assert "wins over NEMO_HOME" in study.cli("optimize").stdout
    (trial,) = study.output.glob("trials/*")
    prepared = json.loads((trial / "job.json").read_text())["prepared"]
    assert prepared["checkpoint"].startswith(f"{tmp_path}/own/")
    assert prepared["data"].startswith(f"{tmp_path}/datasets/")
    assert "HF_HUB_OFFLINE=1" in (trial / "task.sh").read_text()


def test_the_paths_that_the_study_names_are_mounted(fine_tuning, tmp_path):
    study = fine_tuning(**SLURM, image="nemo:any")
    assert study.cli("optimize", "--dry-run").returncode == 0
    script = next(study.output.glob("dry-run/*/job.sbatch")).read_text()
    for folder in (tmp_path / "data", tmp_path / "home", study.output):
        assert f"{folder}:{folder}" in script
