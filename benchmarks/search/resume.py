"""What `optimize` costs to go on with a long study: opening it, and two more trials."""

import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import optuna

from benchmarks.search.speed import megabytes
from benchmarks.search.synthetic import STUDIES, synthetic_rows, write_table
from nemo_tune.frameworks import build_space
from nemo_tune.outcomes import Outcome
from nemo_tune.run import run_study
from nemo_tune.run.result import planned, speeds_of
from nemo_tune.spec import read
from nemo_tune.storage import read_study
from nemo_tune.storage.database import connect
from nemo_tune.storage.parameters import Parameters

# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def resume(trials: int, folder: Path) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of the whole command, its report included."""
    file = write_long_study(trials, folder)
    command = [sys.executable, "-m", "nemo_tune", "optimize", str(file)]
    command += ["--set", f"search.budget.trials={trials + 2}"]
    said = subprocess.check_output([sys.executable, "-c", _MEASURE, *command], text=True)
    launched = {record.resolved for record in read_study(read(file)).records if record.gpus}
    assert len(launched) == trials + 2, len(launched)
    cpu_s, max_rss = said.split()
    return float(cpu_s), megabytes(int(max_rss))


def write_long_study(trials: int, folder: Path) -> Path:
    """A replay study of a made-up cluster. One trial in ten is measured, and the rest screened."""
    study = STUDIES["long-8b-32xa100"]
    more = {f"env.KNOB_{index}": list("abc") for index in range(2)}
    valid = build_space(read(study | {"space": study["space"] | more})).valid
    rows = [row for row in synthetic_rows(valid, 0).values() if row.status == "ok"]
    folder.mkdir(parents=True)
    # The slower half has run, so that the search has cause to go on.
    rows = sorted(
        random.Random(0).sample(rows, 2 * trials), key=lambda row: -(row.step_time_s or 0)
    )
    write_table(rows, folder / "table.csv")
    replay = {
        "workload": {key: value for key, value in study["workload"].items() if key != "command"},
        "cluster": study["cluster"] | {"executor": "replay", "table": "table.csv"},
    }
    (file := folder / "long.yaml").write_text(json.dumps(replay))

    spec = read(file, ["search.budget.trials=1", "search.sampler=grid"])
    first = run_study(spec).records[0].resolved
    space, stored = (
        build_space(spec),
        optuna.load_study(study_name=spec.name, storage=connect(spec)),
    )
    parameters = Parameters(stored.trials)
    assert space.rows
    others = [candidate for candidate in space.valid if candidate.resolved != first]
    for number, candidate in enumerate(others[: trials - 1]):
        row = space.rows[candidate]
        time_s, steps = row.step_time_s or 0, 8 if number % 10 else 101
        record = replace(
            planned(candidate),
            job_id=f"replay-{number}",
            outcome=Outcome.STOPPED,
            steps_run=steps,
            step_times=dict.fromkeys(range(steps), time_s),
            startup_s=120.0,
            peak_memory_gb=row.peak_memory_gb,
            screened_step_time_s=time_s,
        )
        if steps > 100:
            speeds = speeds_of(candidate, time_s)
            record = replace(record, outcome=Outcome.OK, values=(time_s,), **speeds)
        params, distributions = parameters.of(record.settings, space.choices)
        trial = optuna.trial.create_trial(
            state=record.state,
            values=record.values,
            params=params,
            distributions=distributions,
            user_attrs=record.attributes(),
            intermediate_values=record.intermediate_values(),
        )
        stored.add_trial(trial)
    return file
