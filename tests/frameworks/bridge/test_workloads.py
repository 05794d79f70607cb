"""Timing runs of each kind of workload in real Bridge, and what the worker says of a wrong one."""

import json
import re
from pathlib import Path

import pytest

from nemo_tune.measure.log import Log
from tests.frameworks.nemo.worker.jobs import spec_of
from tests.frameworks.nemo.worker.samples import TINY_MODEL

from .jobs import LEARNS, TINY, TINY_MOE, TINY_MOE_CONFIG, job_of, spec_on, tiny_job

ONE_PASS = {"micro_batch_size": 4}
OWN_RECIPE = """\
from megatron.bridge import recipes


def tiny(batch):
    cfg = recipes.qwen3_600m_pretrain_config()
    cfg.train.global_batch_size = batch
    return cfg


def nothing():
    return 1
"""


def test_a_timing_run_logs_each_step_and_its_memory_and_leaves_only_its_diff_and_description(run):
    ran = run(tiny_job(ONE_PASS, steps=5))
    log = Log((2, 4))
    log.feed(ran.log.encode())
    assert (ran.status, log.steps_run, log.fault) == (0, 5, None), ran.log
    assert log.peak_memory_gb > 0.1
    assert ran.said("environment")["bridge"]
    assert sorted(path.name for path in ran.folder.iterdir()) == [
        "config.diff",
        "description.json",
        "job.json",
    ]
    assert "+cfg.train.micro_batch_size = 4" in (ran.folder / "config.diff").read_text()


@pytest.mark.parametrize(
    ("recipe", "tp", "vocab"),
    [("llama3_8b", 4, 128256), ("deepseek_v3", 2, 129280), ("gpt3_175b", 4, 50688)],
)
def test_a_timing_run_has_the_models_real_vocabulary(bridge, recipe, tp, vocab):
    built = bridge.value("live:built", job_of(spec_on("h100", 64, {"recipe": recipe}), {"tp": tp}))
    assert built["model.vocab_size"] == str(vocab)
    assert built["tokenizer.use_tokenizer_vocab_size"] == "False"


def test_packed_data_is_prepared_once_and_trains(run, fine_tuning):
    job = fine_tuning(packed=True, changed={"overrides": LEARNS}, steps=4)
    files = sorted(Path(job["prepared"]["data"]).rglob("*"))
    losses = run(job).losses
    assert losses[-1] < losses[0] - 0.3
    assert sorted(Path(job["prepared"]["data"]).rglob("*")) == files


@pytest.mark.exhaustive
def test_fine_tuning_starts_at_hugging_faces_own_loss(bridge, run, sample, tmp_path):
    example = {"input": "Context: Ada has a red kite. Answer:", "output": "a red kite"}
    (tmp_path / "one.jsonl").write_text(f"{json.dumps(example)}\n" * 20)
    checkpoint = sample("hf_checkpoint")
    workload = {"task": "sft", "checkpoint": checkpoint, "data": str(tmp_path / "one.jsonl")}
    run(tiny_job(workload=workload, action="prepare_data", output=tmp_path / "data"))
    ran = run(tiny_job(ONE_PASS, 1, workload, prepared={"data": tmp_path / "data"}, steps=1))
    theirs = bridge.value("live:hf_loss", checkpoint, tmp_path / "data")
    assert ran.losses == [pytest.approx(theirs, abs=0.03)]


@pytest.mark.exhaustive
def test_a_checkpoint_from_the_hub_is_fetched_once(run, sample, tmp_path):
    workload, folder = {"task": "lora", "checkpoint": "someone/tiny"}, tmp_path / "fetched"
    fetch = tiny_job(workload=workload, action="import_checkpoint", output=folder)
    assert "someone/tiny is not in Hugging Face's cache" in run(fetch).said("error")
    assert run(fetch, by=("live:with_hub", sample("hf_checkpoint"))).status == 0
    assert "model.safetensors" in json.loads((folder / "whole.json").read_text())
    assert len(run(tiny_job(ONE_PASS, 1, workload, prepared={"checkpoint": folder})).losses) == 3


SMALL = TINY_MODEL | {"layers": 2}
EXPERTS = SMALL | {"experts": 4, "top_k": 2, "expert_ffn_hidden": 32, "head_size": 8}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "workload",
    [
        {"recipe": "llama2_7b", "task": "sft"},
        {"recipe": "llama32_1b", "task": "lora"},
        {"recipe": "gpt3_175b"},
        {"recipe": "qwen25_7b"},
        {"recipe": "qwen3_30b_a3b", "model": EXPERTS},
        {"recipe": "llama3_70b_pretrain_64gpu_h100_fp8cs_config"},
        {"recipe": "llama3_70b_pretrain_64gpu_gb200_bf16_config"},
        {"recipe": "qwen3_30b_a3b_pretrain_8gpu_gb200_fp8mx_config", "model": EXPERTS},
        {"recipe": "qwen3_30b_a3b", "task": "sft", "model": {"config": TINY_MOE_CONFIG}},
    ],
    ids=str,
)
def test_other_recipes_train_once_they_are_small(run, workload):
    settings = ONE_PASS | {"recompute": "none"}  # only a GPU can recompute the experts' activation
    assert len(run(tiny_job(settings, 1, {"model": SMALL} | workload)).losses) == 3


def describing(workload):
    """As the driver writes that job: with no settings."""
    return job_of(spec_of(TINY | workload), {}, action="describe") | {"settings": {}}


def test_a_users_own_recipe_is_described_and_needs_no_hub(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_RECIPE)
    workload = {"recipe": f"{tmp_path}/mine.py:tiny", "arguments": {"batch": 6}}
    job = describing(workload)
    description = run(job).said("result")
    assert (description["shape"]["layers"], description["defaults"]["global_batch_size"]) == (28, 6)
    job["workload"] |= {"recipe": f"{tmp_path}/mine.py:nothing", "arguments": {}}
    assert "returned int, not a recipe" in run(job).said("error")


MIXTRAL = TINY_MOE_CONFIG | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}


@pytest.mark.parametrize(
    ("workload", "said"),
    [
        ({"overrides": {"train.train_itres": 3}}, "no train_itres. Did you mean train_iters?"),
        ({"overrides": {"model.hidden_dropuot": 0}}, "Did you mean hidden_dropout?"),
        ({"arguments": {"nodes": 2}}, "cannot be called.*Correct workload.arguments"),
        ({"recipe": "no_such.package.recipe"}, "cannot import no_such.package"),
        (
            {"recipe": "gpt3_175b", "model": TINY_MOE["model"]},
            "cannot take workload.model's config",
        ),
        ({"recipe": None, "model": {"config": MIXTRAL | {"num_local_experts": 4}}}, "Mixtral"),
    ],
    ids=str,
)
def test_describing_a_wrong_workload_names_the_fault(run, workload, said):
    ran = run(describing(workload))
    assert ran.status == 2 and re.search(said, ran.said("error")), ran.log


def test_a_checkpoint_of_another_shape_or_with_no_weights_is_named(run, sample, tmp_path):
    workload = {"task": "sft", "checkpoint": sample("hf_checkpoint"), "model": SMALL}
    assert "has other layers than the recipe" in run(tiny_job(workload=workload)).said("error")
    workload["checkpoint"] = str(tmp_path)
    assert "finds no weights" in run(tiny_job(workload=workload)).said("error")


def test_a_tokenizer_that_cannot_be_had_is_named(run):
    said = run(tiny_job(workload={"tokenizer": "someone/tokens"})).said("error")
    assert "someone/tokens is not in Hugging Face's cache" in said


def test_a_setting_that_bridge_overwrites_voids_the_job(run):
    ran = run(tiny_job(workload={"overrides": {"ddp.grad_reduce_in_fp32": False}}))
    assert ran.status == 3 and "ddp.grad_reduce_in_fp32 is True, not False" in ran.said("void")
    log = Log((1, 2))
    log.feed(ran.log.encode())
    assert "did not take effect" in log.fault.line


def test_a_job_whose_weights_never_change_is_void(run):
    ran = run(tiny_job(ONE_PASS, steps=4), by=("live:with_fault", "no update"))
    assert ran.status == 3 and "its weights are frozen" in ran.said("void")


def test_the_profiler_covers_the_steps_as_the_log_numbers_them(run):
    job = tiny_job(ONE_PASS, steps=5, profile={"start_step": 2, "end_step": 3, "ranks": [0]})
    log = run(job, by=("live:with_profiler_calls",)).log
    events = re.findall(r"^(Start|Stop)$|iteration +(\d+)/", log, re.M)
    assert ["".join(event) for event in events] == ["1", "Start", "2", "3", "Stop", "4", "5"]
