"""The published runs, each as a study of its recipe would have it."""

import csv
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.space import Row, default_study
from nemo_tune.estimate import Estimate, estimate
from nemo_tune.frameworks import build_space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read

_SIZES = ("micro_batch_size", "tp", "pp", "cp", "vp", "ep")
_LAYOUT = ("recipe", "shape", "task", "gpu", "seq_length", *_SIZES)


@dataclass(frozen=True)
class Run:
    row: Row

    @property
    def layout(self) -> str:
        """Many rows are one layout at several scales, precisions or releases."""
        return " ".join(self.row[column].replace("llama31", "llama3") for column in _LAYOUT)

    @property
    def held_out(self) -> bool:
        """A quarter of the layouts, by chance. No constant is fitted on them."""
        return zlib.crc32(self.layout.encode()) % 4 == 0

    @property
    def is_nvidias(self) -> bool:
        return self.row["source"].startswith("NVIDIA")

    @property
    def step_time_s(self) -> float:
        return float(self.row["step_time_s"])

    def estimate(self, switches: str) -> Estimate:
        guess = estimate(self.candidate(switches))
        assert guess  # every row has a recipe, a GPU and a batch
        return guess

    def candidate(self, switches: str) -> Candidate:
        """What the row leaves unsaid has NVIDIA's switches, or the recipe's."""
        row = self.row
        settings: dict[str, Any] = {knob: int(row[knob]) for knob in _SIZES}
        settings |= {"precision": row["precision"], "fsdp": row["fsdp"] == "true"}
        settings["recompute"] = row["recompute"] or "none"
        if row["fp8_recipe"]:
            settings["fp8_recipe"] = row["fp8_recipe"]
        if row["etp"] or settings["ep"] > 1:
            settings["etp"] = int(row["etp"] or 1)
        if row["note"] == "all-to-all CP":
            settings["cp_comm_type"] = "a2a"
        space = build_space(read(default_study(row) | {"space": {"tp": 1}}))
        return space.candidate(Settings(settings, switches=switches))


def runs_in(folder: Path) -> list[Run]:
    with (folder / "published.csv").open(newline="", encoding="utf-8") as file:
        return [Run(row) for row in csv.DictReader(file)]


def time_errors(runs: Iterable[Run], switches: str = "benchmark") -> list[float]:
    """Each as a share of the measured time, above 0 where the estimate is too slow."""
    return [run.estimate(switches).step_time_s / run.step_time_s - 1 for run in runs]


def memory_errors(runs: Iterable[Run]) -> list[float]:
    """Against what PyTorch allocated in a plain job, which leaves out the runtime's own memory."""
    parts = ((run.estimate("recipe").memory, float(run.row["peak_memory_gb"])) for run in runs)
    return [(sum(memory) - memory.runtime) / peak_gb - 1 for memory, peak_gb in parts]
