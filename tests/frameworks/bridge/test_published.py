"""No rule may reject settings that were run on GPUs, nor one of Bridge's own recipes."""

import csv
import json

import pytest

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.bridge.catalogue import recipe_names
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.settings import Settings

from .jobs import UNDIVIDED_BATCH, benchmark_specs, spec_on

KNOBS = ("precision", "fp8_recipe", "tp", "pp", "cp", "ep", "etp", "vp", "micro_batch_size")
# Bridge 0.6 has neither a recipe nor an architecture for these.
ABSENT = {"nemotron3_8b", "nemotron3_22b", "nemotron4_15b"}


def space_of(row):
    workload = {key: row[key] for key in ("recipe", "task", "seq_length", "global_batch_size")}
    workload["model"] = json.loads(row["shape"] or "{}")
    space = {knob: row[knob] for knob in (*KNOBS, "fsdp", "recompute") if row[knob]}
    return build_space(spec_on(row["gpu"], int(row["gpus"]), workload, space=space))


@pytest.mark.slow
def test_every_published_run_of_a_model_that_bridge_has_is_accepted(shared):
    with (shared / "published" / "published.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["recipe"] for row in rows} - set(recipe_names()) == ABSENT
    rows = [row for row in rows if row["recipe"] not in ABSENT]
    assert len(rows) > 290 and any(row["precision"] == "nvfp4" for row in rows)
    spaces = [(row, space_of(row)) for row in rows]
    assert [(row, [e.message for e in s.examples]) for row, s in spaces if not s.valid] == []
    for row, space in spaces:
        [candidate] = space.valid
        for knob in ("tp", "pp", "cp", "ep", "vp", "micro_batch_size", "precision"):
            assert str(candidate.resolved[knob]) == (row[knob] or str(candidate.resolved[knob]))


@pytest.mark.slow
def test_every_benchmark_recipe_is_accepted_as_it_stands():
    specs, rejected = list(benchmark_specs()), set()
    for spec in specs:
        framework = framework_of(spec)
        candidate = candidate_of(Settings(), framework.scenario())
        # Some are named after fewer GPUs than their experts are spread over.
        has_gpus = candidate.etp * candidate.ep * candidate.pp <= candidate.gpus
        if has_gpus and any(rule.check(candidate) for rule in framework.rules):
            rejected.add(spec.workload.recipe)
        for knob in ("precision", "vp", "fsdp", "recompute", "offload_layers", "pipeline_layout"):
            assert candidate.value(knob) == candidate.scenario.defaults[knob], spec.workload.recipe
    assert len(specs) > 200
    assert rejected == UNDIVIDED_BATCH
