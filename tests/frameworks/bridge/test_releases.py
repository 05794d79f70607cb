"""The worker on the oldest Bridge that it supports, which is laid over the tests' own."""

import functools
import subprocess

import pytest

from .jobs import LEARNS, TINY_MOE, bridge_server, run_job, tiny_job

pytestmark = pytest.mark.exhaustive

BRIDGE_0_6 = [
    *("megatron-bridge==0.6.2", "megatron-core==0.19.2", "transformers==5.12.1"),
    *("huggingface-hub==1.33.0", "tokenizers==0.22.2", "diffusers==0.38.0"),
    *("httpx==0.29.0", "httpcore==1.0.9"),
]


@pytest.fixture(scope="module")
def run_old(bridge_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridge-0.6")
    install = ["-m", "pip", "install", "-q", "--no-deps", "--target", folder / "packages"]
    subprocess.run([bridge_python, *install, *BRIDGE_0_6], check=True)
    with bridge_server(folder, bridge_python, folder / "packages") as server:
        yield functools.partial(run_job, server, parent=folder)


@pytest.mark.parametrize(
    ("task", "packed", "ranks", "settings"),
    [
        ("sft", False, 2, {"tp": 2, "sequence_parallel": True}),
        ("sft", False, 2, {"pp": 2, "vp": 2, "pipeline_layout": "Et|t|t|tL"}),
        ("lora", True, 1, {"recompute": "full"}),
    ],
    ids=str,
)
def test_both_releases_fine_tune_alike(run, run_old, fine_tuning, task, packed, ranks, settings):
    job = fine_tuning(task, packed, settings, ranks, {"overrides": LEARNS}, steps=4)
    old = run_old(job)
    assert old.said("environment")["bridge"] == "0.6.2"
    assert old.losses == pytest.approx(run(job).losses, abs=0.03)


@pytest.mark.parametrize(
    ("ranks", "settings", "workload"),
    [
        (2, {"ep": 2}, TINY_MOE),
        (1, {}, {"task": "lora"}),
        (1, {}, {"recipe": "llama3_70b_pretrain_64gpu_h100_fp8cs_config"}),
    ],
    ids=["a config", "random weights", "a benchmark"],
)
def test_the_old_release_times_each_kind_of_recipe(run_old, ranks, settings, workload):
    assert len(run_old(tiny_job(settings, ranks, workload)).losses) == 3


def test_the_old_release_prepares_data(run_old, fine_tuning, tmp_path):
    ran = run_old(fine_tuning(packed=True, action="prepare_data", output=tmp_path / "data"))
    assert ran.status == 0, ran.log
    assert list(tmp_path.glob("data/packed/*/training_64*"))


def test_the_old_release_goes_on_from_its_checkpoint(run_old, tmp_path):
    train = {"steps": 4, "steps_per_job": 2, "checkpoint_folder": tmp_path}
    workload = {"overrides": {"logger.log_interval": 1, "validation.eval_iters": 0}}
    job = tiny_job(workload=workload, action="train", train=train)
    assert [list(run_old(job).by_step) for _ in range(2)] == [[1, 2], [3, 4]]
