"""The worker on the releases around the catalogue's: the oldest image's, and a later one."""

import functools
import json
import random
import re

import pytest

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import JobSpec
from tests.frameworks.nemo.worker.jobs import spec_of

from .jobs import (
    LEARNS,
    TINY,
    TINY_MOE,
    benchmark_specs,
    bridge_server,
    different,
    for_each,
    job_of,
    losses_in,
    run_job,
    spec_on,
    tiny_job,
)

exhaustive = pytest.mark.exhaustive
# What a timing run has of its own: its length, no files or validation, mock data, an even router.
OF_A_TIMING_RUN = re.compile(
    r"train\.(train_iters|eval_iters|exit_)|validation|logger|checkpoint\.(save|load|async|pretr)"
    r"|model\.moe_router_force_load_balancing|dataset|tokenizer"
)


@pytest.fixture(scope="module")
def later(bridge_python, tmp_path_factory):
    with bridge_server(tmp_path_factory.mktemp("later"), bridge_python) as server:
        yield server


@pytest.fixture(scope="module")
def oldest(bridge_python, bridge_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oldest")
    with bridge_server(folder, bridge_python, bridge_release("0.3")) as server:
        yield server


@pytest.fixture
def run_old(oldest, tmp_path):
    return functools.partial(run_job, oldest, parent=tmp_path)


def exported(spec, job, description, file):
    file.write_text(framework_of(spec).export_recipe(JobSpec.of(job), description))
    return file


@pytest.mark.parametrize("count", [12, pytest.param(None, marks=exhaustive)])
@pytest.mark.parametrize("release", ["bridge", "later"])
def test_a_benchmarks_export_builds_what_its_trial_did(request, tmp_path, release, count):
    server, specs = request.getfixturevalue(release), list(benchmark_specs())
    specs = random.Random(0).sample(specs, count or len(specs))
    told = for_each(server, "description_if_any", [[job_of(s, {})] for s in specs], tmp_path)
    cases = [(s, job_of(s, {}, d), d) for s, d in zip(specs, told, strict=True) if d]
    assert len(cases) > len(specs) / 2
    files = [[exported(*case, tmp_path / f"{n}.py")] for n, case in enumerate(cases)]
    exports = for_each(server, "exported", files, tmp_path)
    trials = for_each(server, "built", [[job] for _, job, _ in cases], tmp_path)
    for (spec, _, _), trial, export in zip(cases, trials, exports, strict=True):
        paths = [path for path in different(trial, export) if not OF_A_TIMING_RUN.match(path)]
        assert paths == [], spec.workload.recipe


OWN_RECIPE = """\
from megatron.bridge import recipes


def recipe():
    cfg = recipes.qwen3_30b_a3b_pretrain_config()
    cfg.model.expert_model_parallel_size = {ep}
    cfg.model.recompute_granularity = {recompute}
    return cfg
"""


def test_an_export_keeps_its_knobs_when_the_recipes_defaults_move(later, tmp_path):
    (own := tmp_path / "own.py").write_text(OWN_RECIPE.format(ep=8, recompute=None))
    spec = spec_on("h100", 64, {"recipe": f"{own}:recipe"})
    timed = later.value("live:description", job_of(spec, {}))
    winner = exported(spec, job_of(spec, {}, timed), timed, tmp_path / "winner.py")
    own.write_text(OWN_RECIPE.format(ep=32, recompute="'full'"))
    built = later.value("live:exported", winner)
    assert built["model.expert_model_parallel_size"] == "8"
    assert built["model.recompute_granularity"] == "None"


@exhaustive
@pytest.mark.parametrize(
    ("task", "packed", "ranks", "settings"),
    [("sft", True, 2, {"tp": 2}), ("lora", True, 1, {})],
    ids=str,
)
def test_the_oldest_prepares_data_and_starts_from_the_same_weights(
    run, run_old, sample, tmp_path, task, packed, ranks, settings
):
    """On one packed example: the releases shuffle differently, and differ on unpacked ones."""
    example = {"input": "Context: Ada has a red kite. Answer:", "output": "a red kite"}
    (tmp_path / "one.jsonl").write_text(f"{json.dumps(example)}\n" * 200)
    data = {"source": str(tmp_path / "one.jsonl"), "packed": packed}
    workload = {"task": task, "checkpoint": sample("hf_checkpoint"), "data": data}
    losses = []
    for number, run_one in enumerate((run_old, run)):
        folder = tmp_path / f"data-{number}"
        prepared = run_one(tiny_job(workload=workload, action="prepare_data", output=folder))
        assert prepared.status == 0, prepared.log
        job = tiny_job(settings, ranks, workload, prepared={"data": folder}, steps=1)
        losses += run_one(job).losses
    assert losses[0] == pytest.approx(losses[1], abs=0.03)


@exhaustive
@pytest.mark.parametrize(
    ("ranks", "settings", "workload"),
    [(2, {"ep": 2}, TINY_MOE), (1, {}, {"task": "lora"}), (2, {"pp": 2, "env.A": "1"}, {})],
    ids=["a config", "random weights", "a pipeline"],
)
def test_the_oldest_times_each_kind_of_recipe(run_old, ranks, settings, workload):
    assert len(run_old(tiny_job(settings, ranks, workload)).losses) == 3


@exhaustive
def test_the_oldests_export_trains_on_files_as_its_trial_did(oldest, run_old, sample, tmp_path):
    overrides = LEARNS | {"train.train_iters": 3, "train.eval_iters": 0, "checkpoint.save": None}
    data = {"files": sample("megatron_files"), "index_folder": str(tmp_path / "index")}
    spec = spec_of(TINY | {"overrides": overrides | {"logger.log_interval": 1}, "data": data})
    job = job_of(spec, {"cp": 1, "micro_batch_size": 4, "env.A": "1"})
    trial = run_old(job)
    description = json.loads((trial.folder / "description.json").read_text())
    ended = oldest.run("live:run_script", exported(spec, job, description, tmp_path / "winner.py"))
    assert losses_in(ended.log) == trial.by_step, ended.log


@exhaustive
@pytest.mark.parametrize(
    ("recipe", "gpu", "gpus"), [("llama3_8b", "gb200", 8), ("qwen3_30b_a3b", "h100", 16)]
)
def test_the_oldest_finalises_a_default_studys_candidates(oldest, tmp_path, recipe, gpu, gpus):
    spec = spec_on(gpu, gpus, {"recipe": recipe, "global_batch_size": 256})
    description = oldest.value("live:description", job_of(spec, {}))
    listed = build_space(spec, description=description).valid
    jobs = [job_of(spec, c.settings, description) for c in random.Random(0).sample(listed, 40)]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    answers = oldest.value("live:finalised", tmp_path / "jobs.json")
    assert [answer for answer in answers if isinstance(answer, str)] == []


@exhaustive
def test_the_oldest_goes_on_from_its_checkpoint(run_old, tmp_path):
    train = {"steps": 4, "steps_per_job": 2, "checkpoint_folder": tmp_path / "checkpoints"}
    workload = {"overrides": {"logger.log_interval": 1, "train.eval_iters": 0}}
    job = tiny_job(workload=workload, action="train", train=train)
    assert [list(run_old(job).by_step) for _ in range(2)] == [[1, 2], [3, 4]]


@exhaustive
@pytest.mark.parametrize("release", ["0.3", "0.6"])
def test_a_study_reaches_a_winner(new_study, bridge_python, bridge_release, tmp_path, release):
    (python := tmp_path / "python").write_text(
        f'#!/bin/bash\nPYTHONPATH={bridge_release(release)} exec {bridge_python} "$@"\n'
    )
    python.chmod(0o755)
    study = new_study(
        workload=TINY,
        cluster={"gpu": "cpu", "gpus_per_node": 1, "python": str(python), "offline": True},
        space={"cp": 1, "micro_batch_size": 4},
        objective={"steps": [3, 6]},
        search={"baseline": False, "confirm": 0},
    )
    done = study.run()
    assert done.winner and done.state.preparation_jobs == 0
    assert done.state.description["release"]["name"] == f"Megatron-Bridge {release}"
