"""The tables, in Markdown."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, geometric_mean, median

from benchmarks.search import memory, recipe
from benchmarks.search.history import Histories
from benchmarks.search.resume import resume
from benchmarks.search.series import Series, is_held_out, stopped_share
from benchmarks.search.sizes import families, run_together
from benchmarks.search.speed import speed
from benchmarks.search.sweeps import HIT, Run, Sweep, run_all
from benchmarks.search.synthetic import STUDIES, write_study
from nemo_tune.policy.price import Price

SIZES = (10_000, 100_000)
RESUMED_TRIALS = 2000
_NOTHING = 0.01  # GPU-hours: stands for a price of 0 in a ratio
_FIGURES = (
    *("Runs of the best row", "Within 2%", "Safer on purpose", "Worst"),
    *("Jobs", "Whole windows", "With a doubt", "Cheaper than the grid"),
)


def print_prices(cases: Mapping[str, Sequence[Run]]) -> None:
    _print_runs("The price of a study", cases)
    ends = [run for runs in cases.values() for run in runs if run.claim is not None]
    bands = {"Under 5%": (0, 0.045), "5% to 14%": (0.045, 0.145), "15% or more": (0.145, 1)}
    groups = {name: [r for r in ends if a < (r.claim or 0) <= b] for name, (a, b) in bands.items()}
    _print_table(
        "The odds that these studies ended on",
        ["Claimed", "Ends", "A better row was left"],
        (
            [name, str(len(runs)), f"{fmean(run.left_better for run in runs):.1%}"]
            for name, runs in groups.items()
            if runs
        ),
    )


def print_sweeps(runs: Sequence[Run]) -> None:
    sweeps = dict.fromkeys(run.sweep for run in runs)
    _print_runs("By sweep", {s.name: [run for run in runs if run.sweep == s] for s in sweeps})


def print_tags(cases: Mapping[str, Sequence[tuple[float, Price]]]) -> None:
    """Each pair is the GPU-hours that were spent, and what was said of them."""

    def figures(pairs: Sequence[tuple[float, Price]]) -> list[str]:
        ratios = [spent / (price.likely.gpu_hours or _NOTHING) for spent, price in pairs]
        inside = [p.low.gpu_hours <= spent <= p.high.gpu_hours for spent, p in pairs]
        near = [0.5 <= ratio <= 2 for ratio in ratios]
        return [f"{geometric_mean(ratios):.2f}", f"{fmean(near):.0%}", f"{fmean(inside):.0%}"]

    _print_table(
        "What was spent, against plan's figure",
        ["", "Spent ÷ planned", "Within a factor of 2", "Within its range"],
        ([name, *figures(pairs)] for name, pairs in cases.items() if pairs),
    )


def print_parts(cases: Mapping[str, Sequence[Run]]) -> None:
    """A part stays if it pays whichever model's sweeps are left out."""
    whole, *_ = cases.values()
    models = dict.fromkeys(run.sweep.model for run in whole)

    def without(model: str, runs: Sequence[Run]) -> list[Run]:
        return [run for run in runs if run.sweep.model != model] or list(runs)

    def spans(runs: Sequence[Run]) -> list[str]:
        folds = [(without(model, runs), without(model, whole)) for model in models]
        costs = [_runs(ours) / _runs(theirs) - 1 for ours, theirs in folds]
        hits = [_hits(ours) - _hits(theirs) for ours, theirs in folds]
        return [f"{min(each):+d} to {max(each):+d}" for each in (_percent(costs), hits)]

    _print_table(
        "Each part taken out, and what that changes with each model left out in turn",
        ["Without", "Runs of the best row", "Within 2%", "Cost, %", "Winners within 2%"],
        (
            [name, f"{_runs(runs):.2f}", f"{_hits(runs)} of {len(runs)}", *spans(runs)]
            for name, runs in cases.items()
        ),
    )


def print_recipes(studies: Mapping[str, Sequence[recipe.Ending]]) -> None:
    _print_table(
        "A recipe's default study, on made-up timings",
        ["Recipe", "Runs of the winner", "Jobs", "Flips", "Out of memory", "Spent ÷ planned"],
        (
            [name, *(f"{fmean(column):.1f}" for column in zip(*endings, strict=True))]
            for name, endings in studies.items()
        ),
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
    _print_runs("The tuners, with steady steps and no starting points", tuners)


def print_strains(sweeps: Sequence[Sweep], seeds: Sequence[int]) -> None:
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
        made_up = [
            Sweep(write_study(study, seed, folder / f"{study}-{seed}"))
            for study in STUDIES
            for seed in seeds
        ]
        groups["Synthetic clusters: CP, VP, experts, FP8, LoRA"] = [s.run() for s in made_up]
        _print_runs("The guided search under strain", groups)


def print_memory(sweeps: Sequence[Sweep], recommended: Path) -> None:
    rows = {}
    for status, title in (("oom", "Ran out of memory"), ("ok", "Ran")):
        rows[title] = memory.rows_with(status, sweeps)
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


def _runs(runs: Sequence[Run]) -> float:
    return geometric_mean(run.runs for run in runs)


def _hits(runs: Sequence[Run]) -> int:
    return sum(run.over_best <= HIT for run in runs)


def _percent(shares: Iterable[float]) -> list[int]:
    return [round(100 * share) for share in shares]


def _figures(runs: Sequence[Run]) -> list[str]:
    return [
        f"{_runs(runs):.2f}",
        f"{_hits(runs)} of {len(runs)}",
        str(sum(run.chose_safety for run in runs)),
        f"+{max(0, *(run.over_best - 1 for run in runs)):.1%}",
        f"{fmean(run.jobs for run in runs):.1f}",
        f"{fmean(run.windows for run in runs):.1f}",
        f"{fmean(run.has_doubt for run in runs):.0%}",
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
