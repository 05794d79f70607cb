"""A timing run, from its job file to its log."""

import re
import subprocess
import sys

import pytest

from nemo_tune.frameworks.archive import worker_files

from .jobs import TINY, job_of, spec_of, tiny_job, write_job

OWN_RECIPE = """
import nemo_run
from nemo.collections import llm
from nemo.lightning.pytorch.callbacks.megatron_comm_overlap import MegatronCommOverlapCallback


def plain(lr=0.1):
    recipe = llm.recipes.llama3_8b.pretrain_recipe()
    recipe.optim.config.lr = lr
    return recipe


def stubborn():
    recipe = plain()

    def pretrain(model, data, trainer, **rest):
        trainer.strategy.tensor_model_parallel_size = 1
        llm.pretrain(model, data, trainer, **rest)

    return nemo_run.Partial(pretrain, **recipe.__arguments__)


def no_recipe():
    return 3
"""


@pytest.fixture
def own_recipe(tmp_path):
    (file := tmp_path / "own.py").write_text(OWN_RECIPE)
    return file


def probed_job(run, workload, settings, ranks=1):
    spec = spec_of(TINY | workload, ranks)
    description = run(job_of(spec, {}, action="describe")).said("result")
    return job_of(spec, {"cp": 1, **settings}, description)


def test_each_step_logs_its_time_and_memory_and_nothing_is_saved(run):
    ran = run(tiny_job(steps=4))
    assert list(ran.series("train_step_timing in s")) == [0, 1, 2, 3]
    assert min(ran.series("peak_memory_usage").values()) > 2**27
    assert not ran.series("val_loss")
    assert not [*ran.folder.rglob("*.distcp"), *ran.folder.rglob("events.out.*")]
    assert ran.said("environment")["gpu"] == "cpu"


def test_the_config_diff_holds_what_changed_and_nothing_else(run):
    ran = run(tiny_job({"micro_batch_size": 2, "optim.config.lr": 0.5}, steps=1))
    lines = (ran.folder / "config.diff").read_text().splitlines()
    assert {"-recipe.data.micro_batch_size = 1", "+recipe.data.micro_batch_size = 2"} < set(lines)
    assert "+recipe.optim.config.lr = 0.5" in lines
    assert not [line for line in lines if "weight_decay" in line]


def test_a_users_function_is_called_with_its_arguments(run, own_recipe):
    workload = {
        "recipe": f"{own_recipe}:plain",
        "arguments": {"lr": 0.02},
        "overrides": {"optim.lr_scheduler.warmup_steps": 1},
    }
    assert run(probed_job(run, workload, {})).series("lr")[1] == 0.02


def test_settings_that_never_reach_megatron_void_the_trial(run, own_recipe):
    ran = run(probed_job(run, {"recipe": f"{own_recipe}:stubborn"}, {"tp": 2}, ranks=2))
    assert "tp is 1, not 2" in ran.said("void")
    assert ran.status != 0
    assert "Training epoch" not in ran.log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "fp8"}, "precision is bf16, not fp8"),  # it does nothing on a CPU
        ({"model.config.bf16": False}, "model.config.bf16 is True, not False"),
    ],
)
def test_what_nemo_drops_in_silence_voids_the_trial(run, settings, message):
    assert message in run(tiny_job(settings)).said("void")


@pytest.mark.parametrize("overlaps", [False, True])
def test_the_recipes_overlap_callback_does_not_undo_the_settings(run, overlaps):
    knobs = ("overlap_p2p_comm", "overlap_grad_reduce", "overlap_param_gather")
    settings = {"pp": 2, "vp": 2, "gc_interval": None, **dict.fromkeys(knobs, overlaps)}
    ran = run(probed_job(run, {"arguments": {"performance_mode": True}}, settings, ranks=2))
    assert settings.items() <= ran.said("settings").items()
    assert len(ran.losses) == 3


def test_a_mistyped_path_is_answered_with_the_right_one(run):
    ran = run(tiny_job(workload={"overrides": {"optim.config.wieght_decay": 0}}))
    assert (ran.status, "Did you mean weight_decay?" in ran.said("error")) == (2, True)


@pytest.mark.parametrize(
    ("function", "message"), [("absent", "has no function absent"), ("no_recipe", "returned int")]
)
def test_a_faulty_recipe_file_is_named(run, own_recipe, function, message):
    spec = spec_of({"recipe": f"{own_recipe}:{function}"})
    assert message in run(job_of(spec, {}, action="describe")).said("error")


def test_a_gpu_job_on_a_machine_without_them_says_so(run):
    job = job_of(spec_of(TINY, 1, "h100"), {"cp": 1})
    assert "sees 0 GPUs" in run(job, env={"CUDA_VISIBLE_DEVICES": ""}).said("error")


def test_a_cpu_job_listens_on_loopback_only(nemo, tmp_path):
    ended = nemo.run(".live:main_with_addresses", write_job(tiny_job(ranks=2), tmp_path), ranks=2)
    addresses = " ".join(re.findall("^nemo-tune listening: (.*)$", ended.log, re.M)).split()
    assert set(addresses) == {"127.0.0.1"}, ended.log


def test_the_shipped_worker_says_so_where_there_is_no_nemo(tmp_path):
    (archive := tmp_path / "worker.zip").write_bytes(worker_files("nemo")["worker.zip"])
    command = [sys.executable, "-IS", archive, write_job(tiny_job(), tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"nemo-tune error: {sys.executable} has no NeMo" in done.stdout
