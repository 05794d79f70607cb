"""What `plan` says that a study should cost, against what the driver then pays."""

import json
import random
from dataclasses import replace
from statistics import fmean

import pytest

from benchmarks.search.sweeps import Sweep
from benchmarks.search.synthetic import write_table
from nemo_tune.cli import main
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.launch.replay import STARTUP_S
from nemo_tune.policy.price import grid_gpu_hours, price_of
from nemo_tune.policy.simulation import MadeUpJob, Simulation
from nemo_tune.space.table import Row
from nemo_tune.spec import read
from nemo_tune.tasks.plan import new_study
from tests.search.replays import jobs, made_up, run


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return made_up(tmp_path_factory.mktemp("sweep"))


@pytest.mark.parametrize(
    "changes",
    [
        [],
        ["search.early_stop=false"],
        ["search.parallel=4"],
        ["search.sampler=grid"],
        ["search.sampler=random", "search.budget.trials=20"],
    ],
    ids=str,
)
def test_a_study_costs_within_a_factor_of_two_of_its_price(sweep, changes):
    assert 0.5 < sweep.planned(*changes).likely.gpu_hours / run(sweep, *changes).gpu_hours < 2


def test_the_simulation_launches_what_the_driver_does(sweep):
    def job(candidate):
        row = sweep.rows[candidate]
        return MadeUpJob([row.step_time_s] * 101 if row.status == "ok" else (), row.peak_memory_gb)

    space = build_space(read(sweep.study))
    simulation, real = Simulation(space, new_study(space), job, STARTUP_S), run(sweep)
    assert [r.resolved for r in simulation.run(100)] == [r.resolved for r in jobs(real)]
    assert simulation.study.gpu_hours == pytest.approx(real.gpu_hours, rel=0.02)


def test_what_is_left_shrinks_to_nothing(sweep):
    space, study = build_space(read(sweep.study)), run(sweep)
    begun = replace(study, records=study.records[:2])
    assert price_of(space, begun).likely.gpu_hours > price_of(space, study).likely.gpu_hours == 0


def test_the_grids_price_is_exact_where_the_estimates_are(tmp_path):
    sweep = made_up(tmp_path)
    priors = {candidate: estimate(candidate) for candidate in sweep.rows}
    rows = [
        Row(c.settings, "ok" if e.fits else "oom", e.step_time_s, None, ())
        for c, e in priors.items()
    ]
    write_table(rows, tmp_path / "table.csv")
    price = grid_gpu_hours(build_space(read(sweep.study)), priors)
    assert price == pytest.approx(Sweep(sweep.study).grid_gpu_hours)


def test_the_price_keeps_to_the_budget_and_needs_estimates(sweep):
    assert sweep.planned("search.budget.gpu_hours=1").high.gpu_hours == 1
    assert sweep.planned("cluster.gpu=null") is None


def test_plan_leads_with_the_price_and_shows_each_kind_of_layout_once(sweep, capsys):
    assert main(["plan", str(sweep.study), "--json"]) == 0
    gpu_hours = json.loads(capsys.readouterr().out)["study_gpu_hours"]
    assert main(["plan", str(sweep.study)]) == 0
    said = capsys.readouterr().out
    assert said.startswith(f"The study should cost about {float(f'{gpu_hours:.2g}'):g} GPU-hours (")
    rows = [line.split()[:2] for line in said.splitlines() if line[:3].strip().isdigit()]
    layouts = [tuple(row) for row in rows if row[1].isdigit()]
    assert len(layouts) == len(set(layouts)) > 5


def test_noise_alone_does_not_prolong_a_recipes_default_study(tmp_path):
    """No setting changes the speed, and jobs differ by 1%."""
    cluster = {"executor": "slurm", "gpu": "h100", "nodes": 1}
    space = build_space(
        read({"workload": {"recipe": "llama32_1b"}, "cluster": cluster, "output": tmp_path})
    )
    chance = random.Random(0)

    def job(_):
        level_s = 9 * chance.gauss(1, 0.01)
        return MadeUpJob([level_s * chance.gauss(1, 0.01) for _ in range(101)])

    simulations = [Simulation(space, new_study(space), job, STARTUP_S) for _ in range(4)]
    assert fmean(len(simulation.run(40)) for simulation in simulations) < 20
    assert fmean(simulation.study.outcomes["ok"] for simulation in simulations) <= 4
