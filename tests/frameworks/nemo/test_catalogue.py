"""worker/test_recipes.py compares the catalogue with the real recipes."""

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.spec import read


def scenario_of(spec):
    return framework_of(spec).scenario()


def spec_of(**workload):
    return read({"name": "test", "workload": workload})


@pytest.mark.parametrize(
    ("recipe", "published"),
    [
        ("llama3_8b", (32, 4096, 14336, 32, 8, 128256, 0)),
        ("llama3_70b", (80, 8192, 28672, 64, 8, 128256, 0)),
        ("llama31_405b", (126, 16384, 53248, 128, 8, 128256, 0)),
        ("llama2_70b", (80, 8192, 28672, 64, 8, 32000, 0)),
        ("mixtral_8x7b", (32, 4096, 14336, 32, 8, 32000, 8)),
    ],
)
def test_shapes_are_the_published_ones(recipe, published):
    s = scenario_of(spec_of(recipe=recipe)).shape
    assert (s.layers, s.hidden, s.ffn_hidden, s.heads, s.kv_heads, s.vocab, s.experts) == published


def test_the_study_changes_the_recipes_shape_and_defaults():
    overrides = {
        "model.config.num_query_groups": 4,
        "recipe.data.seq_length": 512,
        "trainer.strategy.tensor_model_parallel_size": 2,
        "trainer.plugins.fp8": "hybrid",
    }
    scenario = scenario_of(spec_of(recipe="llama3_8b", model={"layers": 2}, overrides=overrides))
    assert (scenario.shape.layers, scenario.shape.kv_heads, scenario.seq_length) == (2, 4, 512)
    assert (scenario.defaults.tp, scenario.defaults.precision) == (2, "fp8")


def test_a_command_has_only_the_shape_that_it_states():
    assert scenario_of(spec_of(command="train")).shape is None
    shape = scenario_of(
        spec_of(command="train", model={"layers": 2, "hidden": 8, "heads": 4})
    ).shape
    assert (shape.ffn_hidden, shape.kv_heads) == (32, 4)


def test_only_what_the_catalogue_cannot_know_needs_a_probe():
    assert not framework_of(spec_of(recipe="llama3_8b")).needs_probe
    assert framework_of(
        spec_of(recipe="llama3_8b", arguments={"performance_mode": True})
    ).needs_probe


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"recipe": "lama3_8b"}, "Did you mean llama3_8b"),
        ({"recipe": "gpt3_175b", "task": "lora"}, "Set task to pretrain"),
        (
            {"recipe": "llama3_8b", "model": {"heads": 4}},
            "4 heads are not a multiple of 8 KV heads",
        ),
        ({"recipe": "mixtral_8x7b", "model": {"experts": 1}}, "top_k 2 is more than"),
        ({"recipe": "llama3_8b", "overrides": {"tp": 2}}, "Give it under space"),
        ({"recipe": "llama3_8b", "overrides": {"trainer.devices": 2}}, "gpus_per_node"),
        ({"recipe": "llama3_8b", "overrides": {"model.config.num_layers": 0}}, "whole number"),
        ({"command": "train", "model": {"layers": 2}}, "lacks hidden and heads"),
    ],
)
def test_mistakes_say_their_fix(workload, message):
    with pytest.raises(InputError, match=message):
        scenario_of(spec_of(**workload))


@pytest.mark.parametrize(
    "sections",
    [
        {"workload": {"recipe": "llama3_8b", "overrides": {"optim.config.wieght_decay": 0}}},
        {"space": {"recipe.optim.config.weight_decy": [0, 0.1]}},
        {"search": {"start_with": [{"optim.config.weightdecay": 0}]}},
    ],
)
def test_a_mistyped_path_is_named_before_any_job(sections):
    spec = read({"name": "test", "workload": {"recipe": "llama3_8b"}} | sections)
    with pytest.raises(InputError, match=r"is not in the recipe.*Did you mean weight_decay"):
        build_space(spec)


def test_a_path_like_no_known_one_is_left_to_a_probe():
    known = {"data.split": "9,1,0", "trainer.callbacks[0].anything": 1, "log.ckpt.save_top_k": 1}
    assert not framework_of(spec_of(recipe="llama3_8b", overrides=known)).needs_probe
    spec = spec_of(recipe="llama3_8b", overrides={"model.config.of_a_later_release": 1})
    assert framework_of(spec).needs_probe
    assert "model.config.of_a_later_release" in " ".join(build_space(spec).notes())


def test_the_user_is_told_of_the_balanced_router():
    notes = [build_space(spec_of(recipe=name)).notes() for name in ("mixtral_8x7b", "llama3_8b")]
    assert ["at random" in " ".join(said) for said in notes] == [True, False]
