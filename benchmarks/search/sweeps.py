"""Run each tuner on replayed sweeps, through the real driver and the replay launcher."""

import json
import random
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from pathlib import Path
from statistics import fmean

import optuna

from benchmarks.search.synthetic import write_table
from nemo_tune.errors import InputError
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.launch.replay import STARTUP_S, WARM_UP_STEPS
from nemo_tune.outcomes import Outcome
from nemo_tune.policy.price import Price, price_of
from nemo_tune.run import run_study
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.space.table import Row
from nemo_tune.spec import read
from nemo_tune.storage import StoredStudy
from nemo_tune.storage.safety import WORTH_A_RISK
from nemo_tune.tasks.plan import ranked_candidates, study_price

HIT = 1.02
LARGE = 50
UNTUNED_SEED = 2000  # no constant was chosen on this seed or those after it


@dataclass(frozen=True)
class Run:
    sweep: "Sweep"
    study: StoredStudy
    over_best: float  # the winner's step time ÷ the table's best
    gpu_hours: float
    jobs: int
    curve: list[tuple[float, float]]  # GPU-hours so far, and the best measured ÷ the table's best
    windows: int = 0  # the jobs that ran to their end
    has_doubt: bool = False
    chose_safety: bool = False  # it missed only because a riskier hit gained under 3%
    claim: float | None = None  # the chance that its ending gave the untried rows
    left_better: bool = False  # an untried row would have beaten all that it tried by 2%

    @property
    def seed(self) -> int:
        return int(self.study.state.spec["search"]["seed"])

    @property
    def runs(self) -> float:
        """Its cost, in runs of the best row."""
        return self.gpu_hours / self.sweep.best_gpu_hours

    def second_half(self, *changes: str) -> tuple[float, Price | None]:
        """The GPU-hours of its later jobs, and what `status` said of them beforehand."""
        records = self.study.records
        halfway = replace(self.study, records=records[: len(records) // 2])
        space = build_space(read(self.sweep.study, changes))
        return self.gpu_hours - halfway.gpu_hours, price_of(space, halfway)


@dataclass(frozen=True)
class Sweep:
    study: Path

    @property
    def name(self) -> str:
        return self.study.parent.name

    @property
    def model(self) -> str:
        """The name of a public sweep, without its GPUs."""
        return self.name.rpartition("-")[0] or self.name

    @cached_property
    def scenario(self) -> Scenario:
        return next(iter(self.rows)).scenario

    @property
    def gpus(self) -> int:
        return self.scenario.nodes * self.scenario.gpus_per_node

    @cached_property
    def rows(self) -> dict[Candidate, Row]:
        space = build_space(read(self.study))
        if not space.rows:
            raise InputError(f"{self.study}: is no replay study. Give it a cluster.table.")
        return {candidate: space.rows[candidate] for candidate in space.valid}

    @cached_property
    def over_best(self) -> dict[Settings, float]:
        """By resolved settings, for each row that ran: its step time ÷ the table's best."""
        ran = {c.resolved: r.step_time_s or 0 for c, r in self.rows.items() if r.status == "ok"}
        best_s = min(ran.values(), default=0)
        return {settings: time_s / best_s for settings, time_s in ran.items()}

    @cached_property
    def grid_gpu_hours(self) -> float:
        """Every row run in full, at the replay launcher's prices."""
        steps = read(self.study).objective.steps[1] + 1 + WARM_UP_STEPS
        return (
            sum(
                candidate.gpus * (STARTUP_S + (row.status == "ok") * steps * (row.step_time_s or 0))
                for candidate, row in self.rows.items()
            )
            / 3600
        )

    @cached_property
    def best_gpu_hours(self) -> float:
        """One whole run of the best row."""
        steps = read(self.study).objective.steps[1] + 1 + WARM_UP_STEPS
        best, row = self._fastest_first[0]
        return best.gpus * (STARTUP_S + steps * (row.step_time_s or 0)) / 3600

    @cached_property
    def _fastest_first(self) -> list[tuple[Candidate, Row]]:
        ran = [pair for pair in self.rows.items() if pair[1].status == "ok"]
        return sorted(ran, key=lambda pair: pair[1].step_time_s or 0)

    def with_starts(self, seed: int) -> list[str]:
        """The changes that start from a row of the table's middle fifth, and one of its best."""
        chance, rows = random.Random(f"{self.name} starts {seed}"), self._fastest_first
        fifth = max(len(rows) // 5, 1)
        middle = (len(rows) - fifth) // 2
        starts = [chance.choice(rows[first : first + fifth]) for first in (middle, 0)]
        return [f"search.start_with={json.dumps([dict(row.settings) for _, row in starts])}"]

    def planned(self, *changes: str) -> Price | None:
        """What `plan` says."""
        with tempfile.TemporaryDirectory() as output:
            space = build_space(read(self.study, [*changes, f"output={output}"]))
            return study_price(space, ranked_candidates(space))

    def store(self, folder: Path, *changes: str) -> Path:
        """Run it as a user would, into that output folder, for a later study to learn from."""
        run_study(read(self.study, ["objective.metric=step_time", *changes, f"output={folder}"]))
        return folder

    def run(self, *changes: str, told: bool = False) -> Run:
        """`told`: end the study as soon as it has hit, which only the benchmark can know."""
        updates: list[StoredStudy] = []

        def on_update(study: StoredStudy) -> None:
            updates[:] = [study]
            if told and study.winner and self.over_best[study.winner.resolved] <= HIT:
                raise _Told

        with tempfile.TemporaryDirectory() as output, suppress(_Told):
            spec = read(self.study, ["objective.metric=step_time", *changes, f"output={output}"])
            storage = optuna.storages.InMemoryStorage()
            updates[:] = [run_study(spec, storage=storage, on_update=on_update)]
        spent, best, curve = 0.0, inf, []
        for record in updates[0].records:
            spent += record.gpu_hours
            if record.outcome == "ok":
                best = min(best, self.over_best[record.resolved])
            if record.outcome != "invalid":
                curve.append((spent, best))
        study, winner = updates[0], updates[0].winner
        claim = re.search(r"(\d+)% chance", study.state.ending)
        over_best = self.over_best[winner.resolved] if winner else inf
        passed_over = [
            self.over_best[rival.resolved]
            for rival in (*study.standings, *study.screened)
            if winner and study.safety.risk(rival) > study.safety.risk(winner)
        ]
        riskier = min(passed_over, default=inf)
        return Run(
            sweep=self,
            study=study,
            over_best=over_best,
            chose_safety=riskier <= HIT < over_best < (1 + WORTH_A_RISK) * riskier,
            gpu_hours=spent,
            jobs=len(curve),
            curve=curve,
            windows=study.outcomes[Outcome.OK],
            has_doubt=bool(study.state.doubts),
            claim=int(claim[1]) / 100 if claim else None,
            left_better=all(self.over_best.get(r.resolved, inf) > HIT for r in study.records),
        )

    def with_gpu(self, **factors: float) -> list[str]:
        """The changes that misdescribe the GPU by these factors."""
        if not (gpu := read(self.study).cluster.gpu):
            return []
        wrong = {name: getattr(gpu, name) * by for name, by in factors.items()}
        return [f"cluster.gpu={json.dumps(gpu.model_dump() | wrong)}"]

    def with_best_over_the_limit(self, by: float) -> list[str]:
        """The changes that tell it of so little memory that the best row seems not to fit."""
        best = min(self.rows, key=lambda c: self.over_best.get(c.resolved, inf))
        prior = estimate(best)
        return self.with_gpu(memory_gb=prior.memory_gb / by / prior.capacity_gb) if prior else []

    def with_noise(self, series: Sequence[dict[int, float]], seed: int, folder: Path) -> list[str]:
        """The changes that give each row a measured series of its own, scaled to its step time."""
        chance, rows = random.Random(f"{self.name} {seed}"), []
        for row in self.rows.values():
            times = chance.choice(series)
            scale = (row.step_time_s or 0) / fmean(times[step] for step in range(80, 100))
            noisy = tuple(scale * times.get(step, 0) for step in range(100))
            rows.append(replace(row, step_times=noisy) if row.status == "ok" else row)
        write_table(rows, folder / "noisy.csv")
        return [f"cluster.table={folder / 'noisy.csv'}"]


class _Told(Exception):
    pass


def run_all(
    sweeps: Sequence[Sweep],
    seeds: Sequence[int],
    changes: Callable[[Sweep, int], Sequence[str]],
    told: bool = False,
) -> list[Run]:
    return [
        sweep.run(f"search.seed={seed}", *changes(sweep, seed), told=told)
        for sweep in sweeps
        for seed in seeds
    ]


def sweeps_in(folder: Path) -> list[Sweep]:
    """Those in which a row ran: the others have no best to find."""
    sweeps = [Sweep(study) for study in sorted(folder.glob("*/study.yaml"))]
    if sweeps := [sweep for sweep in sweeps if sweep.over_best]:
        return sweeps
    raise InputError(f"{folder} has no sweeps. Give a folder of folders, each with a study.yaml.")
