"""What a job should cost: its time limit, and whether the budget has room for it."""

import math
import statistics
from collections.abc import Sequence

from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.run.monitor import Watch
from nemo_tune.search import History, Search
from nemo_tune.search.timings import timings_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy

_LOSERS_STEPS = 15
_MARGIN = 1.05


class Budget:
    def __init__(self, spec: Spec, study: StoredStudy, search: Search, queues_jobs: bool) -> None:
        self._queues_jobs = queues_jobs
        self._spec, self._study, self._search = spec, study, search
        self._steps = spec.objective.steps[1] + 1

    def time_limit_s(self, candidate: Candidate, history: History) -> int | None:
        """Short, so that backfill finds it a gap. A job that overruns it runs again with more."""
        cluster = self._spec.cluster
        if not self._queues_jobs:
            return None
        startups = [job.startup_s for job in history if job.startup_s is not None]
        step_s = self._search.expected_step_time_s(candidate, history)
        if step_s is None or (not startups and cluster.is_cpu):
            return cluster.time or DEFAULT_TIME_LIMIT_S
        if startups:  # a node that has not seen the image starts more slowly
            needed_s = 2 * max(startups) + 300 + 2 * self._steps * step_s
        else:
            needed_s = 1200 + 3 * self._steps * step_s
        return min(math.ceil(needed_s / 60) * 60, cluster.time or 2**31)

    def spent(self, watches: Sequence[Watch]) -> str | None:
        """A sentence, once a budget is used up."""
        budget = self._spec.search.budget
        if budget.gpu_hours and self._gpu_hours_left(watches) <= 0:
            return f"The budget of {budget.gpu_hours:g} GPU-hours is spent."
        if self._seconds_left() <= 0:
            return f"The budget of {budget.hours:g} hours is spent."
        return None

    def shortage(
        self, candidate: Candidate, history: History, watches: Sequence[Watch]
    ) -> str | None:
        """A sentence, if the budget has no room for this job and then for the winner's full run."""
        budget = self._spec.search.budget
        if not (budget.gpu_hours or budget.hours):
            return None
        if not timings_of(history):
            # An estimate alone neither keeps the first job from running, nor vouches for more.
            gpus = candidate.gpus + sum(watch.job.gpus for watch in watches)
            at_worst = gpus * (self._spec.cluster.time or DEFAULT_TIME_LIMIT_S) / 3600
            is_safe = not watches or at_worst <= self._gpu_hours_left(watches)
            return None if is_safe else "The budget has no room before a job is timed."
        finalist = self._search.finalist(history)
        full = (candidate.gpus, self._duration_s(candidate, history, self._steps) * _MARGIN)
        if finalist == candidate:  # the room was kept for it
            jobs = [(full[0], full[1] / _MARGIN**2)]
        elif finalist:  # this one is screened, and then the better of the two runs in full
            rival = (finalist.gpus, self._duration_s(finalist, history, self._steps) * _MARGIN)
            screen = (candidate.gpus, self._duration_s(candidate, history, _LOSERS_STEPS))
            jobs = [screen, rival]
        else:
            jobs = [full]
        committed = [
            (w.job.gpus, max(0, self._duration_s(c, history, self._steps) - w.status.elapsed_s))
            for w in watches
            if (c := w.job.candidate)
        ]
        if sum(gpus * s for gpus, s in jobs + committed) / 3600 > self._gpu_hours_left(watches):
            return f"The budget of {budget.gpu_hours:g} GPU-hours has no room for another job."
        if sum(seconds for _, seconds in jobs) > self._seconds_left():
            return f"The budget of {budget.hours:g} hours has no room for another job."
        return None

    def _duration_s(self, candidate: Candidate, history: History, steps: int) -> float:
        startups = [job.startup_s for job in history if job.startup_s is not None]
        step_s = self._search.expected_step_time_s(candidate, history) or 0
        return statistics.median(startups or [0]) + min(steps, self._steps) * step_s

    def _gpu_hours_left(self, watches: Sequence[Watch]) -> float:
        spent = self._study.gpu_hours + sum(watch.gpu_hours for watch in watches)
        return (self._spec.search.budget.gpu_hours or math.inf) - spent

    def _seconds_left(self) -> float:
        return ((self._spec.search.budget.hours or math.inf) - self._study.state.hours) * 3600
