"""An export is the job's recipe, read by Python or by Bridge's own parser of overrides."""

import shlex

import pytest

from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.worker.job import JobSpec
from tests.frameworks.nemo.worker.jobs import spec_of
from tests.frameworks.whole_configs import other_differences

from .jobs import LEARNS, TINY, different, job_of, losses_in, spec_on

AWKWARD = 'it\'s "x", ${y} \\ {z}: 1\\'
PACKED = {"source": "/examples.jsonl", "packed": True}
CASES = {
    "fp8 and overlap": (
        {"recipe": "llama3_8b"},
        {"tp": 2, "pp": 2, "vp": 2, "switches": "nvidia", "precision": "fp8", "env.A_B": "1"},
    ),
    "nvfp4 and fsdp": ({"recipe": "llama3_70b"}, {"pp": 1, "precision": "nvfp4", "fsdp": True}),
    "a tuned overlap": ({"recipe": "llama3_70b"}, {"precision": "fp8"}),
    "a layout": ({"recipe": "deepseek_v3"}, {"pp": 4, "vp": 4, "ep": 8, "deepep": True}),
    "a benchmark": ({"recipe": "qwen3_30b_a3b_pretrain_8gpu_b200_fp8mx_config"}, {"ep": 4}),
    "lora": (
        {"recipe": "llama3_8b", "task": "lora", "checkpoint": "/weights", "seq_length": 2048},
        {"lora_rank": 4, "lora_targets": "linear_qkv", "cp": 2},
    ),
    "text": (
        {"recipe": "llama3_8b", "task": "sft", "checkpoint": "/weights", "data": PACKED},
        {"cuda_graphs": True},
    ),
    "files, and fields of objects that the recipe lacks": (
        {
            "recipe": "llama3_8b",
            "tokenizer": "/tokens",
            "data": {"files": {"/a": 1, "/b c": 3}},
            "overrides": {
                "mixed_precision.grad_reduce_in_fp32": False,
                "comm_overlap.bucket_size": 1000,
                "optimizer.exp_avg_dtype": "torch.bfloat16",
                "logger.wandb_exp_name": AWKWARD,
            },
        },
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_recipe_and_the_overrides_are_the_jobs(bridge, tmp_path, case):
    workload, settings = CASES[case]
    spec = spec_on("b200", 64, workload)
    job = job_of(spec, settings, action="train", prepared={"data": "/prepared"})
    file = tmp_path / "exported.py"
    file.write_text(framework_of(spec).export_recipe(JobSpec.of(job), None))
    assert "nemo_tune" not in file.read_text()
    exported = bridge.value("live:exported", file)
    assert different(bridge.value("live:tuned", job), exported) == {}
    assert exported["model.moe_router_force_load_balancing"] == "False"

    words = shlex.split(framework_of(spec).export_overrides(JobSpec.of(job), None))
    overridden = bridge.value("live:overridden", job["workload"], words)
    assert different(bridge.value("live:tuned", job | {"action": "overrides"}), overridden) == {}


@pytest.mark.parametrize(
    ("recipe", "gpu", "gpus"),
    [("llama3_8b", "gb200", 8), ("llama3_70b", "h100", 32), ("qwen3_30b_a3b", "h100", 8)],
)
def test_the_default_studys_export_changes_only_the_speed(bridge, tmp_path, recipe, gpu, gpus):
    spec = spec_on(gpu, gpus, {"recipe": recipe})
    assert other_differences(bridge, "live:base_and_exports", spec, tmp_path) == set()


def test_overrides_keep_the_models_real_vocabulary():
    spec = spec_on("h100", 8, {"recipe": "llama3_8b"})
    words = framework_of(spec).export_overrides(JobSpec.of(job_of(spec, {})), None).split()
    assert {"model.vocab_size=128256", "tokenizer.use_tokenizer_vocab_size=false"} < set(words)


def test_another_tp_keeps_the_rows_of_the_workloads_checkpoints():
    spec = spec_on("h100", 64, {"recipe": "gpt3_175b"})
    for tp in (2, 4, 8):
        job = JobSpec.of(job_of(spec, {"tp": tp}))
        assert "model.vocab_size=50688" in framework_of(spec).export_overrides(job, None).split()


def test_an_exported_lora_run_on_random_weights_has_the_trials_losses(bridge, run, tmp_path):
    overrides = LEARNS | {"train.train_iters": 3, "validation.eval_iters": 0}
    spec = spec_of(TINY | {"task": "lora", "overrides": overrides | {"checkpoint.save": None}})
    job = job_of(spec, {"micro_batch_size": 4})
    file = tmp_path / "exported.py"
    file.write_text(framework_of(spec).export_recipe(JobSpec.of(job), None))
    assert "random weights" in file.read_text()
    ended = bridge.run("live:run_script", file)
    assert ended.status == 0, ended.log
    trial = run(job).by_step
    assert losses_in(ended.log) == trial and len(trial) == 3
