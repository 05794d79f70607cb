"""Prints the estimates' table of docs/evidence.md."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.estimates.published import Run, memory_errors, runs_in, time_errors


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.estimates", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder of published.csv")
    folder = parser.parse_args().folder
    if not (folder / "published.csv").is_file():
        parser.error(f"{folder} has no published.csv. Give the folder that holds it.")
    runs = runs_in(folder)
    held_out = [run for run in runs if run.held_out]
    fitted = [run for run in runs if not run.held_out]
    print("| Error of | Rows | Layouts | Median | 90th percentile |\n|---|---|---|---|---|")
    print_row("Step time, held out", held_out, time_errors(held_out))
    print_row("The same, under the recipe's switches", held_out, time_errors(held_out, "recipe"))
    print_row("Step time, fitted", fitted, time_errors(fitted))
    for has_experts, name in ((False, "dense models"), (True, "models with experts")):
        some = [run for run in runs if (run.row["ep"] != "1") == has_experts]
        print_row(f"Step time, all {name}", some, time_errors(some))
    allocated = [run for run in runs if run.row["memory_kind"] == "allocated"]
    print_row("Peak allocated memory", allocated, memory_errors(allocated))


def print_row(name: str, runs: Sequence[Run], errors: Sequence[float]) -> None:
    median, ninetieth = np.percentile(np.abs(errors), [50, 90])
    layouts = len({run.layout for run in runs})
    print(f"| {name} | {len(runs)} | {layouts} | {median:.0%} | {ninetieth:.0%} |")


if __name__ == "__main__":
    main()
