"""What to launch next: a retry, a starting point, the search's choice, or a leader again."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nemo_tune.measure import CAUSES
from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.policy import reruns
from nemo_tune.policy.budget import Budget
from nemo_tune.policy.confirmation import finalists
from nemo_tune.policy.evidence import Evidence
from nemo_tune.policy.review import Review
from nemo_tune.policy.switches import Suspicion, suspicions
from nemo_tune.run.monitor import Watch
from nemo_tune.run.objective import Foresee
from nemo_tune.search import Ended, Experience, Observation, search_for
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record, StoredStudy

_LONG_SEARCH = 10  # candidates. A slow node makes a cluster look erratic, and so prolongs a search
_MOST_RECHECKS = 2
_MOST_RECHECKS_WITH_A_SLOW_NODE = 8


@dataclass(frozen=True)
class Launch:
    candidate: Candidate
    role: Role = Role.SEARCH
    time_limit_s: int | None = None
    waiting_number: int | None = None  # of the enqueued trial that it becomes


class Scheduler:
    """Its answers follow from the stored trials alone, so a new driver goes on where one died."""

    def __init__(
        self, space: Space, study: StoredStudy, queues_jobs: bool, foresee: Foresee | None = None
    ) -> None:
        self._space, self._spec, self._study = space, space.spec, study
        self._queues_jobs, self._foresee = queues_jobs, foresee
        self.evidence = Evidence(space, study)
        self._review = Review()
        self._suspicions: list[Suspicion] = []
        self._dropped: set[str] = set()
        self._search_in(space)

    @property
    def slow_nodes(self) -> tuple[str, ...]:
        return self._review.slow_nodes

    def look_over(self) -> Review:
        """Take in the trials that have ended. Returns what the study should keep of that."""
        self._review = review = self.evidence.review()
        self._suspicions = suspicions(self._space, self._study.records, self.evidence.candidate)
        proved = [suspicion for suspicion in self._suspicions if suspicion.is_proved]
        if (dropped := {s for suspicion in proved for s in suspicion.switches}) != self._dropped:
            self._dropped = dropped
            self._search_in(self._space.dropping(dropped))
        # What such a switch has killed says nothing of its layout.
        victims = {
            record.number
            for record in self._study.records
            if dropped and record.blame and not record.steps_run
            if self._can_go_without(self.evidence.candidate(record))
        }
        return dataclasses.replace(
            review,
            spoiled=review.spoiled | victims,
            findings=(*review.findings, *map(str, proved)),
            doubts=(*review.doubts, *self._unproved_losses()),
        )

    def switch_to_try(self) -> Launch | None:
        """Settings that crashed, without the default switches that may be to blame."""
        tried = {record.resolved for record in reruns.counted(self._study)}
        waiting = (s.without for s in self._suspicions if s.without.resolved not in tried)
        return next(map(Launch, waiting), None)

    def next(self, running: Mapping[int, Watch]) -> Launch | Ended | None:
        """None: wait for the jobs that run."""
        history, watches = self.evidence.history(running), list(running.values())
        choice = (
            self._retry()
            or self._enqueued()
            or self.switch_to_try()
            or self._choose(history, is_idle=not running)
        )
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

    def unfinished(self) -> list[str]:
        """A doubt, if the study has ended while a contender still waits for its job."""
        launch = self._second_try()
        waiting = launch.candidate if launch else self.search.finalist(self.evidence.history({}))
        if not (waiting and self._study.winner):
            return []
        return [f"The study ended before it could measure {waiting.settings}, which may be faster."]

    def _can_go_without(self, candidate: Candidate) -> bool:
        """Whether it has dropped switches on, and is valid with them off."""
        switches = self._dropped.intersection(self._space.default_switches(candidate))
        return bool(switches and self._space.without(candidate, *switches))

    def _search_in(self, space: Space) -> None:
        state = self._study.state
        self.search = search_for(
            space, state.metrics, Experience.of(state.experience), self._foresee
        )
        self.budget = Budget(self._spec, self._study, self.search, self._queues_jobs)
        starts = [
            *((candidate, Role.REQUESTED) for candidate in space.requested()),
            (space.recommended(), Role.RECOMMENDED),
            (space.baseline(), Role.BASELINE),
        ]
        self._starts = [Launch(candidate, role) for candidate, role in starts if candidate]

    def _unproved_losses(self) -> list[str]:
        """A doubt for each candidate that was given up with no proof against it."""
        records, max_retries = reruns.counted(self._study), self._spec.cluster.max_retries
        known = {record.resolved for record in records if record.step_time_s}
        last = {r.resolved: r for r in records if r.resolved not in known}
        lost = [r for r in last.values() if r.blame in (Blame.CLUSTER, Blame.SETUP)]
        spent = (s[-1] for s in reruns.streaks(records) if not reruns.may_retry(s, max_retries))
        lost += [record for record in spent if record.is_unproved and record.resolved in last]
        return [
            f"The settings of trial {record.number} were never measured, and nothing proves them "
            f"bad ({CAUSES[record.cause or 'crash'].summary})."
            for record in lost
            if known and self.evidence.allows(record)
        ]

    def _choose(self, history: list[Observation], is_idle: bool) -> Launch | Ended | None:
        launched = {job.candidate for job in history}
        most = self._spec.search.budget.trials
        may_explore = most is None or len(launched) < most
        # A starting point is measured whole, so one that a slow node spoiled runs again.
        counted = {self.evidence.candidate(record) for record in reruns.counted(self._study)}
        for start in self._starts:
            if start.candidate not in counted and (may_explore or start.candidate in launched):
                return start
        if again := self._by_default(self._review.stalled, Role.CONFIRM):
            return again
        if len(launched) >= _LONG_SEARCH and is_idle and (recheck := self._recheck()):
            return recheck
        proposal = self._untried_first(history, may_explore)
        if isinstance(proposal, Candidate):
            return Launch(proposal)
        if proposal is None:
            return None
        if not may_explore and not launched.issuperset(self._space.valid):
            proposal = Ended(f"The budget of {most} trials is spent.")
        last_looks = is_idle and (self._second_try() or self._recheck())
        return last_looks or self._confirmation() or proposal

    def _enqueued(self) -> Launch | None:
        for record in self._study.records:
            if record.outcome == Outcome.WAITING:
                candidate = self._space.completed(record.settings)
                return Launch(candidate, Role.REQUESTED, waiting_number=record.number)
        return None

    def _untried_first(
        self, history: list[Observation], may_explore: bool
    ) -> Candidate | Ended | None:
        """After a halt, try new candidates first: the crash may belong to the ones that failed."""
        records, retryable = self._study.records, self._study.state.retryable
        if retryable and not any(record.steps_run for record in records):
            crashed = (records[n] for n in retryable if records[n].cause in ("crash", "refused"))
            failed = list(map(self.evidence.observation, crashed))
            if isinstance(untried := self.search.propose(failed + history, may_explore), Candidate):
                return untried
        return self.search.propose(history, may_explore)

    def _open_streaks(self, records: list[Record]) -> list[reruns.Streak]:
        return [
            streak
            for streak in reruns.streaks(records)
            if reruns.may_retry(streak, self._spec.cluster.max_retries)
            and self.evidence.allows(streak[-1])
        ]

    def _retry(self) -> Launch | None:
        records = reruns.counted(self._study)
        for streak in self._open_streaks(records):
            if reruns.is_urgent(streak, records):
                cut_short = [r.time_limit_s or 0 for r in streak if r.cause == "time_limit"]
                limit_s = (self._spec.cluster.time or 4 * max(cut_short)) if cut_short else None
                return Launch(self.evidence.candidate(streak[-1]), streak[-1].role, limit_s)
        return None

    def _second_try(self) -> Launch | None:
        """A candidate whose failure is unexplained, if the search would go on but for that."""
        records = reruns.counted(self._study)
        waiting = {
            self.evidence.candidate(streak[-1]): streak[-1].role
            for streak in self._open_streaks(records)
            if not reruns.is_common(streak, records)
        }
        if not waiting:
            return None
        history = self.evidence.history({}, without=waiting)
        if not isinstance(choice := self.search.propose(history), Candidate):
            return None
        if choice not in waiting:
            choice = min(waiting, key=lambda c: self.search.expected_step_time_s(c, history) or 0)
        return Launch(choice, waiting[choice])

    def _recheck(self) -> Launch | None:
        done = {r.resolved for r in self._study.records if r.role == Role.RECHECK}
        if len(done) < (_MOST_RECHECKS_WITH_A_SLOW_NODE if self.slow_nodes else _MOST_RECHECKS):
            return self._by_default(self._review.unchecked, Role.RECHECK)
        return None

    def _confirmation(self) -> Launch | None:
        if count := self._spec.search.confirm:
            records, metrics = reruns.counted(self._study), self._study.state.metrics
            return self._again(finalists(records, metrics, self.evidence)[:count], Role.CONFIRM)
        return self._by_default(self._review.close, Role.CONFIRM)

    def _by_default(self, records: Iterable[Record], role: Role) -> Launch | None:
        """Unless `search.confirm` is 0, or the study began before this was the default."""
        is_on = self._spec.search.confirm != 0 and self._spec.expert_defaults
        return self._again(records, role) if is_on else None

    def _again(self, records: Iterable[Record], role: Role) -> Launch | None:
        """The first of these that has not had a job in this role."""
        tried = (r for r in self._study.records if r.outcome != Outcome.CANCELLED or r.blame)
        done = {record.resolved for record in tried if record.role == role}
        waiting = (record for record in records if record.resolved not in done)
        return next((Launch(self.evidence.candidate(record), role) for record in waiting), None)
