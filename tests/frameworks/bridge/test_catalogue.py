"""What the driver knows of Bridge's recipes, and what it says of a workload that is wrong."""

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.bridge.catalogue import description_of, function_names, recipe_names
from nemo_tune.frameworks.bridge.worker.models import CONFIGS, HUB_NAMES
from nemo_tune.frameworks.nemo import catalogue as nemos
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.settings import Settings
from nemo_tune.spec.hugging_face import sizes_of

from .jobs import TINY_MOE_CONFIG, spec_on

BENCHMARK = "llama3_70b_pretrain_64gpu_h100_fp8cs_config"
SIZES = ("layers", "hidden", "ffn_hidden", "heads", "kv_heads", "experts", "tied_embeddings")


def framework(gpu="h100", **workload):
    return framework_of(spec_on(gpu, 64, workload))


def test_the_catalogue_is_what_bridge_says(bridge):
    said = bridge.value("live:catalogue")
    assert set(function_names()) < said.keys()
    for name, description in said.items():
        assert description_of(name, "") == description, name


@pytest.mark.parametrize("name", HUB_NAMES)
def test_a_model_has_the_sizes_that_nemo_and_our_reader_give_it(name):
    """NeMo has its own record of each, so this checks our table of configs too."""
    shape = description_of(name, "pretrain")["shape"]
    nemos_shape = nemos.description_of(name, "pretrain") or nemos.description_of(name, "lora")
    read = sizes_of(CONFIGS[HUB_NAMES[name]])
    for size in SIZES:
        assert (shape[size] or 0) == (read[size] or 0), size
    for size in SIZES[:-1]:
        unset = shape["heads"] if size == "kv_heads" else 0
        assert (shape[size] or 0) == (nemos_shape["shape"][size] or unset), size
    assert shape["vocab"] == read["vocab"] == pytest.approx(nemos_shape["shape"]["vocab"], rel=1e-3)


def test_nemos_short_names_are_bridges():
    assert {"llama3_8b", "llama3_8b_64k", "gpt3_175b", "gemma3_1b"} < set(recipe_names())


@pytest.mark.parametrize(
    ("workload", "probes"),
    [
        ({"recipe": "llama3_8b"}, False),
        ({"recipe": BENCHMARK}, False),
        ({"recipe": f"megatron.bridge.perf_recipes.llama.{BENCHMARK}"}, False),
        ({"recipe": "llama3_8b", "task": "lora", "arguments": {"peft_scheme": "dora"}}, True),
        ({"recipe": "kimi_k2"}, True),
        ({"recipe": BENCHMARK.replace("64", "65")}, True),
        ({"recipe": "my_package.recipes.Large"}, True),
        ({"model": {"config": TINY_MOE_CONFIG}}, True),
    ],
)
def test_only_what_the_catalogue_lacks_needs_a_job_to_describe_it(workload, probes):
    assert framework(**workload).needs_probe == probes
    framework(**workload).scenario()


def test_a_name_that_two_functions_bear_is_the_librarys_unless_it_has_its_module():
    name = "qwen3_30b_a3b_pretrain_16gpu_h100_bf16_config"
    sources = [
        description_of(module + name, "pretrain")["parts"]["source"]
        for module in ("", "megatron.bridge.perf_recipes.qwen.")
    ]
    assert sources == ["megatron.bridge.recipes", "megatron.bridge.perf_recipes.qwen"]


def test_a_config_alone_can_be_planned_before_any_job():
    space = build_space(spec_on("h100", 8, {"model": {"config": TINY_MOE_CONFIG}}))
    assert {candidate.ep for candidate in space.valid} == {1, 2, 4}
    assert "route tokens to experts at random" in " ".join(space.notes())


@pytest.mark.parametrize(
    ("workload", "said"),
    [
        ({"model": {"layers": 2, "hidden": 64, "heads": 4}}, "has nothing to run"),
        ({"recipe": "lama3_8b"}, "not a Bridge recipe. Did you mean llama3_8b?"),
        ({"recipe": "mixtral_8x7b"}, "give its config.json as workload.model"),
        ({"recipe": BENCHMARK.replace("pretrain", "pretrian")}, "Did you mean"),
        ({"recipe": BENCHMARK, "task": "lora"}, "Set task to pretrain"),
        ({"recipe": "gpt3_175b", "task": "sft"}, "no recipe for sft"),
        ({"recipe": "llama3_8b", "overrides": {"mixed_precision": "x"}}, "is set by knobs"),
        ({"recipe": "llama3_8b", "overrides": {"train.micro_batch_size": "x"}}, "whole number"),
    ],
)
def test_a_wrong_workload_is_refused_with_the_fix(workload, said):
    with pytest.raises(InputError, match=said):
        framework(**workload).scenario()


def test_an_override_of_a_knobs_path_is_its_default():
    overrides = {
        "model.tensor_model_parallel_size": 4,
        "comm_overlap.overlap_param_gather": False,
        "model.cuda_graph_impl": "transformer_engine",
        "train.manual_gc": False,
    }
    scenario = framework(recipe="llama3_8b", overrides=overrides).scenario()
    wanted = {"tp": 4, "overlap_param_gather": False, "cuda_graphs": True, "gc_interval": None}
    assert wanted.items() <= candidate_of(Settings(), scenario).resolved.items()


def variables(gpu, recipe, **settings):
    bridge = framework(gpu, recipe=recipe)
    candidate = candidate_of(Settings(settings), bridge.scenario())
    return bridge.variables(candidate)


def test_a_benchmark_keeps_its_own_variables_until_its_layout_changes():
    own = description_of(BENCHMARK, "pretrain")["parts"]["variables"]
    assert own and variables("h100", BENCHMARK, micro_batch_size=2) == own
    assert variables("h100", BENCHMARK, tp=2)["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"


@pytest.mark.parametrize(
    ("gpu", "ep", "linked"), [("h100", 16, 8), ("h100", 4, 4), ("gb200", 32, 32)]
)
def test_hybrid_ep_is_told_the_ranks_that_share_a_link(gpu, ep, linked):
    found = variables(gpu, "qwen3_30b_a3b", ep=ep)
    assert found["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"] == str(linked)
