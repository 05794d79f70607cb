"""Take the scheduler through the rest of a study in memory, with made-up jobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev

from nemo_tune.metrics import PEAK_MEMORY, cost_per_second, is_timed, sign_of
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.policy.scheduler import Launch, Scheduler
from nemo_tune.search.cost import WARM_UP_STEPS
from nemo_tune.search.steps import screened_step_time_s
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record, StoredStudy

_LOOKS = (3, 6, 8, 11, 16, 24, 40)  # the steps after which a job may be stopped


@dataclass(frozen=True)
class MadeUpJob:
    step_times: Sequence[float]  # none if it runs out of memory
    peak_memory_gb: float | None = None


class Simulation:
    def __init__(
        self,
        space: Space,
        study: StoredStudy,
        job_of: Callable[[Candidate], MadeUpJob],
        startup_s: float,
        only: Sequence[Candidate] | None = None,
    ) -> None:
        """`study` is left as it is. Its running trials start over."""
        self.study = replace(study, records=list(study.records))
        self.ending = ""
        self._spec, self._job_of, self._startup_s = space.spec, job_of, startup_s
        self._scheduler = Scheduler(space, self.study, queues_jobs=False, only=only)
        self._running = {r.number: r for r in study.records if r.outcome == Outcome.RUNNING}

    def run(self, most_jobs: int) -> list[Record]:
        """Returns the trials that it ended, the oldest first."""
        ended: list[Record] = []
        self._scheduler.review()
        while len(ended) < most_jobs and not self._scheduler.budget.spent({}):
            self._launch()
            if not self._running:
                break
            record = self._finished(self._running[min(self._running)])
            del self._running[record.number]
            self.study.records[record.number] = record
            self.study.spend(hours=record.gpu_hours / record.gpus / self._spec.search.parallel)
            ended.append(record)
        return ended

    def _launch(self) -> None:
        records = self.study.records
        while len(self._running) < self._spec.search.parallel:
            choice = self._scheduler.next(self._running)
            if not isinstance(choice, Launch):
                self.ending = choice.reason if choice else ""
                return
            candidate, number = choice.candidate, choice.waiting_number
            record = Record(
                len(records) if number is None else number,
                candidate.settings,
                candidate.resolved,
                role=choice.role,
                gpus=candidate.gpus,
            )
            records[record.number : record.number + 1] = [record]
            self._running[record.number] = record

    def _finished(self, record: Record) -> Record:
        candidate = self._scheduler.evidence.candidate(record)
        job = self._job_of(candidate)
        if not job.step_times:
            gpu_hours = record.gpus * self._startup_s / 3600
            return replace(record, outcome=Outcome.OOM, blame=Blame.SETTINGS, gpu_hours=gpu_hours)
        first, last = self._spec.objective.steps
        for steps in (look for look in _LOOKS if look < last):
            record = self._after(steps, record, job)
            if self._scheduler.reason_to_stop(record, self._running | {record.number: record}):
                screened_s = screened_step_time_s(record.step_times)
                return replace(record, outcome=Outcome.STOPPED, screened_step_time_s=screened_s)
        window = job.step_times[first : last + 1]
        step_time_s = fmean(window)
        values = [
            (step_time_s * cost_per_second(metric, candidate)) ** sign_of(metric)
            if is_timed(metric)
            else (metric == PEAK_MEMORY.name and job.peak_memory_gb) or step_time_s
            for metric in self.study.state.metrics
        ]
        return replace(
            self._after(last + 1, record, job),
            outcome=Outcome.OK,
            values=tuple(values),
            step_time_s=step_time_s,
            spread_s=pstdev(window),
            steps_counted=len(window),
        )

    def _after(self, steps: int, record: Record, job: MadeUpJob) -> Record:
        seconds = self._startup_s + (steps + WARM_UP_STEPS) * job.step_times[-1]
        return replace(
            record,
            steps_run=steps,
            step_times=dict(enumerate(job.step_times[:steps])),
            startup_s=self._startup_s,
            peak_memory_gb=job.peak_memory_gb,
            gpu_hours=record.gpus * seconds / 3600,
        )
