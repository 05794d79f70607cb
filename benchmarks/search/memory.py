"""What `plan` marks as unlikely to fit, against what did and did not."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.search.sweeps import Sweep
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import read

_KNOBS = ("tp", "pp", "cp", "ep", "etp", "vp", "micro_batch_size", "precision")


def marked(candidates: Iterable[Candidate]) -> list[bool]:
    return [not prior.fits for candidate in candidates if (prior := estimate(candidate))]


def rows_with(status: str, sweeps: Sequence[Sweep]) -> list[Candidate]:
    return [c for sweep in sweeps for c, row in sweep.rows.items() if row.status == status]


def recommended(path: Path) -> list[Candidate]:
    """NVIDIA's settings without FSDP, each as a study of its recipe would have it."""
    with path.open(newline="") as file:
        return [_candidate(row) for row in csv.DictReader(file) if row["fsdp"] == "false"]


def _candidate(row: dict[str, str]) -> Candidate:
    space = {knob: row[knob] for knob in _KNOBS if row[knob]} | {"switches": "benchmark"}
    if int(row["recompute_layers"]):
        space |= {"recompute": "full", "recompute_layers": row["recompute_layers"]}
    sizes = {key: int(row[key]) for key in ("seq_length", "global_batch_size")}
    study = {
        "name": "recommended",
        "workload": {"recipe": row["recipe"], "task": row["task"], **sizes},
        "cluster": {"executor": "slurm", "nodes": int(row["gpus"]) // 8, "gpu": row["gpu"]},
        "space": space,
    }
    return build_space(read(study)).valid[0]
