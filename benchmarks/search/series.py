"""The stop rule, on measured series of step times."""

import csv
import zlib
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from nemo_tune.frameworks import build_space
from nemo_tune.outcomes import Outcome
from nemo_tune.search import Observation, search_for
from nemo_tune.spec import read

Series = dict[int, float]


def read_series(path: Path) -> dict[str, Series]:
    with path.open(newline="") as file:
        return {
            row.pop("name"): {int(step): float(time) for step, time in row.items() if time}
            for row in csv.DictReader(file)
        }


def is_held_out(name: str) -> bool:
    """A third of the test cases, each with all its runs. No constant is fitted on these."""
    return zlib.crc32(name.rpartition("/")[0].encode()) % 3 == 0


def stopped_share(series: Mapping[str, Series], over_best: float, by_step: int) -> float:
    """How many are stopped by that step, if each one's window is `over_best` × the best so far."""
    study = {"name": "series", "workload": {"command": ["train"]}, "space": {"env.RUN": [0, 1]}}
    spec = read(study, ["search.sampler=grid"])
    space = build_space(spec)
    search = search_for(space)
    leader, candidate = space.valid

    def is_stopped(times: Series) -> bool:
        best_s = fmean(times[step] for step in range(80, 100)) / over_best
        best = Observation(leader, Outcome.OK, (best_s,), best_s, dict.fromkeys(range(101), best_s))
        for last in range(by_step + 1):
            so_far = {step: time for step, time in times.items() if step <= last}
            running = Observation(candidate, Outcome.RUNNING, step_times=so_far)
            if search.reason_to_stop(running, [best, running]):
                return True
        return False

    return fmean(map(is_stopped, series.values()))
