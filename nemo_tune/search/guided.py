"""The guided search: launch what promises most for its cost, and end when nothing is worth it."""

from collections.abc import Sequence
from math import inf, log
from statistics import NormalDist

import numpy as np

from nemo_tune.outcomes import Outcome
from nemo_tune.search.base import MARGIN, Search
from nemo_tune.search.cost import held_s, startup_s
from nemo_tune.search.features import Array
from nemo_tune.search.forecast import Forecast
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.search.timings import Timing, timings_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

# A job that adds 10% to the study's cost needs a 3% chance of beating the best. This, _OVERLAP
# and _DOUBT were chosen on the sweeps that docs/search.md lists as used for tuning.
_PRICE = 0.3
_CHANCE_BOUNDS = (0.01, 0.06)
_RIVALS = 5
_OVERLAP = 0.7  # rivals resemble each other, so their chances do not fully add up
_DOUBT = 2  # in errors of its screen: how much faster a stopped job may really be
_LEAST_SAVING_S = 30.0  # queueing and polling make a second job cost at least this


class GuidedSearch(Search):
    def __init__(self, spec: Spec, candidates: Sequence[Candidate], custom_objective: bool) -> None:
        super().__init__(spec, candidates, custom_objective)
        self._kept: tuple[list[Candidate], Forecast] | None = None

    def reason_to_stop(self, running: Observation, history: History) -> str | None:
        if not self._may_stop(running, history):
            return None
        return super().reason_to_stop(running, history) or self._reason_to_wait(running, history)

    def expected_step_time_s(self, candidate: Candidate, history: History) -> float | None:
        timed = timings_of(history)
        if not timed or candidate in timed or candidate not in self._members:
            return super().expected_step_time_s(candidate, history)
        forecast = self._forecast(history)
        return float(forecast.step_times_s(history)[forecast.features.row[candidate]])

    def most_promising(self, history: History) -> Candidate | None:
        """The best of the untried candidates, whether or not it is worth a job."""
        tried = {job.candidate for job in history}
        if self._members <= tried:
            return None
        ranked = (self._candidates[int(row)] for row in np.argsort(-self._appraise(history)[1]))
        return next(candidate for candidate in ranked if candidate not in tried)

    def _explore(self, history: History) -> Candidate | Ended:
        untried = len(self._members - {job.candidate for job in history})
        if not untried:
            return self._all_tried()
        chance, promise, worthy = self._appraise(history)
        if worthy.any():
            return self._candidates[int(np.where(worthy, promise, -inf).argmax())]
        goal = "beating the best" if len(self._metrics) == 1 else "advancing the Pareto front"
        who = f"the likeliest of the {untried:,} untried" if untried > 1 else "the untried one"
        odds = f"a {chance.max():.0%}" if chance.max() >= 0.01 else "less than a 1%"
        return Ended(
            f"No other candidate is worth a job: {who} has {odds} chance of {goal} by {MARGIN:.0%}."
        )

    def _appraise(self, history: History) -> tuple[Array, Array, Array]:
        """Each candidate's chance, its gain for each GPU-second, and whether it is worth a job."""
        forecast = self._forecast(history)
        rivals = {job.candidate for job in history if self._may_win(job.candidate)}
        prospects = forecast.prospects(history, rivals)
        stops = self._by_time and self._spec.search.early_stop
        steps = SCREEN_STEPS if stops else self._spec.objective.steps[1] + 1
        training_s = prospects.survives * steps * prospects.step_time_s
        cost = forecast.features.gpus * (startup_s(history) + training_s)
        ties = 1 + 1e-6 * np.random.default_rng(self._spec.search.seed).random(len(cost))
        needed = np.clip(_PRICE * cost / max(self._committed(history), 1e-9), *_CHANCE_BOUNDS)
        ours = slice(len(self._candidates))
        chance = prospects.chance
        return chance[ours], (prospects.gain / cost * ties)[ours], (chance >= needed)[ours]

    def _committed(self, history: History) -> float:
        """GPU-seconds: those spent, and those of the full run that the leader still needs."""
        start_s = startup_s(history)
        spent = sum(job.candidate.gpus * held_s(job, start_s) for job in history)
        leader = self._leader(history) if self._by_time else None
        if leader and not any(
            j.outcome == Outcome.OK and j.candidate == leader[0] for j in history
        ):
            spent += leader[0].gpus * self._full_run_s(leader[1], history)
        return spent

    def _reason_to_wait(self, running: Observation, history: History) -> str | None:
        """Set a contender aside if going on costs more than the new start that it may need."""
        if not SCREEN_STEPS <= len(running.step_times) <= 2 * SCREEN_STEPS:
            return None
        others = [job for job in history if job.candidate != running.candidate]
        jobs = [*others, running]
        if (timing := timings_of(jobs).get(running.candidate)) is None:
            return None
        step = max(running.step_times)
        rest_s = (self._spec.objective.steps[1] - step) * timing.step_time_s
        again_s = self._full_run_s(timing.step_time_s, jobs)
        if rest_s < _LEAST_SAVING_S or not self._affords(2 * again_s, running.candidate, jobs):
            return None
        wins = 1.0
        if leader := self._leader(others):
            lead = log(self._cost(*leader) / self._cost(running.candidate, timing.step_time_s))
            wins = NormalDist().cdf(lead / timing.error)
        if len({job.candidate for job in jobs}) < (self._spec.search.budget.trials or inf):
            chance, _, worthy = self._appraise(jobs)
            wins *= float(np.prod(1 - _OVERLAP * np.sort(chance[worthy])[-_RIVALS:]))
        if wins * again_s >= rest_s:
            return None
        return (
            f"Screened at {timing.step_time_s:.3g} s a step by step {step}, "
            "and set aside in case another was faster."
        )

    def _benefit_of_doubt(self, screened: Timing) -> float:
        quick = screened.step_time_s * self._spec.objective.steps[1] < _LEAST_SAVING_S
        # A quick job is only ever stopped as a loser.
        return 0.0 if quick else _DOUBT * screened.error

    def _full_run_s(self, step_time_s: float, history: History) -> float:
        return startup_s(history) + (self._spec.objective.steps[1] + 1) * step_time_s

    def _affords(self, seconds: float, candidate: Candidate, history: History) -> bool:
        """Whether the budgets leave that much more time for the candidate."""
        search, start_s = self._spec.search, startup_s(history)
        held = [(job.candidate.gpus, held_s(job, start_s)) for job in history]
        gpu_hours = (sum(gpus * time for gpus, time in held) + candidate.gpus * seconds) / 3600
        hours = (sum(time for _, time in held) / search.parallel + seconds) / 3600
        return gpu_hours <= (search.budget.gpu_hours or inf) and hours <= (
            search.budget.hours or inf
        )

    def _forecast(self, history: History) -> Forecast:
        """Over the candidates, and after them those of any jobs from outside the space."""
        outsiders = [job.candidate for job in history if job.candidate not in self._members]
        outsiders = list(dict.fromkeys(outsiders))
        if self._kept is None or self._kept[0] != outsiders:
            rows = [*self._candidates, *outsiders]
            self._kept = outsiders, Forecast(rows, self._metrics, self._spec.search.seed)
        return self._kept[1]
