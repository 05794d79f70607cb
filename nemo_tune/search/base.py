"""What every sampler's search shares: the stop rule, and a winner measured over the window."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from statistics import median

from nemo_tune.estimate import estimate
from nemo_tune.metrics import CUSTOM, by_time, cost_per_second
from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.steps import least_step_time_s, screened_step_time_s
from nemo_tune.search.timings import Timing, first_steps, timings_of
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec

MARGIN = 0.02  # a smaller gain is not worth a job


class Search(ABC):
    """Says what to launch and what to stop. Its answers follow from the seed and the history."""

    def __init__(self, spec: Spec, candidates: Sequence[Candidate], custom_objective: bool) -> None:
        self._spec = spec
        self._candidates = candidates
        self._members = set(candidates)
        self._metrics: tuple[str, ...] = (
            (CUSTOM.name,) if custom_objective else spec.objective.metric
        )
        # Invalid settings that a sampler proposed. The driver stores some, to show their reasons.
        self.refused: list[Settings] = []
        self._by_time = by_time(self._metrics)

    def propose(self, history: History, may_explore: bool = True) -> Candidate | Ended | None:
        """The next candidate, or the end, or None: wait for the jobs that are running."""
        choice = self._explore(history) if may_explore else Ended("The budget is spent.")
        if isinstance(choice, Candidate):
            return choice
        if any(job.outcome == Outcome.RUNNING for job in history):
            return None
        return self.finalist(history) or choice

    def finalist(self, history: History) -> Candidate | None:
        """The stopped candidate that leads, or well may, and so still needs its full run."""
        if not self._by_time:
            return None
        timings = self._standings(history)
        costs = {c: self._cost(c, timing.step_time_s) for c, timing in timings.items()}
        best = min((costs[c] for c in costs if timings[c].measured), default=float("inf"))
        jobs = Counter(job.candidate for job in history)
        stopped = (job.candidate for job in history if job.outcome == Outcome.STOPPED)
        contenders = [
            c
            for c in stopped
            if jobs[c] == 1
            and c in costs
            and costs[c] * (1 - self._benefit_of_doubt(timings[c])) < best * (1 - MARGIN)
        ]
        return min(contenders, key=costs.__getitem__, default=None)

    def reason_to_stop(self, running: Observation, history: History) -> str | None:
        """A sentence if the running job should be cancelled now."""
        if not self._may_stop(running, history):
            return None
        window_start = self._spec.objective.steps[0]
        least = least_step_time_s(running.step_times, window_start)
        ended = [job for job in history if job.outcome != Outcome.RUNNING]
        if least is None or (leader := self._leader(ended)) is None:
            return None
        candidate, best_s = leader
        # Where the leader itself began slowly, so may this job.
        its_job = next(job for job in reversed(ended) if job.candidate == candidate)
        bar_s = max(best_s, least_step_time_s(first_steps(its_job, running), window_start) or 0)
        if self._cost(running.candidate, least) <= self._cost(candidate, bar_s):
            return None
        seen = screened_step_time_s(running.step_times) or least
        behind = self._cost(running.candidate, seen) / self._cost(candidate, best_s) - 1
        return (
            f"By step {max(running.step_times)} it took {seen:.3g} s a step, "
            f"{behind:.0%} behind the best so far."
        )

    def expected_step_time_s(self, candidate: Candidate, history: History) -> float | None:
        """Its own timing, or else its estimate, scaled as the other timings were."""
        times = {c: timing.step_time_s for c, timing in timings_of(history).items()}
        if candidate in times:
            return times[candidate]
        if prior := estimate(candidate):
            ratios = [time / e.step_time_s for c, time in times.items() if (e := estimate(c))]
            return prior.step_time_s * median(ratios or [1.0])
        return median(times.values()) if times else None

    @abstractmethod
    def _explore(self, history: History) -> Candidate | Ended:
        """A candidate that has had no job, or why none is worth one."""

    def _benefit_of_doubt(self, screened: Timing) -> float:
        """How much faster than its screen a stopped candidate is taken to be."""
        return 0.0

    def _may_stop(self, running: Observation, history: History) -> bool:
        """A log that reaches the window's last step but one is a whole measurement."""
        return (
            self._by_time
            and self._spec.search.early_stop
            and max(running.step_times, default=0) < self._spec.objective.steps[1] - 1
            and not any(
                j.candidate == running.candidate for j in history if j.outcome != Outcome.RUNNING
            )
        )

    def _all_tried(self) -> Ended:
        if len(self._candidates) == 1:
            return Ended("The only valid candidate was tried.")
        return Ended(f"All {len(self._candidates):,} valid candidates were tried.")

    def _cost(self, candidate: Candidate, step_time_s: float) -> float:
        return step_time_s * cost_per_second(self._metrics[0], candidate)

    def _may_win(self, candidate: Candidate) -> bool:
        """The recipe's own settings may. Those that were taken out of the lists only inform."""
        return candidate in self._members or (
            self._spec.search.baseline and candidate == candidate_of(Settings(), candidate.scenario)
        )

    def _standings(self, history: History) -> dict[Candidate, Timing]:
        return {c: timing for c, timing in timings_of(history).items() if self._may_win(c)}

    def _leader(self, history: History) -> tuple[Candidate, float] | None:
        """The best candidate so far, measured or screened, and its step time."""
        times = ((c, timing.step_time_s) for c, timing in self._standings(history).items())
        return min(times, key=lambda pair: self._cost(*pair), default=None)
