import re
from pathlib import Path

import numpy
import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron.rules import RULES, practice
from nemo_tune.frameworks.nemo.paths import PATHS
from nemo_tune.space.knobs import KNOBS, knob_named
from nemo_tune.spec import read

PAGE = Path(__file__).parents[2] / "docs" / "knobs.md"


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


def rows_under(heading):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [row.split("|")[1:-1] for row in section.splitlines() if row.startswith("| `")]


def names_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_the_page_lists_every_knob_with_its_aliases():
    listed = {names_in(row[0])[0]: tuple(names_in(row[1])) for row in rows_under("Knobs")}
    assert listed == {name: tuple(dict.fromkeys(knob.aliases)) for name, knob in KNOBS.items()}


def test_the_page_lists_every_rule_and_marks_ours():
    listed = [(names_in(row[0])[0], row[2].strip() == "ours") for row in rows_under("Rules")]
    assert listed == [(rule.name, rule.ours) for rule in (*RULES, *practice.RULES)]
