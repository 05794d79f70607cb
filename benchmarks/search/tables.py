"""The tables, in Markdown."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean, geometric_mean, median
from unittest import mock

from benchmarks.search import memory
from benchmarks.search.history import Histories, learning_from
from benchmarks.search.resume import resume
from benchmarks.search.series import Series, is_held_out, stopped_share
from benchmarks.search.sizes import families, run_together
from benchmarks.search.speed import speed
from benchmarks.search.sweeps import HIT, LARGE, Run, Sweep, run_all
from benchmarks.search.synthetic import STUDIES, write_study
from nemo_tune.search.experience import sources
from nemo_tune.search.experience.studies import stored_studies

SIZES = (10_000, 100_000)
RESUMED_TRIALS = 2000
_FIGURES = ("Within 2%", "Worst", "Jobs", "Cheaper than the grid")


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


def print_histories(histories: Histories, guided: Sequence[Run], seeds: int) -> None:
    kinds = {
        "One earlier study of that cluster": histories.nearest,
        "All the other studies of that cluster": histories.all_others,
        "Wrong: another cluster's studies": histories.other_clusters,
        "Wrong: studies of shuffled times": histories.shuffled,
    }
    groups = {"None": list(guided)}
    # The same studies are read thousands of times, and never change.
    with mock.patch.object(sources, "stored_studies", cache(stored_studies)):
        for name, kind in kinds.items():
            groups[name] = run_all(histories.sweeps, seeds, partial(learning_from, kind))

    def figures(runs: Sequence[Run]) -> list[str]:
        large = [run for run in runs if len(run.sweep.rows) >= LARGE] or runs
        held_out = [run for run in large if run.sweep.held_out]
        missed = dict.fromkeys(run.sweep.name for run in runs if run.over_best > HIT)
        return [
            *_figures(large),
            f"{_saving(held_out):.1f}×" if held_out else "-",
            *_figures(runs)[:2],
            ", ".join(missed) or "-",
        ]

    _print_table(
        f"With a history: sweeps of {LARGE}+ rows, and then of any size",
        ["History", *_FIGURES, "Held out alone", "Any size: within 2%", "Worst", "Missed"],
        ([name, *figures(runs)] for name, runs in groups.items()),
    )


def print_predictions(histories: Histories) -> None:
    groups = {
        sweep.name: found for sweep in histories.sweeps if (found := histories.predict(sweep))
    }
    groups["**All**"] = [prediction for found in groups.values() for prediction in found]
    _print_table(
        "The ten fastest rows, from the study on a quarter of the GPUs",
        ["Sweep", "Median error", "The 90% interval holds"],
        (
            [name, f"{median(p.error for p in some):.0%}", f"{fmean(p.holds for p in some):.0%}"]
            for name, some in groups.items()
            if some
        ),
    )


def print_sizes(guided: Sequence[Run], scratch: Path) -> None:
    rows = []
    for family in families([*dict.fromkeys(run.sweep for run in guided)]):
        apart = [run for run in guided if run.sweep in family]
        seeds = len(apart) // len(family)
        together = [run_together(family, seed, scratch) for seed in range(seeds)]
        hits = sum(over_best <= HIT for run in together for over_best in run.over_best)
        rows.append(
            [
                f"{family[0].name} and {len(family) - 1} larger",
                f"{sum(run.over_best <= HIT for run in apart)} of {len(apart)}",
                f"{hits} of {len(apart)}",
                f"{sum(run.gpu_hours for run in apart) / seeds:,.0f}",
                f"{fmean(run.gpu_hours for run in together):,.0f}",
            ]
        )
    _print_table(
        "One model at several sizes: separate studies, and one with best_for_each",
        ["Sweeps", "Within 2%: apart", "Together", "GPU-hours: apart", "Together"],
        rows,
    )


def print_resume(scratch: Path) -> None:
    cpu_s, peak_mb = resume(RESUMED_TRIALS, scratch / "resume")
    _print_table(
        "Resuming a study, and running two more trials",
        ["Trials", "CPU s", "The process's peak, MB"],
        [[f"{RESUMED_TRIALS:,}", f"{cpu_s:.1f}", f"{peak_mb:.0f}"]],
    )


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
    groups["The best row estimated 10% over the memory"] = run_all(
        sweeps, seeds, lambda sweep, _: sweep.with_best_over_the_limit(1.1)
    )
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


def _figures(runs: Sequence[Run]) -> list[str]:
    return [
        f"{sum(run.over_best <= HIT for run in runs)} of {len(runs)}",
        f"+{max(0, *(run.over_best - 1 for run in runs)):.1%}",
        f"{fmean(run.jobs for run in runs):.1f}",
        f"{_saving(runs):.1f}×",
    ]


def _print_runs(title: str, groups: Mapping[str, Sequence[Run]]) -> None:
    rows = ([name, *_figures(runs)] for name, runs in groups.items() if runs)
    _print_table(title, ["", *_FIGURES], rows)


def _print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"## {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
