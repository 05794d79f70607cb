"""NVIDIA's start is a benchmark recipe of the job's own Bridge, field for field."""

import json
import random
import re

import pytest

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.bridge.catalogue import benchmark_workload, description_of
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.knobs import ROWS

from .jobs import benchmark_names, different, for_each, job_of, spec_on

# A benchmark's length, schedule, data and logs are its own, and a trial's are ours.
OF_THE_RUN = re.compile(
    r"train\.(train_iters|eval_iters|exit_)|scheduler|validation|logger|tokenizer|dataset"
    r"|checkpoint\.(load|save)|model\.(should_pad_vocab|vocab_size)|env_vars"
    r"|comm_overlap"  # whose flags are compared where Bridge has put them
)
# What the knobs that are classed as numerics or checkpoint set, `benchmark_numerics` among them.
NOT_ONLY_SPEED = re.compile(
    r"grad_reduce_in_fp32|cross_entropy_fusion_impl|use_precision_aware_optimizer|exp_avg.*dtype"
    r"|first_last_layers_bf16|num_layers_at_.*_in_bf16|fp8_output_proj|check_for_nan"
)
CASES = [
    "deepseek_v3_pretrain_256gpu_gb200_fp8mx_config",
    "deepseek_v3_pretrain_256gpu_gb200_bf16_config",
    "qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs_config",
    "qwen3_235b_a22b_pretrain_256gpu_h100_bf16_config",
    "llama3_70b_pretrain_64gpu_b200_fp8cs_config",
    "llama3_70b_pretrain_64gpu_b200_bf16_config",
]


def study_like(name, switches):
    """Of the model's plain recipe, with the benchmark's size and batch."""
    model, gpus, gpu = re.match(r"(\w+)_pretrain_(\d+)gpu_([a-z0-9]+)", name).groups()
    own = framework_of(spec_on(gpu, int(gpus), {"recipe": model})).scenario().release.benchmarks
    [benchmark] = [each for each in own if each.name == name]
    batch = benchmark.defaults["global_batch_size"]
    workload = {"recipe": model, "seq_length": benchmark.seq_length, "global_batch_size": batch}
    space = {"switches": switches, "precision": benchmark.defaults["precision"]}
    if benchmark.defaults["precision"] == "fp8":
        space["fp8_recipe"] = benchmark.defaults["fp8_recipe"]
    return spec_on(gpu, int(gpus), workload, space=space)


@pytest.fixture(scope="module")
def starts(bridge, tmp_path_factory):
    """By the benchmark and `switches`: the study, its description, its start and that one's job."""
    folder = tmp_path_factory.mktemp("starts")
    specs = {(n, s): study_like(n, s) for n in CASES for s in ("benchmark", "nvidia")}
    told = for_each(bridge, "description", [[job_of(s, {})] for s in specs.values()], folder)
    found = {}
    for (key, spec), description in zip(specs.items(), told, strict=True):
        start = build_space(spec, description=description).recommended()
        found[key] = spec, description, start, job_of(spec, start.settings, description)
    return found


def differences(bridge, starts, name, switches):
    _, _, start, job = starts[name, switches]
    assert start.settings.benchmark == name
    ours, theirs = bridge.value("live:beside_benchmark", job, name)
    variables = {path[9:]: value.strip("'") for path, value in theirs.items() if "env_vars" in path}
    assert framework_of(starts[name, switches][0]).variables(start) == variables
    found = different(ours, theirs)
    if start.tp == 1:  # nothing reads it
        found.pop("model.tp_comm_overlap_cfg", None)
    return {path: pair for path, pair in found.items() if not OF_THE_RUN.match(path)}


@pytest.mark.parametrize("name", CASES)
def test_under_benchmark_it_is_the_whole_recipe(bridge, starts, name):
    assert differences(bridge, starts, name, "benchmark") == {}


@pytest.mark.parametrize("name", CASES)
def test_by_default_it_lacks_only_what_changes_more_than_the_speed(bridge, starts, name):
    found = differences(bridge, starts, name, "nvidia")
    if "deepseek" not in name:  # whose plain recipe sums in BF16 too
        assert found["ddp.grad_reduce_in_fp32"] == ("True", "False")
    assert {path: pair for path, pair in found.items() if not NOT_ONLY_SPEED.search(path)} == {}
    whole, usual = (starts[name, switches][2] for switches in ("benchmark", "nvidia"))
    knobs = [knob for knob in ROWS if whole.value(knob) != usual.value(knob)]
    assert {ROWS[knob].affects for knob in knobs} <= {"numerics", "checkpoint"}


def test_the_catalogue_proposes_what_the_image_does(starts):
    for spec, description, start, _ in starts.values():
        assert build_space(spec).recommended() == start
        assert len(json.dumps(description)) < 60_000  # a line of a log


def test_its_export_is_its_job_and_keeps_the_runs_own_length(bridge, starts, tmp_path):
    jobs = [job | {"action": "train"} for *_, job in starts.values()]
    files = [tmp_path / f"{number}.py" for number in range(len(jobs))]
    for (spec, description, *_), job, file in zip(starts.values(), jobs, files, strict=True):
        file.write_text(framework_of(spec).export_recipe(JobSpec.of(job), description))
    exports = for_each(bridge, "exported", [[file] for file in files], tmp_path)
    tuned = for_each(bridge, "tuned", [[job] for job in jobs], tmp_path)
    for ours, export in zip(tuned, exports, strict=True):
        assert different(ours, export) == {}
        assert int(export["train.train_iters"]) > 50 and export["checkpoint.save"] != "None"
        assert export["model.moe_router_force_load_balancing"] == "False"


@pytest.mark.parametrize("count", [12, pytest.param(None, marks=pytest.mark.exhaustive)])
def test_bridge_finalises_the_start_from_each_benchmark(bridge, tmp_path, count):
    usual = r"(llama3_\d+b|qwen3_\w+b|deepseek_v3|gpt_oss_120b)_pretrain_\w+_(bf16|fp8..)_config"
    names = [name for name in benchmark_names() if re.fullmatch(usual, name)]
    jobs = []
    for name in random.Random(0).sample(names, count or len(names)):
        for switches in ("nvidia", "benchmark"):
            spec = study_like(name, switches)
            start = build_space(spec).recommended()
            assert start, (name, switches)
            jobs.append(job_of(spec, start.settings))
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    answers = zip(jobs, bridge.value("live:finalised", tmp_path / "jobs.json"), strict=True)
    assert [(j["settings"]["benchmark"], a) for j, a in answers if isinstance(a, str)] == []


def start_of(model, gpu, gpus, **workload):
    return build_space(spec_on(gpu, gpus, {"recipe": model, **workload})).recommended()


def test_it_is_of_the_nearest_size_and_scaled_to_the_study():
    small, large = (
        start_of("qwen3_235b_a22b", "gb200", n, global_batch_size=8192) for n in (64, 512)
    )
    assert "_64gpu_gb200_fp8mx" in small.settings.benchmark
    assert "_256gpu_gb200_fp8mx" in large.settings.benchmark and large.gpus == 512
    assert "_h100_" in start_of("llama3_8b", "h200", 8).settings.benchmark
    assert start_of("llama3_70b", "h100", 256, seq_length=65536).cp == 8
    assert start_of("qwen3_8b", "h100", 8) is None


def test_init_is_told_a_benchmarks_length_and_batch():
    llama, qwen = (description_of(name, "pretrain")["shape"] for name in ("llama3_70b", "qwen3_8b"))
    assert benchmark_workload(llama, "pretrain", "h100", 128) == (8192, 512)
    assert benchmark_workload(qwen, "pretrain", "h100", 8) is None
