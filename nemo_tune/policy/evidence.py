"""The stored trials, as the search and the review are shown them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from nemo_tune.metrics import by_time
from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.policy import reruns
from nemo_tune.policy.review import Review, TrainedJob, review, run_of
from nemo_tune.run.monitor import Watch
from nemo_tune.search import Observation
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy

REPEATS = (Role.CONFIRM, Role.RECHECK)


class Evidence:
    def __init__(self, space: Space, study: StoredStudy) -> None:
        self._space, self._study = space, study
        self._candidates: dict[int, Candidate] = {}
        self._runs: dict[int, TrainedJob | None] = {}
        self._slowed: Mapping[int, float] = {}

    def candidate(self, record: Record) -> Candidate:
        if record.number not in self._candidates:
            candidate = self._space.candidate(record.settings)
            if candidate.nodes != (nodes := record.resolved.get("nodes", candidate.nodes)):
                # It ran before the study swept the nodes.
                candidate = self._space.candidate(Settings({**record.settings, "nodes": nodes}))
            self._candidates[record.number] = candidate
        return self._candidates[record.number]

    def allows(self, record: Record) -> bool:
        """Whether the trial's settings may still run, and win."""
        candidate = self.candidate(record)
        if self._space.holds(candidate):
            return True
        enqueued = (r.resolved for r in self._study.records if r.role == Role.REQUESTED)
        return record.resolved in enqueued and not self._space.rejection(candidate)

    def review(self) -> Review:
        state, retryable = self._study.state, set(self._study.state.retryable)
        for record in self._study.records:
            if record.number not in self._runs and record.state.is_finished():
                self._runs[record.number] = self._run(record) if record.is_launched else None
        runs = [
            run for number, run in sorted(self._runs.items()) if run and number not in retryable
        ]
        found = review(self._study, runs, by_time(state.metrics))
        self._slowed = found.slowed
        return found

    def history(
        self, running: Mapping[int, Watch], without: Collection[Candidate] = ()
    ) -> list[Observation]:
        """Each job that tells the search something. Failures of `without` are left out."""
        records, max_retries = reruns.counted(self._study), self._space.spec.cluster.max_retries
        # The search is not shown a failure that is about to be retried, or that a retry has undone.
        standing = {
            streak[-1].number
            for streak in reruns.streaks(records)
            if not (reruns.may_retry(streak, max_retries) and reruns.is_urgent(streak, records))
            and self.candidate(streak[-1]) not in without
        }
        tried = {r.resolved for r in records if r.role not in REPEATS and not r.is_open_failure}
        sound = [
            self.observation(record, running.get(record.number))
            for record in records
            if not record.is_open_failure or record.number in standing
            if record.role not in REPEATS or record.step_time_s or record.resolved not in tried
        ]
        # A job on a slow node still shows whether its settings are worth another.
        screens = {job.candidate: job for job in map(self._as_screen, self._slowed)}
        known = {job.candidate for job in sound if job.outcome != Outcome.RUNNING}
        return [*(job for job in screens.values() if job.candidate not in known), *sound]

    def observation(self, record: Record, watch: Watch | None = None) -> Observation:
        seen: Any = watch.log if watch else record
        startup_s = record.startup_s
        if watch and seen.step_times:
            training_s = seen.steps_run * min(seen.step_times.values())
            startup_s = max(0.0, watch.status.elapsed_s - training_s)
        is_not_its_own = record.blame in (Blame.CLUSTER, Blame.SETUP)
        return Observation(
            candidate=self.candidate(record),
            outcome=Outcome.FAILED if is_not_its_own else record.outcome,
            values=record.values,
            step_time_s=record.step_time_s,
            step_times=seen.step_times,
            peak_memory_gb=seen.peak_memory_gb,
            startup_s=startup_s,
        )

    def _as_screen(self, number: int) -> Observation:
        """What the trial would have shown on healthy nodes, as a job that was stopped."""
        job, factor = self.observation(self._study.records[number]), self._slowed[number]
        times = {step: time / factor for step, time in job.step_times.items()}
        return replace(
            job, outcome=Outcome.STOPPED, values=None, step_time_s=None, step_times=times
        )

    def _run(self, record: Record) -> TrainedJob | None:
        metric, first_step = self._study.state.metrics[0], self._space.spec.objective.steps[0]
        return run_of(record, self.candidate(record), self.allows(record), metric, first_step)
