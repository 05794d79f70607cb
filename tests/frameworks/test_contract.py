"""What every framework must do, with no framework installed. A new one adds its least workload."""

import ast
import json
import subprocess
import sys
import zipfile

import pytest

from nemo_tune.cli import main
from nemo_tune.frameworks import FRAMEWORKS, build_space, framework_of
from nemo_tune.frameworks.command import Command
from nemo_tune.frameworks.worker.job import Action, JobSpec
from tests.manual import JOB_PYTHON
from tests.studies import TINY_LLAMA

MEGATRON = (
    "--num-layers 2 --hidden-size 64 --num-attention-heads 4 --seq-length 32 "
    "--max-position-embeddings 32 --micro-batch-size 1 --global-batch-size 4 --train-iters 9 --bf16"
)
SIZES = {key: value for key, value in TINY_LLAMA.items() if key != "recipe"}
WORKLOADS = {
    "nemo": TINY_LLAMA,
    "bridge": TINY_LLAMA | {"framework": "bridge"},
    "megatron": {"framework": "megatron", "command": f"./python pretrain_gpt.py {MEGATRON}"},
    "command": SIZES | {"command": "./python train.py --tp {tp} --mbs {micro_batch_size}"},
}


def test_every_framework_is_here():
    assert set(WORKLOADS) == {*FRAMEWORKS, "command"}


@pytest.fixture(params=WORKLOADS)
def study(request, new_study):
    """Its jobs only log steps."""
    study = new_study(
        workload=WORKLOADS[request.param],
        space={"tp": [1, 2, 3], "cp": 1, "micro_batch_size": [1, 2]},
        search={"baseline": False},
    )
    study.edit(cluster={"gpu": "h100", "gpus_per_node": 2, "python": study.folder / "python"})
    (study.folder / "python").write_text(f"#!/bin/bash\n{JOB_PYTHON}")
    (study.folder / "python").chmod(0o755)
    assert type(framework_of(study.spec)) is FRAMEWORKS.get(request.param, Command)
    return study


def test_its_plan_has_the_valid_candidates_with_estimates(study, capsys):
    assert main(["plan", str(study.file), "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    found = {(p["settings"]["tp"], p["settings"]["micro_batch_size"]) for p in plan["valid"]}
    assert found == {(1, 1), (1, 2), (2, 1), (2, 2)} and plan["rejected"]
    assert all(p["step_time_s"] > 0 and p["fits"] for p in plan["valid"])


def test_with_no_space_it_has_one_of_its_own(study):
    del study.data["space"]
    study.edit()
    assert {candidate.tp for candidate in build_space(study.spec).valid} == {1, 2}


def test_the_driver_imports_no_framework(study):
    program = "import sys, nemo_tune as n; n.plan(n.load(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, study.file], text=True)
    assert not {"torch", "nemo", "megatron", "transformers"} & set(modules.split())


def test_each_candidate_has_a_job_of_its_own(study):
    assert main(["optimize", str(study.file), "--dry-run"]) == 0
    jobs = set()
    for folder in study.output.glob("dry-run/*"):
        job = JobSpec.of(json.loads((folder / "job.json").read_text()))
        assert (job.action, job.steps, job.gpus_per_node) == (Action.BENCHMARK, 101, 2)
        subprocess.run(["bash", "-n", folder / "task.sh"], check=True)
        script = (folder / "task.sh").read_text().replace(str(folder), "")
        # A worker reads its settings from job.json. A command has them in its words.
        jobs.add(str(job.settings) if (folder / "worker.zip").exists() else script)
    assert len(jobs) == 4


def test_its_worker_needs_nothing_of_ours_and_python_3_10(study, tmp_path):
    for name, data in framework_of(study.spec).files().items():
        if name.endswith(".py"):
            assert b"import nemo_tune" not in data and ast.parse(data, feature_version=(3, 8))
        if not name.endswith(".zip"):
            continue
        (tmp_path / name).write_bytes(data)
        with zipfile.ZipFile(tmp_path / name) as archive:
            for file in (file for file in archive.namelist() if file.endswith(".py")):
                tree = ast.parse(archive.read(file), feature_version=(3, 10))
                imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
                assert not any(" nemo_tune." in ast.unparse(node) for node in imports), file


def test_it_runs_to_a_winner_that_it_exports(study, capsys):
    study.edit(space={"tp": 2, "micro_batch_size": 2})
    assert study.run().winner.resolved.tp == 2
    assert main(["export", str(study.file), "--format=overrides"]) == 0
    words = capsys.readouterr().out.replace("-", "_").replace("=", " ")
    assert "parallel_size 2" in words or "tp 2" in words
    has_recipes = Action.TRAIN in framework_of(study.spec).actions
    assert main(["export", str(study.file), "--format=recipe"]) == (0 if has_recipes else 1)
    compile(capsys.readouterr().out, "winner.py", "exec")
