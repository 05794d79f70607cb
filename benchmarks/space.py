"""Does the default study hold NVIDIA's published layouts, rank them high, and plan quickly?

python -m benchmarks.space PUBLISHED.csv [--list]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import read
from nemo_tune.tasks.plan import ranked_candidates

TOP = 10
LARGE_STUDIES = (("llama31_405b", 4096), ("deepseek_v3", 1024))
_NVIDIA = ("NVIDIA", "yanring")  # how the sources that NVIDIA measured start

Row = Mapping[str, str]


class Layout(NamedTuple):
    tp: int
    pp: int
    cp: int
    vp: int
    ep: int
    micro_batch_size: int
    fsdp: bool

    @classmethod
    def of(cls, c: Candidate) -> "Layout":
        return cls(c.tp, c.pp, c.cp, c.vp, c.ep, c.micro_batch_size, bool(c.resolved.get("fsdp")))

    @classmethod
    def published(cls, row: Row) -> "Layout":
        tp, pp, cp, vp, ep, micro_batch_size = (int(row[knob] or 1) for knob in cls._fields[:-1])
        return cls(tp, pp, cp, vp, ep, micro_batch_size, row["fsdp"] == "true")


def published_rows(file: Path) -> list[Row]:
    """NVIDIA's BF16 and FP8 pretraining rows: one for each layout, at its smallest scale."""
    with file.open() as opened:
        rows = sorted(csv.DictReader(opened), key=lambda row: (int(row["gpus"]), row["recipe"]))
    first: dict[object, Row] = {}
    for row in rows:
        is_pretraining = row["task"] == "pretrain" and row["precision"] in ("bf16", "fp8")
        if is_pretraining and row["source"].startswith(_NVIDIA):
            job = (row[key] for key in ("recipe", "shape", "gpu", "precision", "seq_length"))
            first.setdefault((*job, Layout.published(row)), row)
    return list(first.values())


def default_study(row: Row) -> dict[str, Any]:
    per_node = min(int(row["gpus"]), 4 if row["gpu"].startswith("gb") else 8)
    workload = {key: row[key] for key in ("recipe", "task", "seq_length", "global_batch_size")}
    nodes = int(row["gpus"]) // per_node
    return {
        "workload": workload | {"model": json.loads(row["shape"] or "{}")},
        "cluster": {"executor": "slurm", "gpu": row["gpu"], "nodes": nodes}
        | {"gpus_per_node": per_node},
    }


def rank_of(row: Row) -> int | None:
    """The layout's place, from 1, among those of its precision in `plan`. None if it is absent."""
    study = default_study(row)
    framework = framework_of(read(study))
    # The other precision's candidates would double the time, and change no place.
    study["space"] = framework.default_space(framework.scenario()) | {"precision": row["precision"]}
    ranked = ranked_candidates(build_space(read(study)))
    layouts = list(dict.fromkeys(Layout.of(planned.candidate) for planned in ranked))
    wanted = Layout.published(row)
    return layouts.index(wanted) + 1 if wanted in layouts else None


def plan_costs() -> Iterator[str]:
    """The whole command, from the interpreter's start."""
    for recipe, gpus in LARGE_STUDIES:
        cluster = {"executor": "slurm", "gpu": "h100", "nodes": gpus // 8}
        with tempfile.TemporaryDirectory() as folder:
            study = Path(folder, "study.yaml")
            study.write_text(json.dumps({"workload": {"recipe": recipe}, "cluster": cluster}))
            for flags in ([], ["--json"]):
                command = [sys.executable, "-m", "nemo_tune", "plan", str(study), *flags]
                with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                    _, status, used = os.wait4(process.pid, 0)
                if status:
                    sys.exit(f"{' '.join(command)} failed.")
                yield (
                    f"{' '.join(['plan', *flags])}, {recipe} on {gpus:,} H100s: "
                    f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MB"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("published", type=Path)
    parser.add_argument("--list", action="store_true", help="print each layout's rank")
    arguments = parser.parse_args()
    print(*plan_costs(), sep="\n")  # first: a child's peak memory counts its parent's
    ranks = []
    for row in published_rows(arguments.published):
        ranks.append(rank := rank_of(row))
        if arguments.list:
            job = (row[key] for key in ("recipe", "gpus", "gpu", "precision", "seq_length"))
            print(rank, *job, row["global_batch_size"], *Layout.published(row), flush=True)
    held = [rank for rank in ranks if rank]
    high = sum(rank <= TOP for rank in held)
    print(f"Published layouts that the default study holds: {len(held)} of {len(ranks)}")
    print(f"Of those, in the first {TOP} of their precision: {high} ({high / len(held):.0%})")


if __name__ == "__main__":
    main()
