"""A timing run, from its job file to its log."""

import re
import subprocess
import sys

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.archive import worker_files
from nemo_tune.space.knobs import KNOBS
from nemo_tune.spec import read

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


def test_every_knob_is_read_back(run):
    lora = tiny_job({"precision": "fp8"}, workload={"task": "lora"}, steps=1)
    read_back = run(lora, main=".live:main_as_if_mxfp8").said("settings")
    for_others = {"switches", "benchmark", "benchmark_numerics"}  # each stands for other fields
    not_kept = {"bucket_size", "experimental_kernels"}  # by any live object
    assert KNOBS.keys() - read_back.keys() == for_others | not_kept


MXFP8 = {"precision": "fp8", "fp8_recipe": "mxfp8", "fp8_params": True}


def test_mxfp8_parameters_whose_gather_overlaps_are_zeros_and_void(run):
    def trial(overlaps, *rules_off):
        settings = MXFP8 | {"switches": "recipe", "cp": 1, "overlap_param_gather": overlaps}
        cluster = {"gpu": "cpu", "gpus_per_node": 2}
        study = {
            "name": "test",
            "workload": TINY,
            "cluster": cluster,
            "space": settings | {"switches": "recipe"},
        }
        space = build_space(read(study | {"rules_off": ["needs_gpu", *rules_off]}))
        return [job_of(space.spec, candidate.settings, steps=5) for candidate in space.valid]

    assert not trial(True)
    [refused], [allowed] = trial(True, "mxfp8_overlap"), trial(False)
    void = run(refused, main=".live:main_as_if_mxfp8")
    assert re.search("does not train: after 3 steps, the weights of .* are zero", void.said("void"))
    assert void.status != 0 and "global_step: 4" not in void.log
    assert len(run(allowed, main=".live:main_as_if_mxfp8").losses) == 5


@pytest.mark.parametrize(
    ("overrides", "fault"),
    [
        ({"optim.config.lr": 0.0, "optim.lr_scheduler.min_lr": 0.0}, "its weights are frozen"),
        ({"optim.config.weight_decay": 1e37, "trainer.strategy.ddp.check_for_nan_in_grad": False},
         "are not finite"),
    ],
)  # fmt: skip
def test_a_trial_that_does_not_train_is_void_before_its_last_step(run, overrides, fault):
    ran = run(tiny_job(workload={"overrides": overrides}, steps=5))
    assert fault in ran.said("void")
    assert ran.status != 0 and "global_step: 4" not in ran.log


def test_the_proof_comes_before_the_timer_and_takes_no_steps_time(run):
    ran = run(tiny_job(steps=5), main=".live:main_with_a_proof_that_takes_a_day")
    assert max(ran.series("train_step_timing in s").values()) < 86_400


def test_only_a_trial_routes_at_random(run, tmp_path):
    moe = {"recipe": "mixtral_8x7b", "model": TINY["model"] | {"experts": 4}}
    trial = tiny_job({"ep": 2}, 2, moe)
    train = {"checkpoint_folder": tmp_path, "steps": 1, "save_at_end": False}
    long_run = tiny_job({}, 1, moe, action="train", train=train)
    runs = [run(job) for job in (trial, long_run)]
    assert all(ran.losses for ran in runs)
    diffs = [(ran.folder / "config.diff").read_text() for ran in runs]
    assert ["force_load_balancing = True" in diff for diff in diffs] == [True, False]


def test_a_probe_names_a_path_that_the_recipe_lacks(nemo, tmp_path):
    file = write_job(tiny_job(action="describe"), tmp_path)
    paths = ["data.split", "trainer.callbacks[7].anything", "model.config.kv_lora_rank"]
    ended = nemo.run("nemo_tune.frameworks.nemo.worker.main:main", [file, *paths])
    assert "error: model.config.kv_lora_rank is not in the recipe" in ended.log
