"""Fits the constants of nemo_tune/estimate/efficiency.py, on the layouts that are not held out.

python -m benchmarks.estimates.fit PUBLIC_DATA/published
"""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from benchmarks.estimates.published import Run, runs_in
from benchmarks.space import Layout as Sizes
from benchmarks.space import Row, default_study, published_rows
from nemo_tune.estimate.efficiency import Efficiency, generation_of
from nemo_tune.estimate.layout import Layout, layout_of
from nemo_tune.estimate.step_time import time_parts
from nemo_tune.frameworks import build_space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import read
from nemo_tune.tasks.plan import ranked_candidates

Vector = NDArray[np.float64]

# Each constant: where it starts and is drawn back to, and the most that physics allows.
_SHARED = {
    "link": (0.7, 0.9),
    "network": (0.7, 0.95),
    "router_host": (1.0, 10),
    "expert_host": (0.1, 1),
    "exposed_weights": (0.5, 1),
    "exposed_deepep": (0.7, 1),
    "exposed_all_to_all": (0.8, 1),
    "host_lead": (3, 8),
    "split_attention": (0.1, 0.5),
    "attention_ramp_tokens": (1000, 10_000),
    "exposed_tensor": (0.5, 1),
    "exposed_pipeline": (0.3, 1),
    "exposed_data": (0.3, 1),
    "exposed_fsdp": (0.3, 1),
}
_OF_A_GENERATION = {
    "bf16_matmul": (0.72, 0.85),
    "fp8_matmul": (0.68, 0.8),
    "fp4_matmul": (0.5, 0.8),
    "attention": (0.5, 0.8),
    "memory": (0.8, 0.95),
    "host_s": (0.6e-3, 3e-3),
}
_GENERATIONS = ("ampere", "hopper", "blackwell", "blackwell ultra")
_CONSTANTS = {("all", name): limits for name, limits in _SHARED.items()} | {
    (generation, name): limits
    for generation in _GENERATIONS
    for name, limits in _OF_A_GENERATION.items()
}
_PULL = 0.1  # a constant e times its start weighs as much as one layout that is 10% off
_RIVALS = 30
_PLACE = 7  # a layout that experts chose should be no slower than its rival in this place
_CHOICE = 1.5  # the weight of such a choice, beside a measured time


def fit(runs: Sequence[Run], contests: Sequence[list[Layout]]) -> dict[tuple[str, str], float]:
    """Times alone say little of what a layout costs, as each job was published with only one."""
    candidates = (run.candidate("benchmark" if run.is_nvidias else "recipe") for run in runs)
    layouts = [layout for candidate in candidates if (layout := layout_of(candidate))]
    measured = np.log([run.step_time_s for run in runs])
    repeats = Counter((run.layout, run.row["precision"]) for run in runs)
    weights = np.array([repeats[run.layout, run.row["precision"]] ** -0.5 for run in runs])
    start, most = np.log(list(_CONSTANTS.values())).T

    def residuals(logs: Vector) -> Vector:
        errors = _log_times(layouts, logs) - measured
        times = (_log_times(contest, logs) for contest in contests)
        behind = np.maximum(0, [each[0] - np.sort(each[1:])[_PLACE - 1] for each in times])
        choices = _CHOICE * _damped(behind, 0.02)
        return np.concatenate([weights * _damped(errors, 0.1), choices, _PULL * (logs - start)])

    found = least_squares(residuals, start, bounds=(-np.inf, most), max_nfev=12)
    return dict(zip(_CONSTANTS, np.exp(found.x).tolist(), strict=True))


def contest_of(row: Row) -> list[Layout]:
    """The row's layout and its best rivals in `plan`. Empty if it is not thought to fit."""
    best: dict[Sizes, Candidate] = {}
    for planned in ranked_candidates(build_space(read(default_study(row)))):
        candidate, guess = planned.candidate, planned.estimate
        if guess and guess.fits and candidate.resolved["precision"] == row["precision"]:
            best.setdefault(Sizes.of(candidate), candidate)
    own = best.pop(Sizes.published(row), None)
    entrants = [own, *list(best.values())[:_RIVALS]] if own and len(best) >= _PLACE else []
    return [layout for candidate in entrants if (layout := layout_of(candidate))]


def _damped(errors: Vector, outlier: float) -> Vector:
    """Larger errors count less: releases differ, and a row leaves much unsaid."""
    return np.asarray(errors / (1 + (errors / outlier) ** 2) ** 0.25)


def _log_times(layouts: Sequence[Layout], logs: Vector) -> Vector:
    constants = dict(zip(_CONSTANTS, np.exp(logs).tolist(), strict=True))
    efficiencies = {name: efficiency(constants, name) for name in _GENERATIONS}
    trials = (replace(each, efficiency=efficiencies[generation_of(each.gpu)]) for each in layouts)
    return np.log([sum(time_parts(layout)) for layout in trials])


def efficiency(constants: dict[tuple[str, str], float], generation: str) -> Efficiency:
    return Efficiency(
        **{
            name: value
            for (whose, name), value in constants.items()
            if whose in ("all", generation)
        }
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    fitted = [run for run in runs_in(folder) if not run.held_out]
    chosen = [row for row in published_rows(folder / "published.csv") if not Run(row).held_out]
    for (whose, name), value in fit(fitted, list(filter(None, map(contest_of, chosen)))).items():
        print(f"{whose}: {name}={value:.2g}")
