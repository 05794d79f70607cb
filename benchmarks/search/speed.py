"""How long the guided search takes to choose, in a large space with 100 results."""

import random
import resource
import sys
import time
from dataclasses import dataclass

from benchmarks.search.synthetic import STUDIES, synthetic_rows
from nemo_tune.frameworks import build_space
from nemo_tune.outcomes import Outcome
from nemo_tune.search import Observation
from nemo_tune.search.goal import Goal
from nemo_tune.search.guided import GuidedSearch
from nemo_tune.spec import read

_RESULTS = 100


@dataclass(frozen=True)
class Speed:
    first_s: float  # CPU time, with the estimates of every candidate
    next_s: float
    peak_mb: float  # of the whole process so far


def speed(size: int) -> Speed:
    study = STUDIES["long-8b-32xa100"]
    more = {f"env.KNOB_{index}": list("abc") for index in range(2 if size <= 10_000 else 4)}
    spec = read(study | {"space": study["space"] | more})
    space = build_space(spec)
    chance = random.Random(0)
    candidates = chance.sample(space.valid, size)
    fitting = [(c, r) for c, r in synthetic_rows(candidates[:1000], 0).items() if r.step_time_s]
    history = [
        Observation(
            candidate,
            Outcome.STOPPED if index % 10 else Outcome.OK,
            step_time_s=None if index % 10 else row.step_time_s,
            step_times=dict.fromkeys(range(8 if index % 10 else 101), row.step_time_s or 0),
            peak_memory_gb=row.peak_memory_gb,
        )
        for index, (candidate, row) in enumerate(fitting[:_RESULTS])
    ]
    began = time.process_time()
    search = GuidedSearch(space, Goal(spec.objective.metric), only=candidates)
    search.propose(history[1:])
    first = time.process_time()
    search.propose(history)
    ended = time.process_time()
    peak_mb = megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return Speed(first - began, ended - first, peak_mb)


def megabytes(max_rss: int) -> float:
    return max_rss / (2**20 if sys.platform == "darwin" else 2**10)
