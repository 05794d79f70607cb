"""What a running study should still cost, and what `plan` said of all of it."""

from dataclasses import replace
from functools import cached_property
from math import inf
from statistics import fmean

from nemo_tune.outcomes import Outcome
from nemo_tune.policy.price import Bill, price_of
from nemo_tune.run.progress import JobProgress, Progress
from nemo_tune.space import Space
from nemo_tune.storage import StoredStudy, StudyState

_BEFORE_ANY_JOB = ("metrics", "spec", "defaults", "baseline", "groups", "experience", "own_sampler")


class Outlook:
    def __init__(self, space: Space, study: StoredStudy) -> None:
        self._space, self._study = space, study
        self._price: Bill | None = None
        self._priced_after: int | None = None  # so many trials had ended

    def added_to(self, progress: Progress) -> Progress:
        """The price takes seconds, so it is worked out again only when a trial has ended."""
        ended = sum(progress.outcomes.values())
        if ended != self._priced_after:
            price = price_of(self._space, self._study)
            self._price, self._priced_after = price.likely if price else None, ended
        progress = replace(progress, planned_gpu_hours=self._planned_gpu_hours)
        rest = self._price or self._like_the_jobs_so_far(progress.jobs)
        if not rest:
            return progress
        # Both count each running job whole.
        gpu_hours = rest.gpu_hours - sum(job.gpu_hours for job in progress.jobs)
        hours = rest.hours - fmean([job.hours for job in progress.jobs] or [0])
        budget = self._space.spec.search.budget
        gpu_hours = min(gpu_hours, (budget.gpu_hours or inf) - progress.gpu_hours)
        hours = min(hours, (budget.hours or inf) - self._study.state.hours)
        return replace(
            progress, remaining_gpu_hours=max(0.0, gpu_hours), remaining_hours=max(0.0, hours)
        )

    @cached_property
    def _planned_gpu_hours(self) -> float | None:
        state = StudyState(**{name: getattr(self._study.state, name) for name in _BEFORE_ANY_JOB})
        price = price_of(self._space, StoredStudy(self._study.name, state, []))
        return price.likely.gpu_hours if price else None

    def _like_the_jobs_so_far(self, running: list[JobProgress]) -> Bill | None:
        """For a model of no known shape, which has no estimates: each candidate gets one job."""
        spec, attempts = self._space.spec, self._study.attempts
        ended = [r for r in attempts if r.outcome != Outcome.RUNNING and r.gpus]
        running_hours = [_whole_hours(job, spec.objective.steps[1]) for job in running]
        seen = [r.gpu_hours / r.gpus for r in ended] or list(filter(None, running_hours))
        if not seen:
            return None
        wanted = min(len(self._space.valid), spec.search.budget.trials or inf)
        untried = max(0, wanted - len({record.resolved for record in attempts}))
        job_hours = untried * fmean(seen) + sum(hours or fmean(seen) for hours in running_hours)
        jobs, gpus = untried + len(running), fmean(record.gpus for record in attempts)
        at_once = max(1, min(spec.search.parallel, jobs))
        return Bill(job_hours * gpus, jobs, job_hours / at_once)


def _whole_hours(job: JobProgress, last_step: int) -> float | None:
    if job.step is None or job.step_time_s is None:
        return None
    return job.hours + max(0, last_step - job.step) * job.step_time_s / 3600
