"""The two promises, held against the releases as git has them: their studies, and the manual."""

import json
import os
import subprocess
import sys
from functools import cache

import optuna
import pytest

import nemo_tune
from nemo_tune.cli import main
from nemo_tune.reports.cautions import changes
from nemo_tune.reports.export import export
from nemo_tune.storage import read_study
from tests import servers
from tests.manual import blocks, load_blocks, pages_in, run_blocks
from tests.studies import ROOT, Study, lacking, until
from tests.studies import nemo_tune as run

pytestmark = pytest.mark.slow

FIRST, LAST = RELEASES = ["f8d55f7", "d586b1c"]
# tests/test_docs.py runs today's pages, which have much the same commands.
PAGES = ["python", "results", "study-file"]
RARE_PAGES = ["README", "cloudai", "cluster", "compare", "megatron-lm", "search", "training"]
# The one command that needs a step of the changelog.
UPGRADE_STEP = ("--set train.jobs=2", "--set train.jobs=2 --set workload.data=mock")

# In place of a Python with NeMo. The more of tp, the slower.
JOB_PYTHON = """#!/bin/bash
tp=$(grep -m1 '"tp":' "$2" | tr -dc 0-9)
for step in $(seq 0 100); do echo "global_step: $step | train_step_timing in s: 1.$tp"; done"""
# Each study's space, and the switches that it stands for in each release that takes it.
SPACES = {
    "default": (None, {FIRST: "recipe", LAST: "benchmark"}),
    "explicit": (
        {"tp": [1, 2], "recompute": "selective", "model.config.recompute_modules": ["mlp"]},
        {FIRST: "recipe", LAST: "recipe"},
    ),
    "nvidia": ({"switches": "nvidia", "tp": [2, 4], "precision": "fp8"}, {LAST: "benchmark"}),
}
ANY_JOB = """#!/bin/bash
for step in $(seq 0 100); do echo "global_step: $step | train_step_timing in s: 9"; done
echo "$@\""""
EXPORT = """
import sys, nemo_tune
from nemo_tune.report.export import export
from nemo_tune.storage import read_study
for file in sys.argv[1:]:
    nemo_tune.optimize(spec := nemo_tune.load(file))
    with open(f"{file}.then", "w") as then:
        then.write(export(read_study(spec), spec, "overrides"))
"""
FINISH = """
import sys, nemo_tune
from nemo_tune.storage import read_study
for file in sys.argv[1:]:
    spec = nemo_tune.load(file)
    rows = nemo_tune.results(nemo_tune.optimize(spec)).to_json(orient="records")
    with open(f"{file}.then", "w") as then:
        print(read_study(spec).winner.number, rows, sep="\\n", file=then)
"""


@pytest.fixture(scope="session")
def code_of(tmp_path_factory):
    @cache
    def unpack(release):
        folder = tmp_path_factory.mktemp(release)
        archive = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True)
        if archive.returncode:
            lacking(f"this copy lacks the commit {release}. Use a full clone")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return folder

    return unpack


def as_released(code):
    """Options for a process that runs a release's own code."""
    return {"cwd": code, "env": os.environ | {"PYTHONPATH": str(code)}}


@pytest.fixture(scope="session")
def postgres_url(start_server):
    return start_server(servers.postgres("password"))[0].format("password")


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def storage(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


@pytest.mark.parametrize("name", [*PAGES, *map(servers.rare, RARE_PAGES)])
def test_the_last_manuals_commands_and_programs_still_run(code_of, name, request, tmp_path):
    pages = {page.stem: page for page in pages_in(code_of(LAST)) if blocks(page, "sh", "python")}
    assert pages.keys() == {*PAGES, *RARE_PAGES}
    page = tmp_path / pages[name].name
    page.write_text(pages[name].read_text().replace(*UPGRADE_STEP))
    run_blocks(page, code_of(LAST), request)


def test_the_last_manuals_study_files_are_still_valid(code_of, request, tmp_path):
    pages = tmp_path / "pages.md"
    pages.write_text("".join(page.read_text() for page in pages_in(code_of(LAST))))
    load_blocks(pages, code_of(LAST), request)


def finished_studies(release, code, storage, folder):
    (python := folder / "python").write_text(JOB_PYTHON)
    python.chmod(0o755)
    env = {"NCCL_DEBUG": "INFO", "MAX_TOKEN_LEN": "8"}  # the first release stored these otherwise
    studies = {}
    for name, (space, switches) in SPACES.items():
        if release in switches:
            (folder / name).mkdir()
            studies[name] = Study(
                folder / name,
                name=f"{release}-{name}",
                storage=storage,
                workload={"recipe": "llama3_8b"},
                space=space,
                cluster={"gpu": "h100", "python": str(python), "env": env},
                search={
                    "sampler": "guided",
                    "confirm": None if release == LAST else 0,
                    "budget": {"trials": 3},
                },
            )
    files = [study.file for study in studies.values()]
    subprocess.run([sys.executable, "-c", FINISH, *files], check=True, **as_released(code))
    return studies


@pytest.mark.parametrize("release", RELEASES)
def test_a_finished_study_opens_whole_and_launches_only_what_is_newly_asked_for(
    release, code_of, storage, tmp_path, capsys
):
    for name, study in finished_studies(release, code_of(release), storage, tmp_path).items():
        spec, switches = study.spec, SPACES[name][1][release]
        winner, rows = map(json.loads, (study.folder / "study.yaml.then").read_text().splitlines())
        folders = sorted(spec.output_folder.glob("trials/*"))

        now = json.loads(nemo_tune.results(nemo_tune.optimize(spec)).to_json(orient="records"))
        assert sorted(spec.output_folder.glob("trials/*")) == folders
        for row, then in zip(now, rows, strict=True):
            assert all(row[k] == then[k] for k in ("outcome", "step_time_s", "gpu_hours", "tp"))
        capsys.readouterr()
        assert main(["status", str(study.file), "--json"]) == 0
        before = read_study(spec)
        assert json.loads(capsys.readouterr().out)["winner"]["trial"] == before.winner.number
        if before.winner.number != winner:  # a tie now goes to the safer, as the changelog says
            (tied,) = (standing for standing in before.standings if standing.number == winner)
            assert before.winner.step_time_s == tied.step_time_s
            assert before.safety.risk(before.winner) < before.safety.risk(tied)
        for trial in optuna.load_study(study_name=spec.name, storage=spec.storage_url).trials:
            assert trial.params.get("switches") == trial.user_attrs["settings"].get("switches")

        assert main(["export", str(study.file), "--format=overrides"]) == 0
        had_all = before.winner.settings.get("switches") == "benchmark"
        assert ("grad_reduce_in_fp32=False" in capsys.readouterr().out) == had_all
        for record in (record for record in before.records if record.is_launched):
            task = (spec.output_folder / record.log).with_name("task.sh").read_text()
            assert all(f"{key}={value}\n" in task for key, value in record.variables.items())
            assert ("NCCL_NVLS_ENABLE" in task) == ("NCCL_NVLS_ENABLE" in record.variables)
        if storage:
            continue

        study.edit(search={"sampler": "random", "budget": {"trials": 4}})
        after = study.run()
        assert after.records[: len(before.records)] == before.records
        assert not after.state.outside
        measured = {record.resolved for record in before.records if record.is_launched}
        for record in after.records[len(before.records) :]:
            assert record.settings.get("switches", "recipe") == switches or not record.is_launched
            assert record.resolved not in measured or record.role in ("confirm", "recheck")


def test_the_other_workloads_keep_their_exports_name_their_changes_and_lose_their_secrets(
    code_of, tmp_path
):
    (python := tmp_path / "python").write_text(ANY_JOB)
    python.chmod(0o755)
    line = (
        f"{python} pretrain_gpt.py --num-layers 8 --hidden-size 1024 --num-attention-heads 16 "
        "--seq-length 2048 --micro-batch-size 1 --global-batch-size 64 --train-iters 1000 --fp16"
    )
    secret = "0123456789abcdef0123"
    workloads = {
        "bridge": {"framework": "bridge", "recipe": "qwen2_500m"},
        "megatron": {"framework": "megatron", "command": line, "global_batch_size": 32},
        "command": {"command": f"{python} --api-key {secret} {{tp}}"},
    }
    spaces = {
        "bridge": {"switches": "nvidia", "tp": 2, "precision": "fp8"},
        "megatron": {"switches": "nvidia", "tp": 2, "precision": "bf16"},
        "command": {"tp": 2},
    }
    cluster = {"gpu": "h100", "gpus_per_node": 2, "python": str(python), "poll": 0.05}
    search = {"baseline": False, "budget": {"trials": 1}, "confirm": 0}
    files = {name: tmp_path / f"{name}.yaml" for name in workloads}
    for name, file in files.items():
        sections = {"workload": workloads[name], "space": spaces[name]}
        file.write_text(json.dumps(sections | {"cluster": cluster, "search": search}))
    old = as_released(code_of(LAST))
    subprocess.run([sys.executable, "-c", EXPORT, *files.values()], check=True, **old)

    specs = {name: nemo_tune.load(file) for name, file in files.items()}
    studies = {name: read_study(spec) for name, spec in specs.items()}
    for name in ("bridge", "megatron"):
        then = (tmp_path / f"{name}.yaml.then").read_text()
        now = set(export(studies[name], specs[name], "overrides").split())
        assert set(then.split()) - now == set()
        assert name == "bridge" or now == set(then.split())  # a recipe's now states every knob
    changed = {c.knob: c.before for c in changes(studies["megatron"], studies["megatron"].winner)}
    assert changed.items() >= {"precision": "fp16", "global_batch_size": 64}.items()
    assert secret in (tmp_path / "command.yaml.then").read_text()
    assert secret not in str(studies["command"])
    assert nemo_tune.optimize(specs["command"]).best_params == {"tp": 2}


@pytest.mark.parametrize("release", RELEASES)
def test_a_job_that_it_left_running_is_adopted(release, code_of, storage, new_study):
    study = new_study(name=f"{release}-running", storage=storage, trainer={"pace": 0.03})
    driver = study.start(**as_released(code_of(release)))
    until(study.launches)
    driver.kill()
    driver.wait()
    assert study.run().winner.settings == {"tp": 1}
    assert study.launched() == [1, 2]


def test_its_driver_is_seen_and_stopped_before_the_study_is_migrated(code_of, new_study):
    study = new_study(trainer={"pace": 1})
    driver = study.start(**as_released(code_of(LAST)))
    until(study.launches)
    assert "is running" in run("status", study.file).stdout
    assert not list(study.output.glob("study.db.format-1-*"))
    assert main(["stop", str(study.file)]) == 0
    driver.wait()
    assert [record.outcome for record in study.records()] == ["cancelled"]
    assert list(study.output.glob("study.db.format-1-*"))
