"""The stored trials, as the search is shown them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from nemo_tune.outcomes import Outcome, Role
from nemo_tune.policy import reruns
from nemo_tune.search import Observation
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy

# By their numbers: the trials that run, each with what its job has shown and cost so far.
Running = Mapping[int, Record]

_REPEATS = (Role.CONFIRM, Role.RECHECK)


class Evidence:
    def __init__(self, space: Space, study: StoredStudy) -> None:
        self._space, self._study = space, study
        self._candidates: dict[int, Candidate] = {}
        self._observations: dict[int, tuple[Record, Observation]] = {}
        self.slowed: Mapping[int, float] = {}  # trial: the factor of its slow node

    def candidate(self, record: Record) -> Candidate:
        if record.number not in self._candidates:
            candidate = self._space.candidate(record.settings)
            nodes = record.resolved.get("nodes", candidate.nodes)
            if candidate.nodes != nodes:  # it ran before the study swept the nodes
                candidate = self._space.candidate(Settings(record.settings, nodes=nodes))
            self._candidates[record.number] = candidate
        return self._candidates[record.number]

    def allows(self, record: Record) -> bool:
        """Whether the trial's settings may still run, and win."""
        candidate = self.candidate(record)
        if self._space.holds(candidate):
            return True
        kept = self._study.state.kept_trials
        records = self._study.records
        admitted = {r.resolved for r in records if r.role == Role.REQUESTED or r.number in kept}
        return record.resolved in admitted and not self._space.rejection(candidate)

    def history(self, running: Running, without: Collection[Candidate] = ()) -> list[Observation]:
        """Each job that tells the search something. Failures of `without` are left out."""
        records, max_retries = self._study.counted, self._space.spec.cluster.max_retries
        # The search is not shown a failure that is about to be retried, or that a retry has undone.
        shown_failures = {
            streak[-1].number
            for streak in reruns.streaks(records)
            if not (reruns.may_retry(streak, max_retries) and reruns.is_urgent(streak, records))
            if self.candidate(streak[-1]) not in without
        }
        tried = {r.resolved for r in records if r.role not in _REPEATS and not r.is_open_failure}
        jobs = [
            self.observation(running.get(record.number, record))
            for record in records
            if not record.is_open_failure or record.number in shown_failures
            if record.role not in _REPEATS or record.step_time_s or record.resolved not in tried
        ]
        # A job on a slow node still shows whether its settings are worth another.
        screens = {job.candidate: job for job in map(self._on_healthy_nodes, self.slowed)}
        known = {job.candidate for job in jobs if job.outcome != Outcome.RUNNING}
        return [job for job in screens.values() if job.candidate not in known] + jobs

    def observation(self, record: Record) -> Observation:
        """Kept while the record stays the same, with all that was worked out from its steps."""
        kept = self._observations.get(record.number)
        if not kept or kept[0] is not record:
            kept = record, Observation.of(record, self.candidate(record))
            self._observations[record.number] = kept
        return kept[1]

    def _on_healthy_nodes(self, number: int) -> Observation:
        """What the slowed trial would have shown there, as a job that was stopped."""
        job, factor = self.observation(self._study.records[number]), self.slowed[number]
        times = {step: time / factor for step, time in job.step_times.items()}
        return replace(
            job, outcome=Outcome.STOPPED, values=None, step_time_s=None, step_times=times
        )
