"""Small made-up sweeps, run through the driver."""

import json
import tempfile
from dataclasses import replace

import optuna

from benchmarks.search.sweeps import Sweep
from benchmarks.search.synthetic import synthetic_rows, write_table
from nemo_tune.frameworks import build_space
from nemo_tune.run import run_study
from nemo_tune.spec import read

MODEL = {"layers": 32, "hidden": 4096, "ffn_hidden": 14336, "heads": 32, "kv_heads": 8}
WORKLOAD = {"model": MODEL, "seq_length": 8192, "global_batch_size": 128}
CLUSTER = {"nodes": 2, "gpu": "h100"}
SPACE = {"tp": [1, 2, 4, 8], "pp": [1, 2, 4], "micro_batch_size": [1, 2, 4]}
SPACE |= {"recompute": ["none", "full"]}


def made_up(folder, space=SPACE, change=lambda row: row, seed=0):
    """A sweep of a made-up cluster. `change` rewrites each row that ran."""
    study = {"name": "test", "workload": WORKLOAD | {"command": ["train"]}, "space": space}
    candidates = build_space(read(study | {"cluster": CLUSTER | {"executor": "slurm"}})).valid
    rows = synthetic_rows(candidates, seed).values()
    folder.mkdir(parents=True, exist_ok=True)
    write_table([change(row) if row.status == "ok" else row for row in rows], folder / "table.csv")
    cluster = CLUSTER | {"executor": "replay", "table": "table.csv"}
    replay = {"name": "test", "workload": WORKLOAD, "cluster": cluster}
    (folder / "study.yaml").write_text(json.dumps(replay))
    return Sweep(folder / "study.yaml")


def slowed(row, factor):
    return replace(row, step_time_s=row.step_time_s * factor)


def run(sweep, *changes, **options):
    spec = read(sweep.study, [f"output={tempfile.mkdtemp(dir=sweep.study.parent)}", *changes])
    return run_study(spec, storage=optuna.storages.InMemoryStorage(), **options)


def jobs(study):
    return [record for record in study.records if record.job_id]


def hits(sweep, study):
    return sweep.over_best[study.winner.resolved] <= 1.02
