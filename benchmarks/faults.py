"""The replayed sweeps on a cluster with faults. Prints the table of docs/evidence.md."""

import argparse
import logging
import random
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, geometric_mean
from unittest import mock

import optuna

from benchmarks.search.series import Series, read_series
from benchmarks.search.sweeps import HIT, LARGE, UNTUNED_SEED, Sweep, sweeps_in
from nemo_tune.launch import Job
from nemo_tune.launch.replay import ReplayLauncher, Script, script_of
from nemo_tune.run import run_study
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.table import Row
from nemo_tune.spec import Spec, read

FAULT_SHARE, STALL_SHARE, SLOW_NODE = 0.1, 0.05, 1.3
_KNOWN = (
    "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "[Rank 9] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=77)",
    "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***",
    "torch.distributed.DistBackendError: NCCL error: unhandled system error",
)
_UNKNOWN = ("RuntimeError: the storage daemon went away", "OSError: [Errno 121] Remote fault", "")


@dataclass(frozen=True)
class Cluster:
    """Each row has a measured series of step times, the same in every job and under any fault."""

    series: Sequence[Series]
    seed: int
    has_faults: bool = False
    size: int = 4  # it has this many times the nodes of a job


class FaultyLauncher(ReplayLauncher):
    def __init__(self, spec: Spec, rows: Mapping[Candidate, Row], cluster: Cluster) -> None:
        super().__init__(spec, rows)
        self._cluster = cluster
        self._chance = random.Random(f"{spec.name} {cluster.seed}")
        self._pool = [f"node{n}" for n in range(cluster.size * spec.cluster.nodes)]
        self._slow = self._chance.choice(self._pool)

    def script(self, job: Job) -> Script:
        assert job.candidate
        chance, has_faults = self._chance, self._cluster.has_faults
        row, nodes = self._rows[job.candidate], self._nodes(job)
        series = random.Random(f"{row.settings} {self._cluster.seed}").choice(self._cluster.series)
        step_s = (row.step_time_s or 0) * (SLOW_NODE if has_faults and self._slow in nodes else 1)
        scale = step_s / fmean(series[step] for step in range(80, 100))
        times = [scale * series.get(step, 0) for step in range(100)]
        if has_faults and chance.random() < STALL_SHARE:
            times[chance.randrange(80, 100)] *= chance.uniform(3, 30)
        if row.status == "ok":
            row = replace(row, step_time_s=step_s, step_times=tuple(times))
        script = replace(script_of(row, 101), nodes=nodes)
        if not (has_faults and chance.random() < FAULT_SHARE):
            return script
        # Half come at the start-up, and the others within the steps that even a screen runs.
        at = min(chance.choice([0, chance.randrange(6)]), len(script.lines) - 1)
        line = chance.choice(_UNKNOWN if chance.random() < 1 / 3 else _KNOWN)
        return Script([*script.lines[:at], (script.lines[at][0], f"{line}\n")], 1, nodes)

    def _nodes(self, job: Job) -> tuple[str, ...]:
        """Neighbours from anywhere. As on Slurm, what cannot all be avoided is halved."""
        avoid = job.avoid
        while len(free := [node for node in self._pool if node not in avoid]) < job.nodes:
            avoid = avoid[: len(avoid) // 2]
        start = self._chance.randrange(len(free))
        return tuple((free + free)[start : start + job.nodes])


@dataclass(frozen=True)
class Ending:
    over_best: float  # the winner's true step time ÷ the table's best
    gpu_hours: float
    doubts: tuple[str, ...]  # their kinds

    @property
    def has_doubt(self) -> bool:
        return bool(self.doubts)


def run(sweep: Sweep, cluster: Cluster, *changes: str) -> Ending:
    with tempfile.TemporaryDirectory() as output:
        spec = read(sweep.study, [f"search.seed={cluster.seed}", f"output={output}", *changes])
        launcher = FaultyLauncher(spec, sweep.rows, cluster)
        with mock.patch("nemo_tune.run.trials.launcher_for", return_value=launcher):
            study = run_study(spec, storage=optuna.storages.InMemoryStorage())
    over_best = sweep.over_best[study.winner.resolved] if study.winner else float("inf")
    return Ending(over_best, study.gpu_hours, tuple(each["kind"] for each in study.state.doubts))


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("folder", type=Path, help="the public data")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=UNTUNED_SEED)
    parser.add_argument("--size", type=int, default=4, help="the cluster's nodes ÷ a job's")
    arguments = parser.parse_args(words)
    logging.getLogger("nemo_tune").setLevel(logging.ERROR)
    series = list(read_series(arguments.folder / "series" / "step_times.csv").values())
    sweeps = [s for s in sweeps_in(arguments.folder.resolve() / "sweeps") if len(s.rows) >= LARGE]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    cases = [
        (sweep, Cluster(series, seed, size=arguments.size)) for sweep in sweeps for seed in seeds
    ]
    calm = [run(sweep, cluster) for sweep, cluster in cases]
    faulty = [run(sweep, replace(cluster, has_faults=True)) for sweep, cluster in cases]

    right = [f.over_best <= HIT * c.over_best for f, c in zip(faulty, calm, strict=True)]
    doubted = [not is_right and f.has_doubt for is_right, f in zip(right, faulty, strict=True)]
    runs = [c.gpu_hours / sweep.best_gpu_hours for c, (sweep, _) in zip(calm, cases, strict=True)]
    figures = {
        "Runs": str(len(cases)),
        "With faults: the winner is within 2% of the undisturbed run's": f"{fmean(right):.1%}",
        "With faults: it is not, and the summary doubts": f"{fmean(doubted):.1%}",
        "With faults: it is not, and nothing is said": f"{1 - fmean(right) - fmean(doubted):.1%}",
        "With faults: runs with a doubt": f"{fmean(f.has_doubt for f in faulty):.1%}",
        "With faults: cost ÷ the undisturbed run's": f"{_dearer(faulty, calm):.2f}",
        "No faults: runs with a doubt": f"{fmean(c.has_doubt for c in calm):.1%}",
        "No faults: the doubts": str(dict(Counter(str(kind) for c in calm for kind in c.doubts))),
        "No faults: runs of the best row": f"{geometric_mean(runs):.2f}",
    }
    print("## A cluster with faults\n\n| | |\n| --- | --- |")
    for name, figure in figures.items():
        print(f"| {name} | {figure} |")


def _dearer(runs: Sequence[Ending], others: Sequence[Ending]) -> float:
    return geometric_mean(a.gpu_hours / b.gpu_hours for a, b in zip(runs, others, strict=True))


if __name__ == "__main__":
    main()
