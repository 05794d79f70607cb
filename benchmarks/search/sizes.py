"""`search.best_for_each`: one model's sweeps at several sizes, as one study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from tempfile import mkdtemp

import optuna

from benchmarks.search.sweeps import Sweep
from benchmarks.search.synthetic import write_table
from nemo_tune.run import run_study
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read


@dataclass(frozen=True)
class Together:
    over_best: list[float]  # for each size, its winner's step time ÷ its table's best
    gpu_hours: float


def families(sweeps: Sequence[Sweep]) -> list[list[Sweep]]:
    """The sweeps that differ only in their nodes, the smallest first."""
    found: dict[object, list[Sweep]] = {}
    for sweep in sorted(sweeps, key=lambda sweep: sweep.gpus):
        found.setdefault(replace(sweep.scenario, nodes=1), []).append(sweep)
    return [family for family in found.values() if len({sweep.gpus for sweep in family}) > 1]


def run_together(family: Sequence[Sweep], seed: int, scratch: Path) -> Together:
    folder = Path(mkdtemp(dir=scratch))
    rows = [
        replace(row, settings=Settings(row.settings, nodes=candidate.nodes))
        for sweep in family
        for candidate, row in sweep.rows.items()
    ]
    write_table(rows, folder / "table.csv")
    changes = [f"cluster.table={folder / 'table.csv'}", f"output={folder}", f"search.seed={seed}"]
    changes += ["objective.metric=step_time", "search.best_for_each=nodes"]
    study = run_study(read(family[-1].study, changes), storage=optuna.storages.InMemoryStorage())
    winners = [winner.resolved for winner in study.winners.values()]
    over_best = [min(sweep.over_best.get(won, inf) for won in winners) for sweep in family]
    return Together(over_best, study.gpu_hours)
