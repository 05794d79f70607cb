"""Earlier studies to learn from. Each holds only the jobs that its own search ran."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.search.sweeps import Sweep
from benchmarks.search.synthetic import write_table
from nemo_tune.frameworks import build_space
from nemo_tune.search.experience import corrected_estimates
from nemo_tune.spec import read

_GROWTH = 4
_FASTEST_ROWS = 10


@dataclass(frozen=True)
class Prediction:
    error: float  # as a share of the measured step time
    holds: bool


def learning(sources: Sequence[Path]) -> list[str]:
    """The changes that make a study learn from these."""
    return [f"search.learn_from={json.dumps([*map(str, sources)])}"]


class Histories:
    """Sweeps with the same GPU are taken to be of one cluster. Studies run when first needed."""

    def __init__(self, sweeps: Sequence[Sweep], folder: Path) -> None:
        self.sweeps, self._folder = sweeps, folder

    def all_others(self, sweep: Sweep) -> list[Path]:
        return [self._stored(other) for other in self._siblings(sweep)]

    def shuffled(self, sweep: Sweep) -> list[Path]:
        return [self._stored_shuffled(other) for other in self._siblings(sweep)]

    def predict(self, sweep: Sweep) -> list[Prediction]:
        """What `plan` says of the fastest rows, from the same model's study on fewer GPUs."""
        smaller = [
            self._stored(other)
            for other in self._siblings(sweep)
            if other.scenario.shape == sweep.scenario.shape and other.gpus * _GROWTH == sweep.gpus
        ]
        if not smaller:
            return []
        found = corrected_estimates(build_space(read(sweep.study, learning(smaller))), None)
        times = {c: row.step_time_s or 0 for c, row in sweep.rows.items() if row.status == "ok"}
        fastest = sorted((c for c in times if c in found), key=times.__getitem__)[:_FASTEST_ROWS]
        return [
            Prediction(abs(guess.step_time_s / time_s - 1), low_s <= time_s <= high_s)
            for guess, time_s in ((found[c], times[c]) for c in fastest)
            for low_s, high_s in [guess.interval_s]
        ]

    def _siblings(self, sweep: Sweep) -> list[Sweep]:
        return [s for s in self.sweeps if s != sweep and s.scenario.gpu == sweep.scenario.gpu]

    def _stored(self, sweep: Sweep) -> Path:
        folder = self._folder / sweep.name
        return folder if folder.exists() else sweep.store(folder)

    def _stored_shuffled(self, sweep: Sweep) -> Path:
        """The study of a table whose rows have swapped their step times."""
        if (folder := self._folder / f"{sweep.name}-shuffled").exists():
            return folder
        times = [row.step_time_s for row in sweep.rows.values() if row.status == "ok"]
        random.Random(sweep.name).shuffle(times)
        rows = [
            replace(row, step_time_s=times.pop(), step_times=()) if row.status == "ok" else row
            for row in sweep.rows.values()
        ]
        folder.mkdir(parents=True)
        write_table(rows, folder / "table.csv")
        return sweep.store(folder, f"cluster.table={folder / 'table.csv'}")
