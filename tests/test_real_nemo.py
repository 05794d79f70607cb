"""Whole studies of real NeMo jobs on real Slurm.

A rank takes some 13 s to import NeMo, so in `make test` only those in Apptainer do so themselves.
"""

import inspect
import json
import re
import subprocess
import sys

import pytest

from tests.frameworks.nemo.worker import samples
from tests.frameworks.nemo.worker.forking import require_nemo
from tests.servers import rare, shell
from tests.studies import ROOT, SLURM, TINY_LLAMA, nemo_tune, until

pytestmark = pytest.mark.nemo

CPUS = SLURM | {"gpu": "cpu", "gpus_per_node": 1, "poll": 1}
SHORT = {"steps": [3, 6]}
ONCE = {"baseline": False, "confirm": 0}


@pytest.fixture(autouse=True)
def nemo(tmp_path, monkeypatch):
    require_nemo()
    monkeypatch.setenv("NEMO_HOME", str(tmp_path / "nemo-home"))


def make_sample(python, maker, folder):
    """In a process of its own, which keeps torch and Megatron out of this one."""
    program = folder / "make_sample.py"
    program.write_text(f"{inspect.getsource(samples)}\nprint({maker}({str(folder)!r}))")
    made = subprocess.run([python, program], capture_output=True, text=True)
    assert made.returncode == 0, made.stdout
    return made.stdout.splitlines()[-1]


def logged(log, metric):
    lines = [line for line in log.read_text().splitlines() if line.startswith("Training epoch")]
    return [float(re.search(rf"\| {metric}: (\S+)", line)[1]) for line in lines]


@pytest.mark.parametrize("is_warm", [True, rare(False)])
def test_the_demo_ends_with_a_winner_and_a_pruned_trial(python_for, tmp_path, is_warm):
    text = (ROOT / "studies/cpu-pretrain.yaml").read_text()
    if is_warm:
        text = text.replace("cluster:\n", f"cluster:\n  python: {python_for('nemo')}\n")
    study = tmp_path / "studies/cpu-pretrain.yaml"
    study.parent.mkdir()
    study.write_text(text)
    installed = [f"VENV={sys.prefix}", f"--assume-old={sys.prefix}/installed"]
    command = ["make", "-f", ROOT / "Makefile", *installed, "demo"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "nothing about GPUs" in done.stdout
    trials = nemo_tune("export", study, "--format=json").stdout
    assert '"invalid"' in trials and "tp == 1 or micro_batch_size > 1" in trials
    assert "steps 80-100" in done.stdout


def test_a_study_in_apptainer_trains_on_two_nodes_and_stops_a_slow_job(new_study, slurm, apptainer):
    """Its Python is a file of the image, so a job outside the container could not start."""
    study = new_study(
        workload=TINY_LLAMA | {"global_batch_size": 32},
        cluster=CPUS | apptainer | {"nodes": 2},
        space={"cp": 1, "micro_batch_size": 16},
        search=ONCE | {"early_stop": True},
    )
    study.run()
    study.edit(space={"micro_batch_size": [1, 16]})
    fast, slow = study.run().records
    assert (fast.outcome, fast.steps_run, fast.steps_counted) == ("ok", 101, 21)
    assert fast.environment["nemo"].startswith("2.7")
    assert shell(f"sacct -nXP -j {fast.job_id} -o NNodes").strip() == "2"
    assert slow.outcome == "stopped" and slow.steps_run < 80
    until(lambda: "CANCELLED" in shell(f"sacct -nXP -j {slow.job_id} -o State"))
    assert "micro_batch_size" in next(study.output.glob("trials/0000-*/config.diff")).read_text()


def test_a_lora_study_imports_a_checkpoint_packs_its_data_and_prepares_once(
    new_study, slurm, python_for, tmp_path
):
    workload = {
        "recipe": "llama3_8b",
        "task": "lora",
        "model": samples.TINY_MODEL,
        "seq_length": 64,
        "global_batch_size": 2,
        "checkpoint": make_sample(python_for("nemo"), "hf_checkpoint", tmp_path),
        "data": {"source": samples.squad_file(tmp_path), "packed": True},
    }
    study = new_study(
        workload=workload,
        cluster=CPUS | {"python": python_for("nemo")},
        space={"lora_rank": 4},
        objective=SHORT,
        search=ONCE,
    )
    first = study.run()
    assert (first.state.preparation_jobs, first.outcomes) == (2, {"ok": 1})
    # Another study of the same checkpoint and data finds them prepared.
    study.edit(name="second", space={"lora_rank": 8})
    second = study.run()
    assert (second.state.preparation_jobs, second.outcomes) == (0, {"ok": 1})


@pytest.mark.parametrize("count", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_a_study_on_preprocessed_data_trains_each_seed_in_a_chain_of_two_jobs(
    new_study, slurm, python_for, wrap, tmp_path, count
):
    # The chain must still be in the queue when it is asked for again.
    wait = f"[[ $1 == */train/* ]] && until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    wrap("waiting", f'{wait}\nexec {python_for("nemo")} "$@"')
    files = {make_sample(python_for("nemo"), "megatron_files", tmp_path): 1}
    study = new_study(
        workload=TINY_LLAMA | {"tokenizer": tmp_path / "tokenizer", "data": {"files": files}},
        cluster=CPUS | {"python": tmp_path / "bin/waiting"},
        space={"cp": 1, "micro_batch_size": 2},
        objective=SHORT,
        search=ONCE,
        train={"experiments": count, "seeds": [7], "jobs": 2, "steps": 8, "steps_per_job": 4},
    )
    assert study.run().outcomes == {"ok": 1}
    assert list((study.output / "index").iterdir())

    done = study.cli("train")
    assert done.returncode == 0, done.stderr
    assert "already in the queue" in study.cli("train").stderr
    (tmp_path / "go").touch()
    until(lambda: not slurm.jobs(), seconds=600)
    seeds = json.loads((study.output / "train/trial-0/seeds.json").read_text())
    assert len(set(seeds)) == count and seeds[0] == 7
    losses = set()
    for seed in seeds:
        first, second = sorted(study.output.glob(f"train/*/launch-*/seed-{seed}/job-*/job.log"))
        assert logged(first, "global_step") == [0, 1, 2, 3]
        assert logged(second, "global_step") == [4, 5, 6, 7]
        losses.add(tuple(logged(first, "reduced_train_loss")))
    assert len(losses) == count


OWN_RECIPE = """\
from nemo.collections import llm


def tiny():
    recipe = llm.llama3_8b.pretrain_recipe(num_nodes=1, num_gpus_per_node=1)
    config = recipe.model.config
    config.num_layers, config.hidden_size, config.ffn_hidden_size = 2, 64, 128
    config.num_attention_heads, config.num_query_groups = 4, 2
    config.seq_length = recipe.data.seq_length = 32
    recipe.data.global_batch_size = 4
    recipe.trainer.strategy.context_parallel_size = 1
    return recipe
"""


def test_a_users_own_recipe_is_checked_described_tuned_and_exported(new_study, python_for):
    study = new_study(
        workload={"recipe": "mine.py:tiny", "model": {"vocab": 256}},
        cluster={"gpu": "cpu", "gpus_per_node": 1, "python": python_for("nemo")},
        space={"micro_batch_size": [2, 3]},
        objective=SHORT,
        search=ONCE,
    )
    (study.folder / "mine.py").write_text(OWN_RECIPE)
    checked = study.cli("check", "--job")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "with NeMo 2.7" in checked.stdout and "cut-down model trains in bf16" in checked.stdout
    # Only the recipe knows the global batch that refuses 3.
    assert study.run().outcomes == {"invalid": 1, "ok": 1}

    exported = study.cli("export", "--format=recipe").stdout
    assert "mine.py" in exported and "recipe.data.micro_batch_size = 2" in exported
