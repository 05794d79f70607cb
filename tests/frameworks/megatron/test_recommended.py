"""No rule may reject settings that NVIDIA runs, and a study starts from them."""

import csv
import json

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron.recommended_settings import BENCHMARKED
from nemo_tune.spec import read

KNOBS = ("precision", "tp", "pp", "cp", "ep", "etp", "vp", "micro_batch_size", "fsdp")


def space_of(row):
    study = {
        "name": "recommended",
        "workload": {
            key: row[key] for key in ("recipe", "task", "seq_length", "global_batch_size")
        },
        "cluster": {
            "executor": "slurm",
            "gpu": row["gpu"],
            "nodes": int(row["gpus"]) // 8,
            "gpus_per_node": 8,
        },
        "space": {knob: row[knob] or None for knob in (*KNOBS, "recompute_layers")},
    }
    return build_space(read(study))


def rows_in(shared):
    with (shared / "recommended" / "h100.csv").open() as file:
        return list(csv.DictReader(file))


def test_every_row_is_accepted_as_it_stands(shared):
    rows = rows_in(shared)
    assert len(rows) == 41
    for row in rows:
        space = space_of(row)
        assert [example.message for example in space.examples] == [], row
        [candidate] = space.valid
        assert candidate.gpus == int(row["gpus"])
        for knob in ("tp", "pp", "cp", "ep", "vp", "micro_batch_size"):
            assert getattr(candidate, knob) == int(row[knob]), row


def recommended(recipe, gpus, gpu="h100", *changes, **workload):
    nodes = gpus // (4 if gpu.startswith("gb") else 8)
    cluster = {"executor": "slurm", "gpu": gpu, "nodes": nodes}
    study = {"workload": {"recipe": recipe, **workload}, "cluster": cluster}
    return build_space(read(study, changes)).recommended()


def layout(c):
    return c and (c.tp, c.pp, c.cp, c.vp, c.ep, c.micro_batch_size)


def test_a_study_on_nvidias_own_job_starts_with_its_row(shared):
    for row in rows_in(shared):
        if (row["recipe"], row["gpus"]) == ("gpt3_175b", "512"):
            continue  # we keep one row of a model, and this has twice the micro batch
        workload = {key: row[key] for key in ("task", "seq_length", "global_batch_size")}
        precision = f"space={{switches: nvidia, precision: {row['precision']}}}"
        start = recommended(row["recipe"], int(row["gpus"]), "h100", precision, **workload)
        [published] = space_of(row).valid
        assert layout(start) == layout(published), row
        assert start.resolved.fsdp == published.resolved.fsdp, row
        assert start.ep == 1 or start.etp == published.etp, row


def test_every_published_run_is_accepted_by_a_framework_that_can_run_it(shared):
    with (shared / "published" / "published.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) > 300
    for row in rows:
        knobs = {knob: row[knob] for knob in (*KNOBS, "fp8_recipe", "recompute") if row[knob]}
        workload = {key: row[key] for key in ("recipe", "task", "seq_length", "global_batch_size")}
        workload["model"] = json.loads(row["shape"] or "{}")
        if row["precision"] == "nvfp4":
            workload["framework"] = "bridge"
        per_node = min(int(row["gpus"]), 4 if row["gpu"].startswith("gb") else 8)
        cluster = {"executor": "slurm", "gpu": row["gpu"], "gpus_per_node": per_node}
        cluster["nodes"] = int(row["gpus"]) // per_node
        knobs = {"switches": ["recipe", "nvidia"], **knobs}
        if row["ep"] != "1":
            knobs.setdefault("etp", 1)
        space = build_space(read({"workload": workload, "cluster": cluster, "space": knobs}))
        assert [example.message for example in space.examples] == [], row


@pytest.mark.parametrize("framework", ["nemo", "bridge"])
@pytest.mark.parametrize("gpu", ["h100", "h200", "b200", "gb200", "b300", "gb300"])
@pytest.mark.parametrize(
    "recipe", ["llama3_8b", "llama31_70b", "llama31_405b", "qwen3_235b_a22b", "deepseek_v3"]
)
def test_the_main_models_have_a_start_on_each_gpu(recipe, gpu, framework):
    start = recommended(recipe, 1024, gpu, framework=framework, global_batch_size=8192)
    assert start.settings.switches == "nvidia"
    assert start.resolved.precision == "fp8"


def test_every_line_names_its_gpus_and_a_precision_at_most():
    words = {"h100", "b200", "b300", "gb200", "gb300", "bf16", "fp8"}
    for model in BENCHMARKED.values():
        for line in model.nemo + model.bridge:
            assert {"h100", "b200", "b300", "gb200", "gb300"} & set(line.split(":")[0].split())
            assert set(line.split(":")[0].split()) <= words


def test_the_layout_stays_and_data_parallelism_takes_the_rest():
    small, large = (recommended("llama31_70b", gpus) for gpus in (32, 128))
    assert layout(small) == layout(large) == (4, 8, 1, 5, 1, 1)
    assert (small.dp, large.dp) == (1, 4)
    assert recommended("llama31_70b", 8) is None


def test_it_is_scaled_to_the_batch_and_the_sequence():
    assert layout(recommended("llama3_70b", 128, global_batch_size=16)) == (4, 8, 1, 1, 1, 1)
    assert recommended("llama3_8b", 8, "gb200", global_batch_size=16).micro_batch_size == 2
    assert recommended("llama3_70b", 256, seq_length=65536).cp == 8
    assert recommended("mixtral_8x22b", 256, seq_length=4096).cp == 1


def test_it_keeps_to_the_studys_precision_and_constraints():
    bf16 = recommended("llama3_70b", 64, "h100", "space={tp: [1, 2]}")
    assert (layout(bf16), bf16.resolved.precision) == ((4, 4, 2, 5, 1, 1), "bf16")
    assert recommended("llama3_70b", 64, "h100", "constraints=tp < 4") is None
    assert recommended("llama3_70b", 64, "h100", "space={}", "search.baseline=false") is None


def test_another_model_or_gpu_has_none():
    assert recommended("llama3_70b", 64, model={"layers": 40}) is None
    assert recommended("mistral_7b", 8) is None
    assert recommended("llama3_8b", 8, "a100") is None


def test_a_replay_starts_with_the_row_of_nvidias_layout(tmp_path):
    rows = "tp,pp,cp,vp,status,step_time_s\n8,4,1,5,ok,3\n4,4,2,1,ok,3\n4,4,2,5,ok,2\n"
    (table := tmp_path / "table.csv").write_text(rows)
    replay = ("cluster.executor=replay", f"cluster.table={table}")
    assert layout(recommended("llama3_70b", 64, "h100", *replay)) == (4, 4, 2, 5, 1, 1)
