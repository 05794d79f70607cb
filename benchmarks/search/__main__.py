"""Prints the tables of docs/evidence.md, and draws its plot."""

import argparse
import logging
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from unittest import mock

import optuna

from benchmarks.search import recipe, tables
from benchmarks.search.history import Histories, learning
from benchmarks.search.parts import PARTS, taken_out
from benchmarks.search.plot import plot
from benchmarks.search.series import Series, read_series
from benchmarks.search.sweeps import LARGE, UNTUNED_SEED, Run, Sweep, run_all, sweeps_in
from nemo_tune.errors import InputError
from nemo_tune.search.experience import sources
from nemo_tune.search.experience.studies import stored_studies

_RECOMMENDED = "recommended/h100.csv"
_FEWER_SEEDS = 5  # for the dearer tables
_HEADLINE = "Noise and two starts"


@dataclass
class Bench:
    """Each table is a method, and they share the runs that take long."""

    folder: Path
    sweeps: list[Sweep]
    seeds: range
    plot: Path
    scratch: Path

    @cached_property
    def large(self) -> list[Sweep]:
        return [sweep for sweep in self.sweeps if len(sweep.rows) >= LARGE] or self.sweeps

    @cached_property
    def plain(self) -> list[Run]:
        """With steady steps and no starting points, the seed hardly matters."""
        return run_all(self.sweeps, [0], lambda *_: [])

    @cached_property
    def noisy(self) -> list[Run]:
        return run_all(self.large, self.seeds, self.as_users_do)

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.sweeps, self.scratch / "histories")

    @cached_property
    def series(self) -> dict[str, Series]:
        file = self.folder.parent / "series" / "step_times.csv"
        return read_series(file) if file.exists() else {}

    def as_users_do(self, sweep: Sweep, seed: int) -> list[str]:
        series = [*self.series.values()]
        noise = sweep.with_noise(series, seed, self.scratch) if series else []
        return [*noise, *sweep.with_starts(seed)]

    def prices(self) -> None:
        def informed(sweep: Sweep, _: int) -> list[str]:
            return learning(self.histories.all_others(sweep))

        def informed_with_starts(sweep: Sweep, seed: int) -> list[str]:
            return informed(sweep, seed) + sweep.with_starts(seed)

        def misled(sweep: Sweep, _: int) -> list[str]:
            return learning(self.histories.shuffled(sweep))

        large, seeds = self.large, self.seeds
        # The same studies are read hundreds of times, and never change.
        with mock.patch.object(sources, "stored_studies", cache(stored_studies)):
            cases = {
                _HEADLINE: self.noisy,
                "Steady steps and two starts": run_all(large, seeds, Sweep.with_starts),
                "The same, with history": run_all(
                    large, seeds[:_FEWER_SEEDS], informed_with_starts
                ),
                "Steady steps and no starts": [run for run in self.plain if run.sweep in large],
                "No starts, with history": run_all(large, [0], informed),
                "No starts, with a history of shuffled times": run_all(large, [0], misled),
                "No starts, smaller sweeps": [r for r in self.plain if r.sweep not in large],
            }
        tables.print_prices(cases)

    def tags(self) -> None:
        runs = [run for run in self.noisy if run.seed in self.seeds[:_FEWER_SEEDS]]
        starts = [(run, run.sweep.with_starts(run.seed)) for run in runs]
        cases = {
            _HEADLINE: [(run.gpu_hours, run.sweep.planned(*each)) for run, each in starts],
            "The same, from halfway": [run.second_half(*each) for run, each in starts],
            "Steady steps and no starts, any size": [
                (run.gpu_hours, run.sweep.planned()) for run in self.plain
            ],
        }
        tables.print_tags({name: [(r, p) for r, p in pairs if p] for name, pairs in cases.items()})

    def parts(self) -> None:
        seeds, cases = self.seeds[:_FEWER_SEEDS], {}
        for name, changes in PARTS.items():
            with taken_out(changes):
                cases[name] = run_all(self.large, seeds, self.as_users_do)
        tables.print_parts(cases)

    def tuners(self) -> None:
        tuners = {"guided": [run for run in self.plain if run.sweep in self.large]}
        tuners |= others(self.large)
        tables.print_tuners(tuners)
        plot(tuners, self.plot)
        print(f"The plot is in {self.plot}\n")


TABLES: dict[str, Callable[[Bench], None]] = {
    "speed": lambda _: tables.print_speed(),  # first, while the process's peak memory is its own
    "resume": lambda bench: tables.print_resume(bench.scratch),
    "price": Bench.prices,
    "sweeps": lambda bench: tables.print_sweeps(bench.noisy),
    "tag": Bench.tags,
    "recipe": lambda bench: tables.print_recipes(recipe.endings(len(bench.seeds[:2]))),
    "prediction": lambda bench: tables.print_predictions(bench.histories),
    "memory": lambda bench: tables.print_memory(bench.sweeps, bench.folder.parent / _RECOMMENDED),
    "stop": lambda bench: tables.print_series(bench.series),
}
# These take minutes each, and are printed only when asked for.
SLOW_TABLES: dict[str, Callable[[Bench], None]] = {
    "parts": Bench.parts,
    "tuners": Bench.tuners,
    "strain": lambda bench: tables.print_strains(bench.large, [0]),
    "sizes": lambda bench: tables.print_sizes(bench.plain, bench.scratch),
}


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("folder", type=Path, help="of folders, each with a replay study.yaml")
    parser.add_argument(
        "--only", nargs="+", choices=TABLES | SLOW_TABLES, default=TABLES, help="these tables"
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=UNTUNED_SEED)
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
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(folder, sweeps, seeds, arguments.plot, Path(scratch))
        for name in arguments.only:
            (TABLES | SLOW_TABLES)[name](bench)


def others(sweeps: Sequence[Sweep]) -> dict[str, list[Run]]:
    """These cannot tell when they are done, so they are told when they have hit."""

    def told(sampler: str) -> list[Run]:
        changes = [f"search.sampler={sampler}", "search.early_stop=false"]
        return run_all(sweeps, [0], lambda *_: changes, told=True)

    return {"TPE": told("tpe"), "random": told("random")}


if __name__ == "__main__":
    main()
