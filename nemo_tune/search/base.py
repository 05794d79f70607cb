"""What every sampler's search shares: the stop rule, and a winner measured over the window."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from statistics import median

from nemo_tune.estimate import estimate
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.steps import least_step_time_s, screened_step_time_s
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

_WORTH_A_FULL_RUN = 0.01  # how far a screened candidate must lead the best measured one


def cost_per_second(metric: str, candidate: Candidate) -> float:
    """What turns a step time into a cost in which the metric's best candidate is least."""
    if metric == "step_time":
        return 1.0
    gpus = candidate.gpus if metric == "tokens_per_second_per_gpu" else 1
    return gpus / (candidate.global_batch_size or 1)


def step_time_of(job: Observation) -> float | None:
    return job.step_time_s if job.outcome == "ok" else screened_step_time_s(job.step_times)


class Search(ABC):
    """Says what to launch and what to stop. Its answers follow from the seed and the history."""

    def __init__(self, spec: Spec, candidates: Sequence[Candidate], custom_objective: bool) -> None:
        self._spec = spec
        self._candidates = candidates
        self._metrics = ("custom",) if custom_objective else spec.objective.metric
        self._by_time = len(self._metrics) == 1 and self._metrics[0] not in (
            "custom",
            "peak_memory",
        )

    def propose(self, history: History, may_explore: bool = True) -> Candidate | Ended | None:
        """The next candidate, or the end, or None: wait for the jobs that are running."""
        choice = self._explore(history) if may_explore else Ended("The budget is spent.")
        if isinstance(choice, Candidate):
            return choice
        if any(job.outcome == "running" for job in history):
            return None
        return self.finalist(history) or choice

    def finalist(self, history: History) -> Candidate | None:
        """The stopped candidate that leads, and so still needs its full run."""
        if not self._by_time:
            return None
        screened = self._screened_costs(history)
        if not screened:
            return None
        leader = min(screened, key=screened.__getitem__)
        best = self._best_measured(history)
        return leader if best is None or screened[leader] < best * (1 - _WORTH_A_FULL_RUN) else None

    def reason_to_stop(self, running: Observation, history: History) -> str | None:
        """A sentence if the running job should be cancelled now."""
        if not self._may_stop(running, history):
            return None
        ended = [job for job in history if job.outcome != "running"]
        least, best = least_step_time_s(running.step_times), self._best(ended)
        if least is None or best is None or self._cost(running.candidate, least) <= best:
            return None
        seen = screened_step_time_s(running.step_times) or least
        return (
            f"After {len(running.step_times)} steps it took {seen:.3g} s a step, "
            f"{self._cost(running.candidate, seen) / best - 1:.0%} behind the best so far."
        )

    def expected_step_time_s(self, candidate: Candidate, history: History) -> float | None:
        """Its own timing, or else its estimate, scaled as the other timings were."""
        timed = {job.candidate: time for job in history if (time := step_time_of(job))}
        if candidate in timed:
            return timed[candidate]
        if prior := estimate(candidate):
            ratios = [t / e.step_time_s for other, t in timed.items() if (e := estimate(other))]
            return prior.step_time_s * median(ratios or [1.0])
        return median(timed.values()) if timed else None

    @abstractmethod
    def _explore(self, history: History) -> Candidate | Ended:
        """A candidate that has had no job, or why none is worth one."""

    def _may_stop(self, running: Observation, history: History) -> bool:
        last_step = max(running.step_times, default=0)
        return (
            self._by_time
            and self._spec.search.early_stop
            and last_step < self._spec.objective.steps[1] - 1
            and not any(j.candidate == running.candidate for j in history if j.outcome != "running")
        )

    def _all_tried(self) -> Ended:
        return Ended(f"All {len(self._candidates)} valid candidates were tried.")

    def _cost(self, candidate: Candidate, step_time_s: float) -> float:
        return step_time_s * cost_per_second(self._metrics[0], candidate)

    def _best_measured(self, history: History) -> float | None:
        measured = (job for job in history if job.outcome == "ok")
        costs = [self._cost(job.candidate, job.step_time_s) for job in measured if job.step_time_s]
        return min(costs, default=None)

    def _screened_costs(self, history: History) -> dict[Candidate, float]:
        """Of the candidates whose only job was stopped."""
        jobs = Counter(job.candidate for job in history)
        return {
            job.candidate: self._cost(job.candidate, time)
            for job in history
            if job.outcome == "stopped" and jobs[job.candidate] == 1 and (time := step_time_of(job))
        }

    def _best(self, history: History) -> float | None:
        costs = [*self._screened_costs(history).values(), self._best_measured(history)]
        return min((cost for cost in costs if cost is not None), default=None)
