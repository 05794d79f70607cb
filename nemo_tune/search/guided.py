"""The guided search: launch what promises most for its cost, and end when nothing is worth it.

It settles the layout first, and then tries flipping the leader's switches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, log
from statistics import NormalDist

import numpy as np

from nemo_tune.noise import Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.base import MARGIN, Search
from nemo_tune.search.cost import held_s, startup_s
from nemo_tune.search.features import Array
from nemo_tune.search.forecast import Forecast, Prospects
from nemo_tune.search.goal import Goal, Group
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.past import PastStudy
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.search.switches import Flip, Switches
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate

# A job is worth its cost if its score is high enough: its chance of beating the best, and more for
# a gain that would be large. One that adds 10% to the study's cost needs a score of 7%. These
# figures, _OVERLAP and _DOUBT were chosen on the sweeps that docs/evidence.md lists as for tuning.
_PRICE = 0.7
_SCORE_BOUNDS = (0.02, 0.09)
_GAIN_WEIGHT = 8  # an expected gain of 1% counts as much as a chance of 8%
_RIVALS = 5
_OVERLAP = 0.7  # rivals resemble each other, so their chances do not fully add up
_DOUBT = 1.5  # in errors of its screen: how much faster a stopped job may really be
_LEAST_SAVING_S = 30.0  # queueing and polling make a second job cost at least this


@dataclass(frozen=True)
class _Scores:
    """Candidates of one group. Each array has a row for each."""

    candidates: Sequence[Candidate]
    chance: Array  # of beating the group's best
    gain_per_gpu_second: Array  # expected
    is_worth_a_job: Array


class GuidedSearch(Search):
    def __init__(
        self,
        space: Space,
        goal: Goal,
        past: Sequence[PastStudy] = (),
        only: Sequence[Candidate] | None = None,
    ) -> None:
        """With `only`, it chooses among those candidates and flips nothing."""
        super().__init__(space, goal, only)
        self._past = past
        self._switches = Switches(space if only is None else None, past)
        self._last_forecast: tuple[list[Candidate], Forecast] | None = None

    def reason_to_stop(self, running: Observation, history: History) -> str | None:
        if not self._may_stop(running, history):
            return None
        return super().reason_to_stop(running, history) or self._reason_to_wait(running, history)

    def expected_step_time_s(self, candidate: Candidate, history: History) -> float | None:
        """The longer of two guesses, since budgets and time limits rest on it."""
        scaled_s, timed = super().expected_step_time_s(candidate, history), timings_of(history)
        if not timed or candidate in timed or candidate not in self._members:
            return scaled_s
        layouts = self._without_flips(history)
        forecast = self._forecast(layouts)
        likely = forecast.step_times(layouts).likely[forecast.features.row[candidate]]
        return max(float(np.exp(likely)), scaled_s or 0)

    def most_promising(self, history: History) -> Candidate | None:
        """The best of the untried candidates, whether or not it is worth a job."""
        tried = {job.candidate for job in history}
        gains: dict[Candidate, float] = {}
        for scores in self._layouts(history).values():
            gains.update(zip(scores.candidates, scores.gain_per_gpu_second, strict=True))
        untried = [candidate for candidate in gains if candidate not in tried]
        return max(untried, key=gains.__getitem__, default=None)

    def _explore(self, history: History) -> Candidate | Ended:
        untried = len(self._members - {job.candidate for job in history})
        layouts = [*self._layouts(history).values()] if untried else []
        if choice := _best(layouts) or _best([*self._flips(history).values()]):
            return choice
        if not untried:
            return self._all_tried()
        chance = max(scores.chance.max(initial=0) for scores in layouts)
        goal = "beating the best" if len(self._goal.metrics) == 1 else "advancing the Pareto front"
        who = f"the likeliest of the {untried:,} untried" if untried > 1 else "the untried one"
        odds = f"a {chance:.0%}" if chance >= 0.01 else "less than a 1%"
        return Ended(
            f"No other candidate is worth a job: {who} has {odds} chance of {goal} by {MARGIN:.0%}."
        )

    def _layouts(self, history: History) -> dict[Group, _Scores]:
        """The valid candidates. A flip would help any of them, so they need not beat one."""
        layouts = self._without_flips(history)
        forecast = self._forecast(layouts)
        rivals = {job.candidate for job in layouts if self._may_win(job.candidate)}
        whole, scores = forecast.prospects(layouts, rivals), {}
        for group, rows in forecast.groups.items():
            ours = rows[rows < len(self._candidates)]
            prospects = Prospects(*(column[ours] for column in vars(whole).values()))
            candidates = [self._candidates[row] for row in ours.tolist()]
            gpus = forecast.features.gpus[ours]
            scores[group] = self._scored(candidates, gpus, prospects, group, history)
        return scores

    def _flips(self, history: History) -> dict[Group, _Scores]:
        """Those of each group's leader, and of its best layout if a flip of another leads."""
        if not self._goal.by_time:
            return {}
        scores = {}
        best_layouts = self._leaders(self._without_flips(history))
        for group, (leader, leader_s) in self._leaders(history).items():
            starts = [leader, best_layouts[group][0]] if group in best_layouts else [leader]
            flips = [
                flip
                for start in dict.fromkeys(starts)
                for flip in self._switches.untried(start, history)
                if self._goal.group(flip.candidate) == group
            ]
            if flips:
                prospects = self._flip_prospects(flips, self._goal.cost(leader, leader_s))
                candidates, gpus = [flip.candidate for flip in flips], np.array(leader.gpus)
                scores[group] = self._scored(candidates, gpus, prospects, group, history)
        return scores

    def _flip_prospects(self, flips: Sequence[Flip], best_cost: float) -> Prospects:
        rows = []
        for flip in flips:
            lead = log(best_cost / self._goal.cost(flip.candidate, flip.step_time_s))
            spread = flip.log_step_time.stdev
            chance = flip.survives * NormalDist(0, spread).cdf(lead - MARGIN)
            rows.append((chance, chance * spread, flip.survives, flip.step_time_s))
        return Prospects(*np.array(rows).T)

    def _scored(
        self,
        candidates: Sequence[Candidate],
        gpus: Array,
        prospects: Prospects,
        group: Group,
        history: History,
    ) -> _Scores:
        stops = self._goal.by_time and self._spec.search.early_stop
        steps = SCREEN_STEPS if stops else self._spec.objective.steps[1] + 1
        cost = gpus * (startup_s(history) + prospects.survives * steps * prospects.step_time_s)
        ties = 1 + 1e-6 * np.random.default_rng(self._spec.search.seed).random(len(cost))
        share = cost / max(self._committed(group, history), 1e-9)
        score = prospects.chance + _GAIN_WEIGHT * prospects.gain
        is_worth_a_job = score >= np.clip(_PRICE * share, *_SCORE_BOUNDS)
        return _Scores(candidates, prospects.chance, prospects.gain / cost * ties, is_worth_a_job)

    def _committed(self, group: Group, history: History) -> float:
        """GPU-seconds: those spent on the group, and those of its leader's full run to come."""
        start_s = startup_s(history)
        jobs = [job for job in history if self._goal.group(job.candidate) == group]
        spent = sum(job.candidate.gpus * held_s(job, start_s) for job in jobs)
        leader = self._leaders(history).get(group) if self._goal.by_time else None
        if leader and not any(j.outcome == Outcome.OK and j.candidate == leader[0] for j in jobs):
            spent += leader[0].gpus * self._full_run_s(leader[1], history)
        return spent

    def _reason_to_wait(self, running: Observation, history: History) -> str | None:
        """Set a contender aside if going on costs more than the new start that it may need."""
        if not SCREEN_STEPS <= len(running.step_times) <= 2 * SCREEN_STEPS:
            return None
        others = [job for job in history if job.candidate != running.candidate]
        jobs = [*others, running]
        timing = timings_of(jobs).get(running.candidate)
        if timing is None:
            return None
        step = max(running.step_times)
        rest_s = (self._spec.objective.steps[1] - step) * timing.value
        again_s = self._full_run_s(timing.value, jobs)
        if rest_s < _LEAST_SAVING_S or not self._affords(2 * again_s, running.candidate, jobs):
            return None
        wins, group = 1.0, self._goal.group(running.candidate)
        if leader := self._leaders(others).get(group):
            own_cost = self._goal.cost(running.candidate, timing.value)
            wins = NormalDist().cdf(log(self._goal.cost(*leader) / own_cost) / timing.error)
        most_trials = self._spec.search.budget.trials or inf
        may_explore = len({job.candidate for job in jobs}) < most_trials
        if may_explore and wins * again_s >= rest_s:
            scores = filter(None, [self._layouts(jobs).get(group), self._flips(jobs).get(group)])
            chances = np.sort(np.hstack([[], *(s.chance[s.is_worth_a_job] for s in scores)]))
            wins *= float(np.prod(1 - _OVERLAP * chances[-_RIVALS:]))
        if wins * again_s >= rest_s:
            return None
        return (
            f"Screened at {timing.value:.3g} s a step by step {step}, "
            "and set aside in case another was faster."
        )

    def _benefit_of_doubt(self, screened: Mean) -> float:
        quick = screened.value * self._spec.objective.steps[1] < _LEAST_SAVING_S
        # A quick job is never set aside. If it was stopped, it was a clear loser.
        return 0.0 if quick else _DOUBT * screened.error

    def _full_run_s(self, step_time_s: float, history: History) -> float:
        return startup_s(history) + (self._spec.objective.steps[1] + 1) * step_time_s

    def _affords(self, seconds: float, candidate: Candidate, history: History) -> bool:
        """Whether the budgets leave that much more time for the candidate."""
        search, start_s = self._spec.search, startup_s(history)
        held = [(job.candidate.gpus, held_s(job, start_s)) for job in history]
        gpu_hours = (sum(gpus * time for gpus, time in held) + candidate.gpus * seconds) / 3600
        hours = (sum(time for _, time in held) / search.parallel + seconds) / 3600
        budget = search.budget
        return gpu_hours <= (budget.gpu_hours or inf) and hours <= (budget.hours or inf)

    def _without_flips(self, history: History) -> History:
        outsiders = (job.candidate for job in history if job.candidate not in self._members)
        flips = self._switches.flips_among(outsiders, history)
        return [job for job in history if job.candidate not in flips]

    def _forecast(self, history: History) -> Forecast:
        """Over the candidates, and after them those of any jobs from outside the space."""
        outsiders = [job.candidate for job in history if job.candidate not in self._members]
        outsiders = list(dict.fromkeys(outsiders))
        if self._last_forecast is None or self._last_forecast[0] != outsiders:
            rows = [*self._candidates, *outsiders]
            self._last_forecast = outsiders, Forecast(self._spec, rows, self._goal, self._past)
        return self._last_forecast[1]


def _best(groups: Sequence[_Scores]) -> Candidate | None:
    """The most promising of the candidates that are worth a job."""
    best, most = None, -inf
    for scores in (scores for scores in groups if scores.is_worth_a_job.any()):
        row = int(np.where(scores.is_worth_a_job, scores.gain_per_gpu_second, -inf).argmax())
        if scores.gain_per_gpu_second[row] > most:
            best, most = scores.candidates[row], scores.gain_per_gpu_second[row]
    return best
