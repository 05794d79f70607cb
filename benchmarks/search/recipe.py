"""A recipe's default study, with its starting points and flips, on a made-up cluster."""

import random
import tempfile
from typing import NamedTuple

from benchmarks.search.synthetic import synthetic_rows
from nemo_tune.frameworks import build_space
from nemo_tune.launch.replay import STARTUP_S
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.policy.simulation import MadeUpJob, Simulation
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import read
from nemo_tune.tasks.plan import new_study, ranked_candidates, study_price

RECIPES = {"llama3_8b": 2, "llama3_70b": 8, "mixtral_8x7b": 8}  # and their nodes
_NOISE = 0.01  # between jobs, and again between steps
_MOST_JOBS = 200


class Ending(NamedTuple):
    runs: float  # its cost, in runs of its winner
    jobs: int
    flips: int
    overflows: int
    over_plan: float


def endings(seeds: int) -> dict[str, list[Ending]]:
    found = {}
    for recipe, nodes in RECIPES.items():
        with tempfile.TemporaryDirectory() as output:
            cluster = {"executor": "slurm", "gpu": "h100", "nodes": nodes}
            study = {"workload": {"recipe": recipe}, "cluster": cluster, "output": output}
            space = build_space(read(study))
            price = study_price(space, ranked_candidates(space))
        assert price
        found[recipe] = [_ending(space, seed, price.likely.gpu_hours) for seed in range(seeds)]
    return found


def _ending(space: Space, seed: int, planned_gpu_hours: float) -> Ending:
    chance = random.Random(seed)

    def job(candidate: Candidate) -> MadeUpJob:
        row = synthetic_rows([candidate], seed)[candidate]
        if not row.step_time_s:
            return MadeUpJob(())
        level_s = row.step_time_s * chance.gauss(1, _NOISE)
        steps = range(space.spec.objective.steps[1] + 1)
        return MadeUpJob([level_s * chance.gauss(1, _NOISE) for _ in steps], row.peak_memory_gb)

    simulation = Simulation(space, new_study(space), job, STARTUP_S)
    records, study = simulation.run(_MOST_JOBS), simulation.study
    assert study.winner
    listed = {candidate.resolved for candidate in space.valid}
    searched = {record.resolved for record in records if record.role == Role.SEARCH}
    return Ending(
        runs=study.gpu_hours / study.winner.records[0].gpu_hours,
        jobs=len(records),
        flips=len(searched - listed),
        overflows=study.outcomes[Outcome.OOM],
        over_plan=study.gpu_hours / planned_gpu_hours,
    )
