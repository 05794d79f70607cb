"""What to launch next: a retry, a starting point, the search's choice, or a leader again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from optuna.samplers import BaseSampler

from nemo_tune.findings import Finding, Kind, finding
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.policy import repeats, reruns
from nemo_tune.policy.budget import Budget
from nemo_tune.policy.costs import Costs
from nemo_tune.policy.evidence import Evidence, Running
from nemo_tune.policy.review import Review, review
from nemo_tune.policy.switches import Suspicion, suspicions
from nemo_tune.search import Ended, Experience, Foresee, Observation, search_for
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record, StoredStudy

_HOPELESS = 3  # times the slowest step time so far
_LONG_SEARCH = 10  # candidates. A slow node makes a cluster look erratic, and so prolongs a search


@dataclass(frozen=True)
class Launch:
    candidate: Candidate
    role: Role = Role.SEARCH
    time_limit_s: int | None = None
    waiting_number: int | None = None  # of the enqueued trial that it becomes


class Scheduler:
    """Its answers follow from the stored trials alone, so a new driver goes on where one died."""

    def __init__(
        self,
        space: Space,
        study: StoredStudy,
        queues_jobs: bool,
        foresee: Foresee | None = None,
        only: Sequence[Candidate] | None = None,
        sampler: BaseSampler | None = None,
    ) -> None:
        """With `only`, the search sees those in place of the space's valid candidates."""
        self._space, self._spec, self._study = space, space.spec, study
        self._queues_jobs, self._foresee, self._only = queues_jobs, foresee, only
        self._sampler = sampler
        self.evidence = Evidence(space, study)
        metric, window_start = study.state.metrics[0], space.spec.objective.steps[0]
        self._costs = Costs(metric, window_start, self.evidence.candidate)
        self._review = Review()
        self._suspicions: list[Suspicion] = []
        self._dropped: set[str] = set()
        self._search_in(space)

    @property
    def bad_nodes(self) -> tuple[str, ...]:
        return self._review.bad_nodes

    def review(self) -> Review:
        """Take in the trials that have ended. Returns what the study should keep of that."""
        self._review = review(self._study, self._costs, self.evidence.candidate)
        self.evidence.slowed = dict(self._review.slowed)
        return self._review + self._review_switches() + self._review_failures()

    def next(self, running: Running) -> Launch | Ended | None:
        """None: wait for the jobs that run."""
        history = self.evidence.history(running)
        choice = (
            self._urgent_retry()
            or self._enqueued()
            or self._test_of_switches()
            or self._choose(history, is_idle=not running)
        )
        if not isinstance(choice, Launch):
            return None if running else choice
        if shortage := self.budget.shortage(choice.candidate, history, running):
            if running:
                return None
            finalist = self.search.finalist(history)
            if not finalist or self.budget.shortage(finalist, history, running):
                return Ended(shortage)
            choice = Launch(finalist)
        limit_s = choice.time_limit_s or self.budget.time_limit_s(choice.candidate, history)
        return replace(choice, time_limit_s=limit_s)

    def reason_to_stop(self, record: Record, running: Running) -> str | None:
        """A sentence, if this running trial should be cancelled now."""
        if not self._spec.search.early_stop or record.role == Role.CONFIRM:
            return None
        job, history = self.evidence.observation(record), self.evidence.history(running)
        is_first = sum(r.resolved == record.resolved for r in self._study.counted) == 1
        if record.role == Role.RECHECK or (is_first and record.role != Role.SEARCH):
            # It is judged as if it were new.
            history = [other for other in history if other.candidate != job.candidate]
        return self.search.reason_to_stop(job, history)

    def reason_to_end(self, running: Running) -> str | None:
        """A sentence, if the study must end now, whatever still runs."""
        has_hope = any(record.steps_run for record in running.values()) or self._test_of_switches()
        fatal = None if has_hope else reruns.repeated_startup_error(self._study)
        if fatal:
            return (
                f"Halted: {reruns.HALT_AFTER} trials died of one error before any had trained. "
                f"{fatal.reason}"
            )
        return self.budget.spent(running)

    def doubts_at_end(self) -> list[Finding]:
        """A doubt, if the study has ended while a contender still waits for its job."""
        retry = self._retry_of_unexplained()
        waiting = retry.candidate if retry else self.search.finalist(self.evidence.history({}))
        if not (waiting and self._study.winner):
            return []
        return [finding(Kind.CONTENDER_LEFT, settings=str(waiting.settings))]

    def _search_in(self, space: Space) -> None:
        study = self._study
        experience = Experience.of(study.state.experience)
        metrics, foresee = study.state.metrics, self._foresee
        self.search = search_for(
            space, metrics, experience, foresee, self._only, lambda: study.safety, self._sampler
        )
        self.budget = Budget(self._spec, study, self.evidence, self.search, self._queues_jobs)
        starts = [
            *((candidate, Role.REQUESTED) for candidate in space.requested()),
            (space.recommended(), Role.RECOMMENDED),
            (space.baseline(), Role.BASELINE),
        ]
        self._starts = [Launch(candidate, role) for candidate, role in starts if candidate]

    def _review_switches(self) -> Review:
        """Go on without the default switches that are proved to crash jobs."""
        self._suspicions = suspicions(self._space, self._study.records, self.evidence.candidate)
        proved = [suspicion for suspicion in self._suspicions if suspicion.is_proved]
        dropped = {switch for suspicion in proved for switch in suspicion.switches}
        if dropped != self._dropped:
            self._dropped = dropped
            self._search_in(self._space.dropping(dropped))
        # What such a switch has killed says nothing of its layout.
        spoiled = [r.number for r in self._study.records if self._failed_by_switch(r)]
        return Review(spoiled=tuple(spoiled), findings=tuple(map(Suspicion.as_finding, proved)))

    def _failed_by_switch(self, record: Record) -> bool:
        """Whether it died at its start with dropped switches on, and is valid with them off."""
        if not (self._dropped and record.blame) or record.steps_run:
            return False
        candidate = self.evidence.candidate(record)
        switches = self._dropped.intersection(self._space.default_switches(candidate))
        return bool(switches and self._space.without(candidate, *switches))

    def _review_failures(self) -> Review:
        lost = reruns.lost_without_proof(self._study.contenders, self._spec.cluster.max_retries)
        doubts = [finding(Kind.NEVER_MEASURED, trial=r.number, cause=r.cause) for r in lost]
        return Review(doubts=tuple(doubts))

    def _choose(self, history: list[Observation], is_idle: bool) -> Launch | Ended | None:
        launched = {job.candidate for job in history}
        most = self._spec.search.budget.trials
        may_explore = most is None or len(launched) < most
        # Speed-ups are told against the starting points, so a spoiled one runs again.
        counted = set(map(self.evidence.candidate, self._study.counted))
        for start in self._starts:
            if start.candidate not in counted and (may_explore or start.candidate in launched):
                return start
        again = self._repeat(repeats.to_confirm(self._study, self._review.stalled), Role.CONFIRM)
        if not again and is_idle and len(launched) >= _LONG_SEARCH:
            again = self._recheck()
        if again:
            return again
        proposal = self._proposal(history, may_explore)
        if not isinstance(proposal, Ended):
            return Launch(proposal) if proposal else None
        if not may_explore and not launched.issuperset(self._space.valid):
            proposal = Ended(f"The budget of {most} trials is spent.")
        final_check = (self._retry_of_unexplained() or self._recheck()) if is_idle else None
        return final_check or self._confirmation() or proposal

    def _proposal(self, history: list[Observation], may_explore: bool) -> Candidate | Ended | None:
        """After a halt, new candidates come first: the crash may belong to those that failed."""
        records, retryable = self._study.records, self._study.state.retryable
        if retryable and not any(record.steps_run for record in records):
            crashed = [records[n] for n in retryable if records[n].cause in ("crash", "refused")]
            failures = list(map(self.evidence.observation, crashed))
            untried = self.search.propose(failures + history, may_explore)
            if isinstance(untried, Candidate):
                return untried
        return self.search.propose(history, may_explore)

    def _enqueued(self) -> Launch | None:
        for record in self._study.records:
            if record.outcome == Outcome.WAITING:
                candidate = self._space.completed(record.settings)
                return Launch(candidate, Role.REQUESTED, waiting_number=record.number)
        return None

    def _test_of_switches(self) -> Launch | None:
        """Settings that crashed, without the default switches that may be to blame."""
        for suspicion in self._suspicions:
            if all(record.resolved != suspicion.without.resolved for record in self._study.counted):
                return Launch(suspicion.without)
        return None

    def _open_streaks(self) -> list[reruns.Streak]:
        streaks = reruns.streaks(self._study.contenders)
        return [each for each in streaks if reruns.may_retry(each, self._spec.cluster.max_retries)]

    def _urgent_retry(self) -> Launch | None:
        for streak in self._open_streaks():
            if reruns.is_urgent(streak, self._study.counted):
                too_short = [r.time_limit_s or 0 for r in streak if r.cause == "time_limit"]
                limit_s = (self._spec.cluster.time or 4 * max(too_short)) if too_short else None
                return Launch(self.evidence.candidate(streak[-1]), streak[-1].role, limit_s)
        return None

    def _retry_of_unexplained(self) -> Launch | None:
        """A candidate whose failure is unexplained, if the search would go on but for that."""
        roles = {
            self.evidence.candidate(streak[-1]): streak[-1].role
            for streak in self._open_streaks()
            if not reruns.is_common(streak, self._study.counted)
        }
        if not roles:
            return None
        history = self.evidence.history({}, without=roles)
        choice = self.search.propose(history)
        if not isinstance(choice, Candidate):
            return None
        expected_s = {c: self.search.expected_step_time_s(c, history) or 0 for c in roles}
        if choice not in roles:
            choice = min(roles, key=expected_s.__getitem__)
        slowest_s = max((timing.value for timing in timings_of(history).values()), default=inf)
        if self._spec.search.sampler == "guided" and expected_s[choice] > _HOPELESS * slowest_s:
            return None  # even a small space owes it only one job
        return Launch(choice, roles[choice])

    def _recheck(self) -> Launch | None:
        return self._repeat(repeats.to_recheck(self._study, self._review), Role.RECHECK)

    def _confirmation(self) -> Launch | None:
        count = self._spec.search.confirm
        leaders = repeats.finalists(self._study, self._costs)[:count] if count else []
        return self._repeat(repeats.to_confirm(self._study, leaders), Role.CONFIRM)

    def _repeat(self, record: Record | None, role: Role) -> Launch | None:
        if not record or self._spec.search.confirm == 0:
            return None
        return Launch(self.evidence.candidate(record), role)
