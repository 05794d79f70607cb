"""Full-size recipes, built into real NeMo objects and never run."""

import json
from importlib import resources

import pytest

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.knobs import FOR_EXPERTS
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.rule import first_broken
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read
from tests.frameworks.megatron.test_recommended import rows_in, space_of
from tests.studies import ROOT, nemo_tune

from .jobs import job_of, sampled, spec_of

RECIPES = ["llama3_8b", "llama3_70b", "llama31_405b", "llama2_70b", "mixtral_8x7b"]
STUDIES = [
    file
    for file in sorted(ROOT.glob("studies/*.yaml"))
    if (workload := read(file).workload).recipe and workload.framework == "nemo"
]


def assert_built_as_set(nemo, jobs):
    results = nemo.value(".live:built", jobs)
    for job, result in zip(jobs, results, strict=True):
        assert {knob: result[knob] for knob in job["settings"]} == job["settings"]
    return results


def test_the_catalogue_is_what_the_installed_recipes_say(nemo):
    kept = resources.files("nemo_tune.frameworks.nemo").joinpath("catalogue.json").read_text()
    assert json.loads(
        nemo.value("nemo_tune.frameworks.nemo.worker.catalogue:catalogue_text")
    ) == json.loads(kept)


def contrasts(has_experts, layers):
    """Tasks and settings in which each knob takes two values, so one is not the recipe's."""
    switches = [knob for knob in KNOBS if "overlap" in knob and knob not in FOR_EXPERTS]
    switches += ["sequence_parallel", "distributed_optimizer", "defer_embedding_wgrad_compute"]
    flat = {"tp": 1, "pp": 1, "cp": 1, "ep": 1}
    yield "pretrain", dict.fromkeys(switches, True) | {
        "nodes": 4, "tp": 2, "pp": 2, "cp": 2, "vp": 2, "ep": 4 if has_experts else 1, "etp": 2,
        "micro_batch_size": 2, "recompute_layers": 1, "gc_interval": 7,
        "first_stage_layers": 2,
        "precision": "fp8", "fp8_recipe": "current", "fp8_params": True, "optim.config.lr": 0.5,
        "bf16_end_layers": False, "bf16_gradients": True, "te_cross_entropy": True,
        "bucket_size": 1000, "experimental_kernels": True,
    }  # fmt: skip
    yield "pretrain", flat | dict.fromkeys(switches, False) | {
        "pp": 2, "vp": 1, "etp": 1, "micro_batch_size": 1, "global_batch_size": 128,
        "embedding_as_layer": True, "loss_as_layer": True, "recompute": "selective",
        "precision": "fp8", "fp8_recipe": "delayed", "fp8_params": False, "gc_interval": None,
    }  # fmt: skip
    yield "pretrain", flat | {"fsdp": True, "precision": "bf16"}
    yield "pretrain", flat | {"precision": "nvfp4", "bf16_end_layers": True}
    for recipe in ("blockwise", "mxfp8"):
        fp8 = {"precision": "fp8", "fp8_recipe": recipe}
        yield "pretrain", flat | fp8 | {"cuda_graphs": not has_experts}
    yield "pretrain", flat | {"offload_layers": 2, "cp": 2, "cp_comm_type": "all_gather"}
    yield "pretrain", flat | {
        "pp": 2, "vp": 1, "pipeline_layout": f"Et|t*{layers - 1}L",
        "recompute": "selective", "recompute_modules": "mlp",
    }  # fmt: skip
    if has_experts:
        yield "pretrain", flat | {"ep": 8, "moe_dispatcher": "flex", "deepep": True}
    for rank, targets in ((4, "linear_qkv"), (64, "linear_fc1,linear_fc2")):
        yield "lora", flat | {"nodes": 1, "lora_rank": rank, "lora_targets": targets}
    yield "sft", flat | {"pp": 2, "vp": 1, "last_stage_layers": 3, "nodes": 1, "precision": "fp8"}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_knob_reaches_the_real_objects(nemo, recipe):
    shape = framework_of(spec_of({"recipe": recipe})).scenario().shape
    jobs = []
    for task, settings in contrasts(shape.experts, shape.layers):
        workload = {"recipe": recipe, "task": task, "global_batch_size": 64}
        spec = spec_of(workload, 8, "b200", nodes=8)
        assert (
            first_broken(RULES, candidate_of(Settings(settings), framework_of(spec).scenario()))
            is None
        )
        jobs.append(job_of(spec, settings))
    results = assert_built_as_set(nemo, jobs)
    # The next test has the precision-aware optimizer, and `switches` stands for other knobs.
    knobs = KNOBS.keys() - {"precision_aware_optimizer", "switches"}
    # These are Bridge's alone, or cannot be built without Transformer Engine.
    knobs -= {"benchmark", "benchmark_numerics", "cuda_graph_scope"}
    knobs -= set(FOR_EXPERTS) - {"moe_dispatcher", "deepep"}
    constant = {knob for knob in knobs if len({result[knob] for result in results}) == 1}
    assert constant == ({"cuda_graphs"} if shape.experts else {"ep", "moe_dispatcher", "deepep"})
    assert {result["model.config.num_layers"] for result in results} == {shape.layers}


NVIDIAS_GPUS = {
    "llama3_8b": 8,
    "llama3_70b": 64,
    "llama31_405b": 1024,
    "qwen3_235b_a22b": 256,
    "deepseek_v3": 1024,
}


@pytest.mark.parametrize(("gpu", "per_node"), [("h100", 8), ("gb200", 4)])
@pytest.mark.parametrize("recipe", NVIDIAS_GPUS)
def test_the_first_trial_builds_with_what_nvidias_script_adds(nemo, recipe, gpu, per_node):
    spec = spec_of({"recipe": recipe}, per_node, gpu, nodes=NVIDIAS_GPUS[recipe] // per_node)
    first = build_space(spec.keeping({"switches": "benchmark"})).recommended()
    in_bf16 = {"precision": "bf16", "precision_aware_optimizer": True}
    jobs = [job_of(spec, dict(first.settings) | change) for change in ({}, in_bf16)]
    for built in assert_built_as_set(nemo, jobs):
        assert built["bf16_gradients"] and not built["bf16_end_layers"]
        assert built["te_cross_entropy"]
        assert built["balanced_router"] == bool(first.scenario.shape.experts)
        assert built["callbacks"].count("MegatronCommOverlapCallback") == 1
        assert "DeepEPCallback" not in built["callbacks"]
        if built["tp_comm_overlap"] and recipe in ("llama3_70b", "llama31_405b"):
            tuned_for = f"{built['precision']}_{gpu.removeprefix('g')}_"
            assert tuned_for in built["tp_comm_overlap_cfg"]


def test_deepseeks_optimizer_suits_each_precision_and_can_be_switched_off(nemo):
    """Transformer Engine's Adam can keep the main weights of no FP8 but delayed scaling's."""
    spec = spec_of({"recipe": "deepseek_v3"}, 8, "b200", nodes=128)
    in_fp8 = [{"precision": "fp8", "fp8_recipe": recipe} for recipe in ("current", "mxfp8")]
    cases = [{}, *in_fp8, {"precision_aware_optimizer": False}]
    built = assert_built_as_set(nemo, [job_of(spec, settings) for settings in cases])
    assert [each["adam_keeps_weights"] for each in built] == [True, False, False, False]


def test_recomputed_shared_experts_do_not_overlap(nemo):
    spec = spec_of({"recipe": "deepseek_v3"}, 8, "h100", nodes=128)
    assert_built_as_set(nemo, [job_of(spec, {"recompute_modules": "shared_experts"})])


def test_gpt3_goes_without_the_layers_that_left_nemo(nemo):
    job = job_of(spec_of({"recipe": "gpt3_175b"}, 8, "h100", nodes=64), {})
    [diff] = nemo.value(".releases:diffs", [job])
    assert "+recipe.model.config.use_transformer_engine_full_layer_spec = False" in diff


def test_current_scaling_keeps_its_presets_bf16_end_layers(nemo):
    spec = spec_of({"recipe": "llama3_8b"}, 8, "h100")
    job = job_of(spec, {"precision": "fp8", "fp8_recipe": "current"})
    [built] = assert_built_as_set(nemo, [job])
    assert built["bf16_end_layers"] and not built["bf16_gradients"]


def test_nvidias_recommended_settings_build(nemo, shared):
    spaces = [space_of(row) for row in rows_in(shared)]
    assert len(spaces) >= 39
    assert_built_as_set(nemo, [job_of(space.spec, space.valid[0].settings) for space in spaces])


def with_a_new_value(jobs):
    """A sample in which each knob takes all the values that it has in these jobs."""
    seen = set()
    for job in jobs:
        if not seen.issuperset(job["settings"].items()):
            seen.update(job["settings"].items())
            yield job


@pytest.mark.parametrize(
    ("study",), sampled([(file,) for file in STUDIES], 3), ids=lambda file: file.stem
)
def test_the_jobs_of_a_study_build(nemo, sample, fine_tuning, study, tmp_path):
    done = nemo_tune("optimize", study, "--dry-run", "--set", f"output={tmp_path}")
    assert done.returncode == 0, done.stderr
    files = sorted(tmp_path.glob("dry-run/*/job.json"))
    jobs = list(with_a_new_value(json.loads(file.read_text()) for file in files))
    assert jobs
    for job in jobs:  # small files stand in for those on the cluster
        workload = job["workload"]
        if workload["checkpoint"]:
            job["prepared"] = fine_tuning()["prepared"]
        if workload["data"]["files"]:
            workload["tokenizer"] = sample("hf_tokenizer")
            workload["data"]["files"] = {sample("megatron_files"): 1}
            job["prepared"] = {"index": tmp_path}
        job["folder"] = tmp_path
    assert_built_as_set(nemo, jobs)


def performance_job(run, settings):
    workload = {"recipe": "llama31_70b", "arguments": {"performance_mode": True}}
    spec = spec_of(workload, 8, "h100", nodes=8)
    description = run(job_of(spec, {}, action="describe")).said("result")
    return job_of(spec, settings, description)


def test_the_recipes_overlap_callback_is_edited_and_its_tuning_favours_no_layout(nemo, run):
    jobs = [performance_job(run, s) for s in ({}, {"tp": 2}, {"tp_comm_overlap": False})]
    jobs[2]["settings"]["gc_interval"] = 9
    own, other, off = assert_built_as_set(nemo, jobs)
    assert own["tp_comm_overlap"] and other["tp_comm_overlap"]
    assert own["tp_comm_overlap_cfg"] == other["tp_comm_overlap_cfg"] is not None
    for name in ("MegatronCommOverlapCallback", "GarbageCollectionCallback"):
        assert off["callbacks"].count(name) == 1


def test_an_overlap_callback_is_added_only_for_tp_overlap(nemo):
    spec = spec_of({"recipe": "llama3_8b"}, 8, "h100")
    cases = [{"tp": 2, "sequence_parallel": True, "tp_comm_overlap": on} for on in (False, True)]
    results = assert_built_as_set(nemo, [job_of(spec, settings) for settings in cases])
    assert [result["callbacks"].count("MegatronCommOverlapCallback") for result in results] == [
        0,
        1,
    ]


def test_only_a_profile_marks_steps_for_nsight(nemo):
    spec = spec_of({"recipe": "llama3_8b"}, 8, "h100")
    profile = {"start_step": 3, "end_step": 5, "ranks": [0, 7]}
    timed, profiled = nemo.value(
        ".live:built", [job_of(spec, {}), job_of(spec, {}, profile=profile)]
    )
    assert timed["nsys"] is None
    assert profile.items() <= profiled["nsys"].items()
