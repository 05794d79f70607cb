"""Prints the tables of docs/evidence.md, and draws its plot."""

import argparse
import importlib.util
import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import optuna

from benchmarks.search import tables
from benchmarks.search.history import Histories
from benchmarks.search.plot import plot
from benchmarks.search.series import Series, read_series
from benchmarks.search.sweeps import LARGE, Run, Sweep, run_all, sweeps_in
from nemo_tune.errors import InputError

_RECOMMENDED = "recommended/h100.csv"
_GP_SEEDS = 2  # it takes longer to choose than all the others together


@dataclass
class Bench:
    """Each table is a method, and they share the runs that take long."""

    folder: Path
    sweeps: list[Sweep]
    seeds: int
    plot: Path
    scratch: Path

    @cached_property
    def large(self) -> list[Sweep]:
        return [sweep for sweep in self.sweeps if len(sweep.rows) >= LARGE] or self.sweeps

    @cached_property
    def guided(self) -> list[Run]:
        return run_all(self.sweeps, self.seeds, lambda *_: [])

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.sweeps, self.scratch / "histories")

    @cached_property
    def series(self) -> dict[str, Series]:
        file = self.folder.parent / "series" / "step_times.csv"
        return read_series(file) if file.exists() else {}

    def tuners(self) -> None:
        guided = [run for run in self.guided if run.sweep in self.large]
        tuners = {"guided": guided, **others(self.large, self.seeds)}
        tables.print_tuners(tuners)
        plot({name: runs for name, runs in tuners.items() if "stop" not in name}, self.plot)
        print(f"The plot is in {self.plot}\n")


TABLES: dict[str, Callable[[Bench], None]] = {
    "speed": lambda bench: (
        tables.print_speed()
    ),  # first, while the process's peak memory is its own
    "resume": lambda bench: tables.print_resume(bench.scratch),
    "sweeps": lambda bench: tables.print_sweeps(bench.sweeps, bench.guided),
    "history": lambda bench: tables.print_histories(bench.histories, bench.guided, bench.seeds),
    "prediction": lambda bench: tables.print_predictions(bench.histories),
    "sizes": lambda bench: tables.print_sizes(bench.guided, bench.scratch),
    "tuners": Bench.tuners,
    "strain": lambda bench: tables.print_strains(
        bench.large, bench.seeds, [*bench.series.values()]
    ),
    "memory": lambda bench: tables.print_memory(bench.sweeps, bench.folder.parent / _RECOMMENDED),
    "stop": lambda bench: tables.print_series(bench.series),
}


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("folder", type=Path, help="of folders, each with a replay study.yaml")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES, help="these tables")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plot", type=Path, default=Path("runs/bench/search.png"))
    arguments = parser.parse_args(words)
    folder = arguments.folder.resolve()
    try:
        sweeps = sweeps_in(folder)
    except InputError as error:
        parser.error(str(error))
    if arguments.seeds < 1:
        parser.error("--seeds must be 1 or more.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("nemo_tune").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(folder, sweeps, arguments.seeds, arguments.plot, Path(scratch))
        for name in arguments.only:
            TABLES[name](bench)


def others(sweeps: Sequence[Sweep], seeds: int) -> dict[str, list[Run]]:
    """These cannot tell when they are done, so they are told when they have hit."""

    def told(sampler: str, early_stop: bool, seeds: int) -> list[Run]:
        changes = [f"search.sampler={sampler}", f"search.early_stop={str(early_stop).lower()}"]
        return run_all(sweeps, seeds, lambda *_: changes, told=True)

    tuners = {"TPE": told("tpe", False, seeds), "TPE with our stop rule": told("tpe", True, seeds)}
    if importlib.util.find_spec("torch"):
        tuners["Optuna's GP"] = told("gp", False, min(seeds, _GP_SEEDS))
    grid = [sweep.run("search.sampler=grid", "search.early_stop=false") for sweep in sweeps]
    return tuners | {"random": told("random", False, seeds), "grid": grid}


if __name__ == "__main__":
    main()
