"""How long a job holds its GPUs."""

from statistics import median

from nemo_tune.search.history import History, Observation

_STARTUP_S = 120.0  # until a job has shown its own
WARM_UP_STEPS = 2  # the first step takes about as long as three


def startup_s(history: History) -> float:
    seen = [job.startup_s for job in history if job.startup_s is not None and job.step_times]
    return max(median(seen or [_STARTUP_S]), 1.0)


def held_s(job: Observation, usual_startup_s: float) -> float:
    """How long the job has held its GPUs. A log may print only every tenth step."""
    if not job.step_times:
        return usual_startup_s
    steps = max(job.step_times) - min(job.step_times) + 1
    return usual_startup_s + (steps + WARM_UP_STEPS) * median(job.step_times.values())
