"""What every sampler's search shares: the stop rule, and a winner measured over the window."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import exp, inf
from statistics import median

from nemo_tune.estimate import estimate
from nemo_tune.noise import Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.goal import Goal, Group
from nemo_tune.search.history import HISTORIES, Ended, History, Observation
from nemo_tune.search.steps import first_steps, least_step_time_s, screened_step_time_s
from nemo_tune.search.timings import job_noise, timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, Standing
from nemo_tune.storage.safety import WORTH_A_RISK

MARGIN = 0.02  # a smaller gain is not worth a job
_DOUBT = 1.5  # in errors of its screen: how much faster a stopped job may really be


class Search(ABC):
    """Says what to launch and what to stop. Its answers follow from the seed and the history."""

    def __init__(self, space: Space, goal: Goal, only: Sequence[Candidate] | None = None) -> None:
        """`only` stands in for the space's valid candidates."""
        self._space, self._spec, self._goal = space, space.spec, goal
        self._candidates = space.valid if only is None else only
        self._members = set(self._candidates)
        self._held: dict[Candidate, bool] = {}
        # Invalid settings that a sampler proposed. The driver stores some, to show their reasons.
        self.refused: list[Settings] = []

    def propose(self, history: History, may_explore: bool = True) -> Candidate | Ended | None:
        """The next candidate, or the end, or None: wait for the jobs that are running."""
        choice = self._explore(history) if may_explore else Ended("The budget is spent.")
        if isinstance(choice, Candidate):
            return choice
        if any(job.outcome == Outcome.RUNNING for job in history):
            return None
        return self.finalist(history) or choice

    def finalist(self, history: History) -> Candidate | None:
        """A stopped candidate that leads its group, or well may, and so needs its full run."""
        if not self._goal.by_time:
            return None
        return next(iter(self._needing_windows(self._waiting(history), history)), None)

    def reason_to_stop(self, running: Observation, history: History) -> str | None:
        """A sentence if the running job should be cancelled now."""
        if not self._may_stop(running, history):
            return None
        window_start = self._spec.objective.steps[0]
        least = least_step_time_s(running.step_times, window_start)
        ended = [job for job in history if job.outcome != Outcome.RUNNING]
        leader = least and self._leaders(ended).get(self._goal.group(running.candidate))
        if not (least and leader):
            return None
        candidate, best_s = leader
        if self._goal.cost(running.candidate, least) <= self._goal.cost(candidate, best_s):
            return None
        # Where the leader itself began slowly, so may this job.
        its_job = next(job for job in reversed(ended) if job.candidate == candidate)
        its_start = first_steps(its_job.step_times, max(running.step_times))
        bar_s = max(best_s, least_step_time_s(its_start, window_start) or 0)
        if self._goal.cost(running.candidate, least) <= self._goal.cost(candidate, bar_s):
            return None
        seen = screened_step_time_s(running.step_times) or least
        behind = self._goal.cost(running.candidate, seen) / self._goal.cost(candidate, best_s) - 1
        return (
            f"By step {max(running.step_times)} it took {seen:.3g} s a step, "
            f"{behind:.0%} behind the best so far."
        )

    def expected_step_time_s(self, candidate: Candidate, history: History) -> float | None:
        """Its own timing, or else its estimate, scaled as the other timings were."""
        times = {c: timing.value for c, timing in timings_of(history).items()}
        if candidate in times:
            return times[candidate]
        prior = estimate(candidate)
        if not prior:
            return median(times.values()) if times else None
        priors = {other: estimate(other) for other in times}
        ratios = [times[other] / its.step_time_s for other, its in priors.items() if its]
        return prior.step_time_s * median(ratios or [1.0])

    @abstractmethod
    def _explore(self, history: History) -> Candidate | Ended:
        """A candidate that has had no job, or why none is worth one."""

    def _waiting(self, history: History) -> list[Candidate]:
        """The candidates whose only job was stopped."""
        jobs = Counter(job.candidate for job in history)
        stopped = (job.candidate for job in history if job.outcome == Outcome.STOPPED)
        return [candidate for candidate in stopped if jobs[candidate] == 1]

    def _needing_windows(self, screened: Sequence[Candidate], history: History) -> list[Candidate]:
        """Of each group, the screened candidate that would win, or may well beat the winner."""
        timings, group = self._timings_in_space(history), self._goal.group
        whole = {job.candidate for job in history if job.outcome == Outcome.OK}
        needed = []
        for each in dict.fromkeys(map(group, screened)):
            ours = [c for c in timings if group(c) == each]
            hopeful = [c for c in ours if c in screened and c not in whole]
            if measured := [c for c in ours if c in whole]:
                # Where a safer candidate wins, a risky one must also beat the best of its like.
                fastest = min(measured, key=lambda c: self._goal.cost(c, timings[c].value))
                for rival in dict.fromkeys([self._safest(measured, history), fastest]):
                    hopeful = [c for c in hopeful if self._may_beat(c, rival, history)]
            if hopeful:
                needed.append(self._safest(hopeful, history))
        return needed

    def _may_beat(self, screened: Candidate, winner: Candidate, history: History) -> bool:
        """By a gain that is worth a job, or by being the safer of two that are close."""
        timings, safety = timings_of(history), self._goal.safety()
        ours, theirs = standing_of(screened, history), standing_of(winner, history)
        margin = self._margin(history)
        if safety.risk(ours) != safety.risk(theirs):
            margin = WORTH_A_RISK if safety.risk(ours) > safety.risk(theirs) else -WORTH_A_RISK
        to_beat = self._goal.cost(winner, timings[winner].value) * (1 - margin)
        if self._may_cost_less(screened, to_beat, history):
            return True
        has_more_room = (safety.needed_gb(ours) or inf) < (safety.needed_gb(theirs) or 0)
        return has_more_room and self._safest([winner, screened], history) == screened

    def _may_cost_less(self, screened: Candidate, cost: float, history: History) -> bool:
        """Whether its window has a fair chance to, for all that its screen shows."""
        screen = timings_of(history)[screened]
        return self._goal.cost(screened, screen.value * exp(-_DOUBT * screen.error)) < cost

    def _safest(self, timed: Sequence[Candidate], history: History) -> Candidate:
        """The one that the ranking would name, if screens were results."""
        timings = timings_of(history)
        costs = {c.resolved: self._goal.cost(c, timings[c].value) for c in timed}
        standings = [standing_of(candidate, history) for candidate in timed]
        safest = self._goal.safety().safest(standings, lambda standing: costs[standing.resolved])
        return next(c for c in timed if c.resolved == safest.resolved)

    def _margin(self, history: History) -> float:
        """The least gain that is worth a job: it matters, and can be told from the noise."""
        return max(MARGIN, 2 * job_noise(history))

    def _may_stop(self, running: Observation, history: History) -> bool:
        """A log that reaches the window's last step but one is a whole measurement."""
        if not (self._goal.by_time and self._spec.search.early_stop):
            return False
        has_run_before = any(
            job.candidate == running.candidate for job in history if job.outcome != Outcome.RUNNING
        )
        step = max(running.step_times, default=0)
        return step < self._spec.objective.steps[1] - 1 and not has_run_before

    def _judged(self, settings: Settings) -> Candidate | None:
        """For a point of the product of the knobs' values, which may be invalid."""
        candidate = self._space.judge(settings)
        if candidate is None:
            self.refused.append(settings)
        return candidate

    def _all_tried(self) -> Ended:
        if len(self._candidates) == 1:
            return Ended("The only valid candidate was tried.")
        return Ended(f"All {len(self._candidates):,} valid candidates were tried.")

    def _may_win(self, candidate: Candidate) -> bool:
        """A candidate that the user has since taken out of the space only informs."""
        if candidate not in self._held:
            self._held[candidate] = candidate in self._members or self._space.holds(candidate)
        return self._held[candidate]

    def _timings_in_space(self, history: History) -> dict[Candidate, Mean]:
        return {c: timing for c, timing in timings_of(history).items() if self._may_win(c)}

    def _leaders(self, history: History) -> dict[Group, tuple[Candidate, float]]:
        """Each group's best candidate so far, measured or screened, and its step time."""
        times = [(c, timing.value) for c, timing in self._timings_in_space(history).items()]
        times.sort(key=lambda pair: self._goal.cost(*pair))
        return {self._goal.group(pair[0]): pair for pair in reversed(times)}


def standing_of(candidate: Candidate, history: History) -> Standing:
    return _standings(tuple(history))[candidate]


@lru_cache(HISTORIES)
def _standings(history: History) -> Mapping[Candidate, Standing]:
    records = defaultdict(list)
    for job in history:
        candidate = job.candidate
        record = job.record or Record(0, candidate.settings, candidate.resolved)
        if record.resolved != candidate.resolved:
            record = replace(record, resolved=candidate.resolved)
        records[candidate].append(record)
    return {candidate: Standing(tuple(each)) for candidate, each in records.items()}
