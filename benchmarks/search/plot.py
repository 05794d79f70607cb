"""The best step time so far, against the GPU-hours spent."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.search.sweeps import HIT, Run
from nemo_tune.search.features import Array

_TOP = 60  # percent


def plot(tuners: Mapping[str, Sequence[Run]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    spent = np.geomspace(0.003, 1, 300)
    for name, runs in tuners.items():
        middle = np.median([_over_best(run, spent) for run in runs], axis=0)
        axes.plot(100 * spent, middle, label=name, linewidth=3 if name == "guided" else 1.5)
    axes.axhline(100 * (HIT - 1), color="grey", linestyle=":", label="within 2%")
    axes.set(xscale="log", xlim=(0.3, 100), ylim=(-1, _TOP))
    axes.set_xticks([1, 3, 10, 30, 100], ["1%", "3%", "10%", "30%", "100%"])
    axes.set_xlabel("GPU-hours spent, as a share of the whole grid's")
    axes.set_ylabel("Best step time so far, % over the sweep's best")
    axes.set_title("Replayed sweeps: the median run", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def _over_best(run: Run, spent: Array) -> Array:
    """A run with no result yet is off the chart."""
    gpu_hours, best = np.array([(0, np.inf), *run.curve]).T
    reached = best[np.searchsorted(gpu_hours, spent * run.sweep.grid_gpu_hours, "right") - 1]
    return np.asarray(np.minimum(100 * (reached - 1), 10 * _TOP))
