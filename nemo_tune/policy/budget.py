"""What a job should cost: its time limit, and whether the budget has room for it."""

import math
import statistics
from dataclasses import dataclass

from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.policy.evidence import Evidence, Running
from nemo_tune.search import History, Search
from nemo_tune.search.timings import timings_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy

_LOSERS_STEPS = 15
_MARGIN = 1.05


@dataclass(frozen=True)
class Budget:
    spec: Spec
    study: StoredStudy
    evidence: Evidence
    search: Search
    queues_jobs: bool

    def time_limit_s(self, candidate: Candidate, history: History) -> int | None:
        """Short, so that backfill finds it a gap. A job that overruns it runs again with more."""
        if not self.queues_jobs:
            return None
        cluster, startups = self.spec.cluster, _startups_s(history)
        step_s = self.search.expected_step_time_s(candidate, history)
        if step_s is None or (not startups and cluster.is_cpu):
            return cluster.time or DEFAULT_TIME_LIMIT_S
        if startups:  # a node that has not seen the image starts more slowly
            needed_s = 2 * max(startups) + 300 + 2 * self._steps * step_s
        else:
            needed_s = 1200 + 3 * self._steps * step_s
        limit_s = math.ceil(needed_s / 60) * 60
        return min(limit_s, cluster.time or limit_s)

    def spent(self, running: Running) -> str | None:
        """A sentence, once a budget is used up."""
        budget = self.spec.search.budget
        if self._gpu_seconds_left(running) <= 0:
            return f"The budget of {budget.gpu_hours:g} GPU-hours is spent."
        if self._seconds_left() <= 0:
            return f"The budget of {budget.hours:g} hours is spent."
        return None

    def shortage(self, candidate: Candidate, history: History, running: Running) -> str | None:
        """A sentence, if the budget has no room for this job and then for the winner's full run."""
        budget = self.spec.search.budget
        if not (budget.gpu_hours or budget.hours):
            return None
        if not timings_of(history):
            # An estimate alone neither keeps the first job from running, nor vouches for more.
            gpus = candidate.gpus + sum(record.gpus for record in running.values())
            at_worst = gpus * (self.spec.cluster.time or DEFAULT_TIME_LIMIT_S)
            is_safe = not running or at_worst <= self._gpu_seconds_left(running)
            return None if is_safe else "The budget has no room before a job is timed."
        durations_s = self._jobs_to_come(candidate, history)
        needed = sum(each.gpus * seconds for each, seconds in durations_s.items())
        for record in running.values():
            whole = record.gpus * self._duration_s(self.evidence.candidate(record), history)
            needed += max(0, whole - record.gpu_hours * 3600)
        if needed > self._gpu_seconds_left(running):
            return f"The budget of {budget.gpu_hours:g} GPU-hours has no room for another job."
        if sum(durations_s.values()) > self._seconds_left():
            return f"The budget of {budget.hours:g} hours has no room for another job."
        return None

    @property
    def _steps(self) -> int:
        return self.spec.objective.steps[1] + 1

    def _jobs_to_come(self, candidate: Candidate, history: History) -> dict[Candidate, float]:
        """The seconds of this candidate's job, and of a full run that must follow it."""
        finalist = self.search.finalist(history)
        if not finalist:
            return {candidate: self._duration_s(candidate, history) * _MARGIN}
        if finalist == candidate:  # the room was kept for it
            return {candidate: self._duration_s(candidate, history) / _MARGIN}
        return {
            candidate: self._duration_s(candidate, history, _LOSERS_STEPS),
            finalist: self._duration_s(finalist, history) * _MARGIN,
        }

    def _duration_s(self, candidate: Candidate, history: History, steps: float = math.inf) -> float:
        step_s = self.search.expected_step_time_s(candidate, history) or 0
        return statistics.median(_startups_s(history) or [0]) + min(steps, self._steps) * step_s

    def _gpu_seconds_left(self, running: Running) -> float:
        spent = self.study.gpu_hours + sum(record.gpu_hours for record in running.values())
        return ((self.spec.search.budget.gpu_hours or math.inf) - spent) * 3600

    def _seconds_left(self) -> float:
        return ((self.spec.search.budget.hours or math.inf) - self.study.state.hours) * 3600


def _startups_s(history: History) -> list[float]:
    return [job.startup_s for job in history if job.startup_s is not None]
