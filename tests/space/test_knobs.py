import re

import numpy
import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron.rules import RULES, practice
from nemo_tune.frameworks.nemo.paths import PATHS
from nemo_tune.space.knobs import KNOBS, knob_named
from nemo_tune.spec import read
from tests.space.knobs_page import PAGE, current_page


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("tensor_model_parallel_size", "tp"),
        ("Pipeline-Parallel-Size", "pp"),
        ("recipe.trainer.strategy.context_parallel_size", "cp"),
        ("mbs", "micro_batch_size"),
        ("recipe.optim.config.lr", "optim.config.lr"),
        ("env.NCCL_ALGO", "env.NCCL_ALGO"),
    ],
)
def test_names(given, name):
    assert knob_named(given, PATHS).name == name


@pytest.mark.parametrize(
    ("given", "fix"),
    [("tensor_paralel", "Did you mean tp?"), ("dp", "Remove it"), ("env.HF_TOKEN", "cluster.env")],
)
def test_a_wrong_name_is_answered_with_its_fix(given, fix):
    with pytest.raises(ValueError, match=re.escape(fix)):
        knob_named(given, PATHS)


@pytest.mark.parametrize(
    ("knob", "given", "value"),
    [
        ("tp", "2.0", 2),
        ("tp", numpy.int64(4), 4),
        ("vp", None, 1),
        ("etp", "null", None),
        ("sequence_parallel", "no", False),
        ("precision", "BF16", "bf16"),
        ("fp8_recipe", "hybrid", "delayed"),
        ("recompute", None, "none"),
        ("lora_targets", ["linear_qkv", "linear_proj"], "linear_qkv,linear_proj"),
    ],
)
def test_values(knob, given, value):
    parsed = KNOBS[knob].parse(given)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("knob", "given"),
    [
        ("tp", 0),
        ("tp", 1.5),
        ("tp", True),
        ("tp", None),
        ("tp", [1]),
        ("fsdp", 2),
        ("precision", "fp4"),
    ],
)
def test_wrong_values(knob, given):
    with pytest.raises(ValueError):
        KNOBS[knob].parse(given)


@pytest.mark.parametrize(
    ("knob", "recipe", "gpu", "values"),
    [
        ("tp", "llama3_8b", "h100", (1, 2, 3, 4, 6, 8)),
        ("pp", "llama3_8b", "h100", (1, 2, 3, 4, 6, 8, 12, 24)),
        ("cp", "llama3_8b", "h100", (1, 2, 4)),
        ("ep", "llama3_8b", "h100", (1,)),
        ("ep", "mixtral_8x7b", "h100", (1, 2, 4, 8)),
        ("nodes", "llama3_8b", "h100", (1, 2, 3)),
        ("precision", "llama3_8b", "h100", ("bf16", "fp8")),
        ("precision", "llama3_8b", "a100", ("bf16",)),
    ],
)
def test_automatic_values_on_three_nodes(knob, recipe, gpu, values):
    cluster = {"executor": "slurm", "gpu": gpu, "nodes": 3, "gpus_per_node": 8}
    study = {
        "name": "a",
        "workload": {"recipe": recipe},
        "cluster": cluster,
        "space": {knob: "auto"},
    }
    assert build_space(read(study)).choices[knob] == values


def test_the_pages_tables_are_those_of_the_rows():
    assert PAGE.read_text() == current_page(), "Run: python -m tests.space.knobs_page"


def test_the_page_lists_every_rule_and_marks_ours():
    section = PAGE.read_text().partition("\n## Rules\n")[2]
    listed = re.findall(r"^\| `(\w+)`(†?)", section, re.M)
    assert listed == [(rule.name, "†" * rule.ours) for rule in (*RULES, *practice.RULES)]
