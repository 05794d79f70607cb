"""Made-up clusters: for the knobs that no public sweep covers, and for the example study.

A cluster here is the estimates gone wrong at random: each part by its own factor, each value of
each knob by another, and each row by a little more. It shares their form, so it tests the search
and says nothing of real GPUs.

    python -m benchmarks.search.synthetic studies/synthetic-512-gpus/table.csv
"""

import csv
import json
import math
import random
import sys
from collections.abc import Sequence
from operator import mul
from pathlib import Path
from typing import Any

from nemo_tune.estimate import MemoryParts, TimeParts, estimate
from nemo_tune.frameworks import build_space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import spell
from nemo_tune.space.table import Row
from nemo_tune.spec import read

_LLAMA_8B = {"layers": 32, "hidden": 4096, "ffn_hidden": 14336, "heads": 32}
_LLAMA_8B |= {"kv_heads": 8, "vocab": 128256}
_LLAMA_70B = _LLAMA_8B | {"layers": 80, "hidden": 8192, "ffn_hidden": 28672, "heads": 64}
_MIXTRAL = _LLAMA_8B | {"vocab": 32000, "experts": 8, "top_k": 2}
_SIZES = [1, 2, 4, 8]


def _study(gpu: str, nodes: int, workload: dict[str, Any], **space: Any) -> dict[str, Any]:
    return {
        "name": "synthetic",
        "workload": {"command": ["train"], **workload},
        "cluster": {"executor": "slurm", "nodes": nodes, "gpu": gpu},
        "space": {"tp": _SIZES, "pp": _SIZES, "micro_batch_size": [1, 2, 4], **space},
    }


STUDIES = {
    "dense-70b-512xh100": _study(
        "h100", 64, {"model": _LLAMA_70B, "seq_length": 8192, "global_batch_size": 512},
        tp=[2, 4, 8], pp=[2, 4, 8], cp=[1, 2], vp=[1, 2, 5], micro_batch_size=[1, 2],
        sequence_parallel=True, recompute=["none", "full"], precision=["bf16", "fp8"],
    ),
    "experts-8x7b-64xb200": _study(
        "b200", 8, {"model": _MIXTRAL, "seq_length": 4096, "global_batch_size": 256},
        tp=[1, 2], vp=[1, 4], ep=_SIZES, etp=[1, 2], sequence_parallel=[False, True],
        precision=["bf16", "fp8"],
    ),
    "long-8b-32xa100": _study(
        "a100", 4, {"model": _LLAMA_8B, "seq_length": 32768, "global_batch_size": 32},
        cp=_SIZES, sequence_parallel=[False, True], recompute=["none", "selective", "full"],
        **{"env.NCCL_ALGO": ["Ring", "Tree"]},
    ),
    "lora-70b-8xh200": _study(
        "h200", 1,
        {"model": _LLAMA_70B, "task": "lora", "seq_length": 4096, "global_batch_size": 32},
        vp=[1, 2, 5], sequence_parallel=[False, True], precision=["bf16", "fp8"],
    ),
}  # fmt: skip


def synthetic_rows(candidates: Sequence[Candidate], seed: int) -> dict[Candidate, Row]:
    def factor(name: object, spread: float, mean: float = 0.0) -> float:
        return math.exp(random.Random(f"{seed} {name}").gauss(mean, spread))

    time_factors = [
        factor(part, 0.7, 0.3) if part.endswith("traffic") else factor(part, 0.25, 0.1)
        for part in TimeParts._fields
    ]
    drawn = MemoryParts(*(factor(f"{part} memory", 0.2) for part in MemoryParts._fields))
    memory_factors = drawn._replace(unfused=0)  # its kernels are fused, as NeMo's are
    rows = {}
    for candidate in candidates:
        prior, settings = estimate(candidate), candidate.settings
        assert prior
        time_s = sum(map(mul, prior.time, time_factors)) * factor(settings, 0.015)
        time_s *= math.prod(factor(knob_and_value, 0.02) for knob_and_value in settings.items())
        peak_gb = sum(map(mul, prior.memory, memory_factors)) * factor(f"{settings} memory", 0.03)
        if peak_gb > prior.capacity_gb:
            rows[candidate] = Row(settings, "oom", None, None, ())
        else:
            rows[candidate] = Row(settings, "ok", round(time_s, 3), round(peak_gb, 1), ())
    return rows


def write_table(rows: Sequence[Row], path: Path) -> None:
    has_series = any(row.step_times for row in rows)
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        results = ["status", "step_time_s", "peak_memory_gb", *["step_times"] * has_series]
        table.writerow([*rows[0].settings, *results])
        for row in rows:
            series = [" ".join(str(time or "-") for time in row.step_times)] * has_series
            figures = [row.status, row.step_time_s, row.peak_memory_gb, *series]
            table.writerow([*map(spell, row.settings.values()), *figures])


def write_study(name: str, seed: int, folder: Path) -> Path:
    """A replay study of one made-up cluster. Returns its study file."""
    study = STUDIES[name]
    folder.mkdir(parents=True, exist_ok=True)
    rows = synthetic_rows(build_space(read(study)).valid, seed)
    write_table(list(rows.values()), folder / "table.csv")
    replay = {
        "name": name,
        "workload": {key: value for key, value in study["workload"].items() if key != "command"},
        "cluster": study["cluster"] | {"executor": "replay", "table": "table.csv"},
    }
    (folder / "study.yaml").write_text(json.dumps(replay))
    return folder / "study.yaml"


if __name__ == "__main__":
    example = build_space(read(STUDIES["dense-70b-512xh100"])).valid
    write_table(list(synthetic_rows(example, seed=0).values()), Path(sys.argv[1]))
