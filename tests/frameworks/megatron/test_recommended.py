"""No rule may reject settings that NVIDIA runs."""

import csv

from nemo_tune.frameworks import build_space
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
