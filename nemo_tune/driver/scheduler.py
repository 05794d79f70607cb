"""What to launch next: a retry, the baseline, the search's choice, or a finalist again."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nemo_tune.driver import reruns
from nemo_tune.driver.budget import Budget
from nemo_tune.driver.monitor import Watch
from nemo_tune.driver.result import metric_values, speeds_of
from nemo_tune.metrics import CUSTOM, sign_of
from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.search import Ended, Observation, make_search
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.ranking import ranked

_CLOSE_RUNNER_UP = 0.05  # a stopped candidate this near the best counts as a finalist


@dataclass(frozen=True)
class Launch:
    candidate: Candidate
    role: Role = Role.SEARCH
    time_limit_s: int | None = None


class Scheduler:
    """Its answers follow from the stored trials alone, so a new driver goes on where one died."""

    def __init__(self, space: Space, study: StoredStudy, queues_jobs: bool) -> None:
        self._space, self._spec, self._study = space, space.spec, study
        self._baseline = space.baseline()
        self._allowed = {*space.valid, self._baseline}
        self._candidates: dict[int, Candidate] = {}
        self.search = make_search(
            self._spec,
            space.valid,
            choices=space.choices,
            judge_settings=space.judge,
            custom_objective=study.state.metrics == [CUSTOM.name],
        )
        self.budget = Budget(self._spec, study, self.search, queues_jobs)

    def candidate(self, record: Record) -> Candidate:
        if record.number not in self._candidates:
            candidate = self._space.candidate(record.settings)
            if candidate.nodes != (nodes := record.resolved.get("nodes", candidate.nodes)):
                # It ran before the study swept the nodes.
                candidate = self._space.candidate(Settings({**record.settings, "nodes": nodes}))
            self._candidates[record.number] = candidate
        return self._candidates[record.number]

    def allows(self, record: Record) -> bool:
        return self.candidate(record) in self._allowed

    def history(self, running: Mapping[int, Watch]) -> list[Observation]:
        records = [record for record in reruns.counted(self._study) if record.role != Role.CONFIRM]
        given_up = {
            streak[-1].number
            for streak in reruns.lost_to_cluster(records)
            if not self._may_retry(streak)
        }
        return [
            self.observation(record, running.get(record.number))
            for record in records
            if record.blame != Blame.CLUSTER or record.number in given_up
        ]

    def observation(self, record: Record, watch: Watch | None = None) -> Observation:
        seen: Any = watch.log if watch else record
        startup_s = record.startup_s
        if watch and seen.step_times:
            startup_s = max(
                0.0, watch.status.elapsed_s - seen.steps_run * min(seen.step_times.values())
            )
        return Observation(
            candidate=self.candidate(record),
            outcome=Outcome.FAILED
            if record.blame in (Blame.CLUSTER, Blame.SETUP)
            else record.outcome,
            values=record.values,
            step_time_s=record.step_time_s,
            step_times=seen.step_times,
            peak_memory_gb=seen.peak_memory_gb,
            startup_s=startup_s,
        )

    def next(self, running: Mapping[int, Watch]) -> Launch | Ended | None:
        """None: wait for the jobs that run."""
        history, watches = self.history(running), list(running.values())
        choice = self._retry() or self._choose(history)
        if isinstance(choice, Launch) and (
            shortage := self.budget.shortage(choice.candidate, history, watches)
        ):
            finalist = None if running else self.search.finalist(history)
            if not finalist or self.budget.shortage(finalist, history, watches):
                return None if running else Ended(shortage)
            choice = Launch(finalist)
        if isinstance(choice, Launch) and not choice.time_limit_s:
            limit_s = self.budget.time_limit_s(choice.candidate, history)
            return dataclasses.replace(choice, time_limit_s=limit_s)
        return None if isinstance(choice, Ended) and running else choice

    def _retry(self) -> Launch | None:
        for streak in reruns.lost_to_cluster(reruns.counted(self._study)):
            if self._may_retry(streak) and self.allows(last := streak[-1]):
                cut_short = [r.time_limit_s or 0 for r in streak if r.cause == "time_limit"]
                limit_s = (self._spec.cluster.time or 4 * max(cut_short)) if cut_short else None
                return Launch(self.candidate(last), last.role, limit_s)
        return None

    def _may_retry(self, streak: list[Record]) -> bool:
        # A time limit that we chose too short uses up none of the user's retries.
        is_ours = any(record.cause == "time_limit" for record in streak)
        return len(streak) - is_ours <= self._spec.cluster.max_retries

    def _choose(self, history: list[Observation]) -> Launch | Ended | None:
        launched = {job.candidate for job in history}
        most = self._spec.search.budget.trials
        may_explore = most is None or len(launched) < most
        if self._baseline and may_explore and self._baseline not in launched:
            return Launch(self._baseline, Role.BASELINE)
        proposal = self._untried_first(history, may_explore)
        if isinstance(proposal, Candidate):
            return Launch(proposal)
        if proposal is None:
            return None
        if not may_explore and not launched.issuperset(self._space.valid):
            proposal = Ended(f"The budget of {most} trials is spent.")
        return self._confirmation() or proposal

    def _untried_first(
        self, history: list[Observation], may_explore: bool
    ) -> Candidate | Ended | None:
        """After a halt, try new candidates first: the crash may belong to the ones that failed."""
        records, retryable = self._study.records, self._study.state.retryable
        if retryable and not any(record.steps_run for record in records):
            failed = [
                self.observation(records[n]) for n in retryable if records[n].cause == "crash"
            ]
            if isinstance(untried := self.search.propose(failed + history, may_explore), Candidate):
                return untried
        return self.search.propose(history, may_explore)

    def _confirmation(self) -> Launch | None:
        records = [record for record in reruns.counted(self._study) if self.allows(record)]
        confirmed = {record.resolved for record in records if record.role == Role.CONFIRM}
        finalists = self._finalists([record for record in records if record.role != Role.CONFIRM])
        waiting = (r for r in finalists[: self._spec.search.confirm] if r.resolved not in confirmed)
        return next((Launch(self.candidate(record), Role.CONFIRM) for record in waiting), None)

    def _finalists(self, records: list[Record]) -> list[Record]:
        """The measured candidates, and those stopped close behind them, best first."""
        metrics = self._study.state.metrics
        standings = ranked(records, metrics) if self._spec.search.confirm else []
        costs = {s.resolved: (sign_of(metrics[0]) * s.values[0], s.records[0]) for s in standings}
        best = min((cost for cost, _ in costs.values()), default=None)
        for record in records:
            if best and record.outcome == Outcome.STOPPED and record.screened_step_time_s:
                figures = speeds_of(self.candidate(record), record.screened_step_time_s)
                value = metric_values(dataclasses.replace(record, **figures), metrics)[0]
                if (cost := sign_of(metrics[0]) * value) <= best + _CLOSE_RUNNER_UP * abs(best):
                    costs.setdefault(record.resolved, (cost, record))
        return [record for _, record in sorted(costs.values(), key=lambda pair: pair[0])]
