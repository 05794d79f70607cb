"""What jobs cost, and what a study should cost before any has run."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from nemo_tune.estimate import Estimate, estimate
from nemo_tune.metrics import by_time, cost_per_second
from nemo_tune.search.history import History, Observation
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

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


def expected_cost_gpu_hours(
    spec: Spec, candidates: Sequence[Candidate]
) -> tuple[float, float] | None:
    """The study with its sampler, and the grid run in full. None without estimates."""
    priors = zip(candidates, map(estimate, candidates), strict=True)
    rows = [(candidate, prior) for candidate, prior in priors if prior]
    if not rows:
        return None
    search, metrics = spec.search, spec.objective.metric
    window = spec.objective.steps[1] + 1
    rows.sort(key=lambda r: (not r[1].fits, r[1].step_time_s * cost_per_second(metrics[0], r[0])))

    def mean_cost(some: Sequence[tuple[Candidate, Estimate]], steps: int) -> float:
        return fmean(
            c.gpus * (_STARTUP_S + prior.fits * (steps + WARM_UP_STEPS) * prior.step_time_s) / 3600
            for c, prior in some
        )

    jobs = min(len(rows), search.budget.trials or len(rows))
    drawn_from = rows
    full_runs = 1 + math.log(jobs)  # how often a job leads, among jobs in no order
    if search.sampler == "guided":
        # The benchmark's studies launch about one job for each doubling of the space.
        jobs = min(jobs, round(1.2 * len(metrics) ** 2 * math.log2(len(rows) + 1)))
        drawn_from, full_runs = rows[: 2 * jobs], 1
    study = jobs * mean_cost(drawn_from, window)
    if by_time(metrics) and search.early_stop:
        screens = jobs * mean_cost(drawn_from, min(window, SCREEN_STEPS + 2))
        study = min(study, screens + full_runs * mean_cost(rows[:1], window))
    return min(study, search.budget.gpu_hours or math.inf), len(rows) * mean_cost(rows, window)
