"""Prints the tables of docs/search.md, and draws its plot."""

import argparse
import importlib.util
import logging
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean

import optuna

from benchmarks.search import memory
from benchmarks.search.plot import plot
from benchmarks.search.series import Series, is_held_out, read_series, stopped_share
from benchmarks.search.speed import speed
from benchmarks.search.sweeps import HIT, LARGE, Run, Sweep, run_all, sweeps_in
from benchmarks.search.synthetic import STUDIES, write_study
from nemo_tune.errors import InputError

SIZES = (10_000, 100_000)
_GP_SEEDS = 2  # it takes longer to choose than all the others together


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("../shared/sweeps"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plot", type=Path, default=Path("runs/bench/search.png"))
    arguments = parser.parse_args(words)
    folder, seeds = arguments.folder.resolve(), arguments.seeds
    try:
        sweeps = sweeps_in(folder)
    except InputError as error:
        parser.error(str(error))
    if seeds < 1:
        parser.error("--seeds must be 1 or more.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("nemo_tune").setLevel(logging.ERROR)
    series_file = folder.parent / "series" / "step_times.csv"
    series = read_series(series_file) if series_file.exists() else {}

    print_speed()  # first, while the process's peak memory is its own
    guided = run_all(sweeps, seeds, lambda *_: [])
    print_sweeps(sweeps, guided)
    large = [sweep for sweep in sweeps if len(sweep.rows) >= LARGE] or sweeps
    tuners = {"guided": [run for run in guided if run.sweep in large], **others(large, seeds)}
    print_tuners(tuners)
    plot({name: runs for name, runs in tuners.items() if "stop" not in name}, arguments.plot)
    print_strains(large, seeds, list(series.values()))
    print_memory(sweeps, folder.parent / "recommended" / "h100.csv")
    if series:
        print_series(series)
    print(f"The plot is in {arguments.plot}")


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


def print_sweeps(sweeps: Sequence[Sweep], runs: Sequence[Run]) -> None:
    groups = {
        f"{s.name} ({len(s.rows)} rows{', held out' * s.held_out})": [
            r for r in runs if r.sweep == s
        ]
        for s in sweeps
    }
    large = [run for run in runs if len(run.sweep.rows) >= LARGE]
    for size, some in ((f"{LARGE}+ rows", large), ("any size", runs)):
        groups[f"**{size}, used for tuning**"] = [run for run in some if not run.sweep.held_out]
        groups[f"**{size}, held out**"] = [run for run in some if run.sweep.held_out]
        groups[f"**{size}, all**"] = list(some)
    _print_runs("The guided search, by sweep", groups)


def print_tuners(tuners: Mapping[str, Sequence[Run]]) -> None:
    def dearer(runs: Sequence[Run], held_out: Sequence[bool]) -> str:
        theirs, ours = (
            [run for run in some if run.sweep.held_out in held_out]
            for some in (runs, tuners["guided"])
        )
        return f"{_saving(ours) / _saving(theirs):.1f}×" if ours else "-"

    _print_table(
        "The tuners",
        ["Tuner", "Jobs", "Cheaper than the grid", "Dearer than guided", "For tuning", "Held out"],
        (
            [
                name,
                f"{fmean(run.jobs for run in runs):.1f}",
                f"{_saving(runs):.1f}×",
                dearer(runs, [False, True]),
                dearer(runs, [False]),
                dearer(runs, [True]),
            ]
            for name, runs in tuners.items()
        ),
    )


def print_strains(sweeps: Sequence[Sweep], seeds: int, series: Sequence[Series]) -> None:
    wrong = {
        "A third of the GPU's memory": {"memory_gb": 1 / 3},
        "Three times its memory": {"memory_gb": 3},
        "Ten times its link speed": {"link_gb_per_s": 10},
        "Ten times its link and network speed": {"link_gb_per_s": 10, "network_gb_per_s": 10},
    }
    groups = {
        name: run_all(sweeps, seeds, lambda sweep, _, by=factors: sweep.with_gpu(**by))  # type: ignore[misc]
        for name, factors in wrong.items()
    }
    groups["No estimates"] = run_all(sweeps, seeds, lambda *_: ["cluster.gpu=null"])
    groups["Four jobs at a time"] = run_all(sweeps, seeds, lambda *_: ["search.parallel=4"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if series:
            groups["A measured series of step times on each row"] = run_all(
                sweeps, seeds, lambda sweep, seed: sweep.with_noise(series, seed, folder)
            )
        made_up = [
            Sweep(write_study(study, seed, folder / f"{study}-{seed}"))
            for study in STUDIES
            for seed in range(seeds)
        ]
        groups["Synthetic clusters: CP, VP, experts, FP8, LoRA"] = [s.run() for s in made_up]
        _print_runs("The guided search under strain", groups)


def print_memory(sweeps: Sequence[Sweep], recommended: Path) -> None:
    rows = {}
    for status, title in (("oom", "Ran out of memory"), ("ok", "Ran")):
        rows[title] = memory.rows_with(status, sweeps)
        rows[f"{title}, for tuning"] = memory.rows_with(
            status, [s for s in sweeps if not s.held_out]
        )
        rows[f"{title}, held out"] = memory.rows_with(status, [s for s in sweeps if s.held_out])
    if recommended.exists():
        rows["Recommended by NVIDIA, without FSDP"] = memory.recommended(recommended)
    marks = {title: memory.marked(candidates) for title, candidates in rows.items()}
    _print_table(
        "Marked as unlikely to fit, before any job",
        ["Rows", "Marked"],
        ([title, f"{sum(m)} of {len(m)} ({fmean(m):.1%})"] for title, m in marks.items() if m),
    )


def print_series(series: Mapping[str, Series]) -> None:
    groups = {
        "Used for tuning": {name: s for name, s in series.items() if not is_held_out(name)},
        "Held out": {name: s for name, s in series.items() if is_held_out(name)},
        "All": series,
    }
    _print_table(
        "The stop rule",
        ["Series", "2% faster, yet stopped", "20% slower, and stopped by step 15"],
        (
            [
                f"{title} ({len(some)})",
                f"{stopped_share(some, 0.98, 99):.1%}",
                f"{stopped_share(some, 1.2, 15):.1%}",
            ]
            for title, some in groups.items()
            if some
        ),
    )


def print_speed() -> None:
    speeds = {size: speed(size) for size in SIZES}
    _print_table(
        "Choosing the next trial, with 100 results",
        ["Candidates", "First choice, CPU s", "Each later one, CPU s", "The process's peak, MB"],
        (
            [f"{n:,}", f"{s.first_s:.2f}", f"{s.next_s:.2f}", f"{s.peak_mb:.0f}"]
            for n, s in speeds.items()
        ),
    )


def _saving(runs: Sequence[Run]) -> float:
    return geometric_mean(run.sweep.grid_gpu_hours / run.gpu_hours for run in runs)


def _print_runs(title: str, groups: Mapping[str, Sequence[Run]]) -> None:
    _print_table(
        title,
        ["", "Within 2%", "Worst", "Jobs", "Cheaper than the grid"],
        (
            [
                name,
                f"{sum(run.over_best <= HIT for run in runs)} of {len(runs)}",
                f"+{max(0, *(run.over_best - 1 for run in runs)):.1%}",
                f"{fmean(run.jobs for run in runs):.1f}",
                f"{_saving(runs):.1f}×",
            ]
            for name, runs in groups.items()
            if runs
        ),
    )


def _print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"## {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


if __name__ == "__main__":
    main()
