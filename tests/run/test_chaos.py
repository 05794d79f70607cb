"""Kill the driver at seeded random moments. `make chaos` runs the whole campaign."""

import os
import random
import time

import pytest

from tests.servers import shell
from tests.studies import SLURM, until

KILLS = int(os.environ.get("CHAOS_KILLS", 10))
KILLS_A_STUDY = 5
TIMES = list(range(1, 13))
EXPECTED = [(s, "oom", None) if s == 3 else (s, "ok", (s,)) for s in TIMES]


def chaos_study(new_study):
    return new_study(
        trainer={"tp": "{env.SECONDS_A_STEP}", "pace": 0.03, "fault": "oom", "on": 3},
        space={"tp": 1, "env.SECONDS_A_STEP": TIMES},
        cluster=SLURM | {"gpus_per_node": 1},
        search={"parallel": 2},
    )


def results(study):
    return sorted(
        (int(r.settings["env.SECONDS_A_STEP"]), r.outcome, r.values) for r in study.records()
    )


def test_an_undisturbed_study(new_study, slurm):
    (study := chaos_study(new_study)).run()
    assert results(study) == EXPECTED


@pytest.mark.parametrize("seed", range(KILLS // KILLS_A_STUDY))
def test_a_killed_driver_loses_nothing_and_pays_for_nothing_twice(
    new_study, slurm, wrap, tmp_path, seed
):
    chance, moment = random.Random(seed), tmp_path / "moment"
    wrap(
        "sbatch",
        f'[ "$1" = --test-only ] && exec $real "$@"\n'
        f'touch {moment}-before; sleep 0.3; $real "$@" || exit; touch {moment}-after; sleep 0.3',
    )
    study, kills = chaos_study(new_study), []
    for kind in chance.sample(["start-up", "before", "after", "running", "running"], KILLS_A_STUDY):
        for mark in tmp_path.glob("moment-*"):
            mark.unlink()
        driver = study.start()
        awaited = f"{moment}-{'before' if kind == 'running' else kind}"
        if kind != "start-up":
            until(
                lambda awaited=awaited, driver=driver: (
                    os.path.exists(awaited) or driver.poll() is not None
                )
            )
        time.sleep(chance.uniform(0, {"start-up": 5, "running": 2}.get(kind, 0.1)))
        driver.kill()
        kills.append(driver.wait())
    assert study.start().wait() == 0, study.said()

    assert kills == [-9] * KILLS_A_STUDY, "a study ended before its last kill"
    assert results(study) == EXPECTED
    assert study.launched() == TIMES
    uid = next(study.output.glob("trials/*")).name.split("-")[1]
    assert shell("squeue -h -t all -o %j").count(uid) == len(TIMES)
    assert not slurm.jobs()
