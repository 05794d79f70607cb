"""The worker on the NeMo and Megatron Core of earlier images. `make releases` installs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.nemo.releases import release_of_tag
from nemo_tune.frameworks.nemo.worker.export import as_recipe
from nemo_tune.frameworks.nemo.worker.job import NemoJob
from nemo_tune.space.knobs import KNOBS
from tests.studies import ROOT, lacking

from .forking import NemoServer
from .jobs import LEARNS, TINY, Ran, job_of, run_job, spec_of, tiny_job, write_job

pytestmark = [pytest.mark.nemo, pytest.mark.exhaustive]

RELEASES = Path(os.environ.get("NEMO_RELEASES", ROOT / ".venv-releases"))


def folder_of(image):
    if not (RELEASES / "installed").exists():
        lacking("the earlier releases of NeMo are not installed: make releases")
    return (RELEASES / image).absolute()


@pytest.fixture(scope="module", params=["24.12", "25.07", "25.11"])
def image(request):
    return request.param


@pytest.fixture(scope="module")
def nemo(image, tmp_path_factory):
    with NemoServer(tmp_path_factory.mktemp("nemo"), folder_of(image)) as server:
        yield server


@pytest.fixture
def run(nemo, tmp_path):
    return lambda job: run_job(nemo, job, tmp_path)


@pytest.fixture
def checkpoints(image):
    if image == "24.12":
        pytest.skip("Megatron Core 0.10 cannot save a checkpoint with the installed torch")


def probe(run, spec):
    return run(job_of(spec, {}, action="describe")).said("result")


def test_the_table_of_images_says_what_the_release_lacks(run, image):
    found, listed = probe(run, spec_of(TINY))["release"], release_of_tag(image)
    assert (found["name"], tuple(found["core"])) == (listed.name, listed.core)
    knobs = {*KNOBS, "mxfp8_params"}
    assert {word for word in found["lacks"] if word.partition("=")[0] in knobs} == listed.lacks


@pytest.mark.parametrize(
    ("ranks", "task", "settings"),
    [
        (1, "pretrain", {"recompute": "full"}),
        (2, "pretrain", {"tp": 2, "sequence_parallel": True}),
        (2, "pretrain", {"pp": 2, "vp": 2}),
        (1, "lora", {"lora_rank": 4}),
    ],
    ids=str,
)
def test_a_trial_trains(run, ranks, task, settings):
    ran = run(tiny_job(settings, ranks, {"task": task, "overrides": LEARNS}, steps=4))
    assert len(ran.losses) == 4
    assert settings.items() <= ran.said("settings").items()


def test_lora_trains_on_imported_weights_and_packed_data(nemo, run, checkpoints, tmp_path):
    workload = {
        "task": "lora",
        "checkpoint": nemo.value(".samples:hf_checkpoint", tmp_path),
        "data": {"source": nemo.value(".samples:squad_file", tmp_path), "packed": True},
        "seq_length": 64,
        "overrides": LEARNS,
    }
    prepared = {"checkpoint": tmp_path / "checkpoint", "data": tmp_path / "data"}
    for action, kind in (("import_checkpoint", "checkpoint"), ("prepare_data", "data")):
        job = tiny_job(workload=workload, action=action, output=prepared[kind], prepared=prepared)
        assert (ran := run(job)).status == 0, ran.log[-3000:]
    losses = run(tiny_job(workload=workload, prepared=prepared, steps=6)).losses
    assert losses[-1] < losses[0] - 1


def test_a_long_run_goes_on_from_its_checkpoint(run, checkpoints, tmp_path):
    train = {"checkpoint_folder": tmp_path / "checkpoints", "steps": 4, "steps_per_job": 2}
    job = tiny_job({"distributed_optimizer": False}, action="train", train=train)
    assert [list(run(job).series("lr")) for _ in range(2)] == [[0, 1], [2, 3]]


def test_an_export_trains(nemo, run, tmp_path):
    brief = {"trainer.max_steps": 2, "trainer.val_check_interval": 2, "log.log_dir": str(tmp_path)}
    brief |= {"trainer.limit_val_batches": 0, "trainer.enable_checkpointing": False}
    job = tiny_job(workload={"overrides": brief | {"log.ckpt": None}})
    job["description"] = probe(run, spec_of(TINY))
    (file := tmp_path / "recipe.py").write_text(as_recipe(NemoJob.of(job)))
    ended = nemo.run("runpy:run_path", file, None, "__main__")
    assert len(Ran(ended.status, ended.log, tmp_path).losses) == 2


@pytest.mark.parametrize(
    ("recipe", "nodes"), [("llama3_8b", 1), ("llama3_70b", 8), ("mixtral_8x7b", 8)]
)
def test_every_value_in_a_default_study_on_gpus_has_its_place_in_the_recipe(
    nemo, run, recipe, nodes
):
    spec = spec_of({"recipe": recipe}, 8, "h100", nodes)
    description = probe(run, spec_of({"recipe": recipe}))
    seen, jobs = set(), []
    for candidate in build_space(spec, description=description).valid:
        if not seen.issuperset(candidate.resolved.items()):
            seen.update(candidate.resolved.items())
            jobs.append(job_of(spec, candidate.settings, description))
    assert {("precision", "fp8"), ("tp_comm_overlap", True)} <= seen
    assert all(nemo.value(".releases:diffs", jobs))


def test_a_knob_that_the_release_lacks_voids_the_trial_by_name(run, image):
    knob, value = {
        "24.12": ("first_stage_layers", 1),
        "25.07": ("precision", "nvfp4"),
        "25.11": ("cp_comm_type", "a2a+p2p"),
    }[image]
    job = tiny_job()
    job["settings"][knob] = value
    assert f"{release_of_tag(image).name} has no {knob}" in run(job).said("void")


def test_the_pair_that_cannot_train_is_named_with_what_to_use(tmp_path):
    main = [sys.executable, "-m", "nemo_tune.frameworks.nemo.worker.main"]
    env = os.environ | {"PYTHONPATH": str(folder_of("26.02"))}
    job = write_job(tiny_job(action="describe"), tmp_path)
    done = subprocess.run([*main, job], env=env, capture_output=True, text=True)
    said = Ran(done.returncode, done.stdout + done.stderr, tmp_path).said("error")
    assert "cannot train with Megatron Core 0.16" in said and "framework to bridge" in said
