"""The guided search: launch what promises most for its cost, and end when nothing is worth it.

It settles the layout first, and then tries flipping the leader's switches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, hypot, inf, log
from statistics import NormalDist

import numpy as np

from nemo_tune.outcomes import Outcome
from nemo_tune.search.base import Search, standing_of
from nemo_tune.search.cost import held_s, startup_s
from nemo_tune.search.features import Array
from nemo_tune.search.forecast import FARTHEST, Forecast
from nemo_tune.search.goal import Goal
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.past import PastStudy
from nemo_tune.search.steps import SCREEN_STEPS, is_blurred
from nemo_tune.search.switches import Switches
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage.safety import WORTH_A_RISK

# A job is worth its cost if it has this chance to beat the best by the margin. A whole window
# costs as much as three screens. Chosen on the sweeps of docs/evidence.md.
_WORTH_A_SCREEN, _WORTH_A_WINDOW = 0.03, 0.1
_WORTH_A_NEW_KIND = 0.005  # of layout, which no job has had: the odds know least there
_GAIN_PER_TIE = 0.001  # of the step time: what a job must then be expected to gain
SMALL_SPACE = 8  # candidates. So few are all screened, as odds would save little
_RIVALS = 5  # the others resemble these, so their chances add little
_OPEN = 0.02  # a job with less chance to lead is not worth a closer look
_FLIP_PAYS = 0.1  # the chance of that
_LEAST_SAVING_S = 30.0  # queueing and polling make a second job cost at least this


@dataclass(frozen=True)
class _Scores:
    """Each array has a row for each candidate."""

    chance: Array  # of beating its group's best
    gain_per_gpu_second: Array  # expected
    is_worth_a_job: Array


class GuidedSearch(Search):
    def __init__(
        self,
        space: Space,
        goal: Goal,
        past: Sequence[PastStudy] = (),
        only: Sequence[Candidate] | None = None,
        flips: bool = True,
    ) -> None:
        super().__init__(space, goal, only)
        self._past = past
        self._switches = Switches(space, past) if flips else None
        self._last_forecast: tuple[list[Candidate], Forecast] | None = None
        self._chances_to_stay: dict[tuple[Candidate, int], float] = {}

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
        gains = self._scores(history).gain_per_gpu_second
        return self._best(gains, self._is_untried(history))

    def _explore(self, history: History) -> Candidate | Ended:
        untried = self._is_untried(history).sum()
        if not untried:
            return next(iter(self._flips(history)), self._all_tried())
        scores = self._scores(history)
        choice = self._best(scores.gain_per_gpu_second, scores.is_worth_a_job)
        if choice := choice or next(iter(self._flips(history)), None):
            return choice
        goal = "beating the best" if len(self._goal.metrics) == 1 else "advancing the Pareto front"
        who = f"the {untried:,} untried have" if untried > 1 else "the untried one has"
        chance = max(_chance_of_any(scores.chance), 0.01)
        article = "an" if round(100 * chance) in (8, 11, 18, *range(80, 90)) else "a"
        return Ended(
            f"No other candidate is worth a job: {who} about {article} {chance:.0%} chance "
            f"of {goal} by {self._margin(history):.0%}."
        )

    def _best(self, gains: Array, is_allowed: Array) -> Candidate | None:
        if not is_allowed.any():
            return None
        return self._candidates[int(np.where(is_allowed, gains, -inf).argmax())]

    def _is_untried(self, history: History) -> Array:
        row = self._forecast(self._without_flips(history)).features.row
        is_untried = np.ones(len(row), dtype=bool)
        is_untried[[row[job.candidate] for job in history if job.candidate in row]] = False
        return is_untried[: len(self._candidates)]

    def _scores(self, history: History) -> _Scores:
        """Of the valid candidates. A flip would help any of them, so they need not beat one."""
        layouts = self._without_flips(history)
        forecast, start_s = self._forecast(layouts), startup_s(history)
        rivals = {job.candidate for job in layouts if self._may_win(job.candidate)}
        edges = self._edges(forecast, layouts)
        prospects = forecast.prospects(layouts, rivals, self._margin(history), edges)
        window = self._spec.objective.steps[1] + 1
        steps = SCREEN_STEPS if self._goal.by_time and self._spec.search.early_stop else window
        gpus = forecast.features.gpus
        cost = gpus * (start_s + prospects.survives * steps * prospects.step_time_s)
        kinds, row = forecast.features.kinds, forecast.features.row
        is_known_kind = np.isin(kinds, kinds[[row[job.candidate] for job in layouts]])
        least_chance = np.where(is_known_kind, _WORTH_A_SCREEN, _WORTH_A_NEW_KIND)
        least_gain = _GAIN_PER_TIE * self._ties(forecast, layouts)
        is_worth_a_job = (prospects.chance >= least_chance) & (prospects.gain >= least_gain)
        is_worth_a_job |= prospects.chance == 1  # in a group where nothing has trained yet
        is_worth_a_job |= self._has_untried_value(forecast, layouts) & (prospects.survives > 0.5)
        is_worth_a_job |= len(self._candidates) <= SMALL_SPACE
        nudges = 1 + 1e-6 * np.random.default_rng(self._spec.search.seed).random(len(cost))
        ours = slice(len(self._candidates))
        return _Scores(
            chance=prospects.chance[ours],
            gain_per_gpu_second=(prospects.gain / cost * nudges)[ours],
            is_worth_a_job=is_worth_a_job[ours] & self._is_untried(history),
        )

    def _ties(self, forecast: Forecast, history: History) -> int:
        """How many more candidates tie with their leader than lose, though their estimates differ.

        Where nearly all tie, something else bounds the step, such as the data loader.
        """
        if not self._goal.by_time:
            return 0
        goal, leaders = self._goal, self._leaders(history)
        close = 1 + 2 * self._margin(history)
        tied: set[float] = set()
        lost: set[float] = set()
        for candidate, timing in self._timings_in_space(history).items():
            behind = goal.cost(candidate, timing.value) / goal.cost(*leaders[goal.group(candidate)])
            estimated = forecast.time_scale.estimate[forecast.features.row[candidate]]
            (tied if behind < close else lost).add(estimated)
        return (len(tied) - len(lost)) // max(len(leaders), 1)

    def _edges(self, forecast: Forecast, history: History) -> Array:
        """In logs: how far each row may be behind its leader and yet win, by being safer."""
        edges, safety = np.zeros(len(forecast.features.row)), self._goal.safety()
        leaders = self._leaders(history) if self._goal.by_time else {}
        for group, (leader, _) in leaders.items():
            risk = safety.risk(standing_of(leader, history))
            if any(risk):
                rows = forecast.groups[group]
                edges[rows] = [WORTH_A_RISK * (forecast.risks[row] < risk) for row in rows]
        return edges

    def _has_untried_value(self, forecast: Forecast, history: History) -> Array:
        """For each row, of a knob that the estimates know nothing of: only a job can tell."""
        values, row = forecast.features.blind_values, forecast.features.row
        tried = values[[row[job.candidate] for job in history if job.outcome != Outcome.OOM]]
        return np.asarray(~np.isin(values, tried).all(axis=1))

    def _flips(self, history: History) -> list[Candidate]:
        """Those of each group's leader, and of its best layout if a flip of another leads."""
        if not (self._goal.by_time and self._switches):
            return []
        flips, margin = [], self._margin(history)
        best_layouts = self._leaders(self._without_flips(history))
        for group, (leader, leader_s) in self._leaders(history).items():
            best_layout, _ = best_layouts.get(group, (leader, leader_s))
            for base in dict.fromkeys([leader, best_layout]):
                as_good_s = leader_s * self._goal.cost(leader, 1) / self._goal.cost(base, 1)
                found = self._switches.worth_a_job(base, history, as_good_s * (1 - margin), margin)
                flips += [flip for flip in found if self._goal.group(flip) == group]
        return flips

    def _needing_windows(self, screened: Sequence[Candidate], history: History) -> list[Candidate]:
        """A flip that is ahead by no more than the noise is not taken up."""
        layouts, timings = self._without_flips(history), timings_of(history)
        best_layouts, margin = self._leaders(layouts), self._margin(history)
        plain = {job.candidate for job in layouts}

        def has_paid(flip: Candidate) -> bool:
            best = best_layouts.get(self._goal.group(flip))
            if not best or flip not in timings:
                return True
            cost = self._goal.cost(flip, timings[flip].value)
            return cost < (1 - margin) * self._goal.cost(*best)

        return super()._needing_windows([c for c in screened if c in plain or has_paid(c)], history)

    def _may_cost_less(self, screened: Candidate, cost: float, history: History) -> bool:
        """A slow screen is doubted most where the estimates and the other jobs speak against it."""
        screen = timings_of(history)[screened]
        if self._goal.cost(screened, screen.value) < cost:
            return True
        if self._goal.cost(screened, screen.value * exp(-FARTHEST * screen.error)) >= cost:
            return False
        layouts = self._without_flips(history)
        if screened not in timings_of(layouts):  # a flip, of which the forecast knows nothing
            return super()._may_cost_less(screened, cost, history)
        hoped_s = self._forecast(layouts).screened_quantile_s(screened, layouts, _WORTH_A_WINDOW)
        return self._goal.cost(screened, hoped_s) < cost

    def _reason_to_wait(self, running: Observation, history: History) -> str | None:
        """Set a job aside if going on costs more than the new start that it may need."""
        if not running.screen or not self._may_win(running.candidate):
            return None
        candidate, step, step_s = running.candidate, max(running.step_times), running.screen.value
        jobs = [*(job for job in history if job.candidate != candidate), running]
        rest_s = (self._spec.objective.steps[1] - step) * step_s
        again_s = self._full_run_s(step_s, jobs)
        if rest_s < _LEAST_SAVING_S or not self._affords(2 * again_s, candidate, jobs):
            return None
        lead = self._chance_to_lead(running, jobs)
        if lead > _OPEN and is_blurred(running.step_times):
            return None
        least_chance = rest_s / again_s
        if lead >= least_chance and lead * self._chance_to_stay(candidate, jobs) >= least_chance:
            return None
        return (
            f"Screened at {step_s:.3g} s a step by step {step}, "
            "and set aside in case another was faster."
        )

    def _chance_to_lead(self, running: Observation, history: History) -> float:
        """That it would need its whole window, if no other job came."""
        candidate, timings = running.candidate, timings_of(history)
        costs = {c: self._goal.cost(c, timing.value) for c, timing in timings.items()}
        close = (1 + WORTH_A_RISK) * costs[candidate]
        rivals = [other for other in self._waiting(history) if costs.get(other, inf) <= close]
        if candidate in self._needing_windows([candidate, *rivals], history):
            return 1.0
        others = self._leaders([job for job in history if job is not running])
        leader, _ = others[self._goal.group(candidate)]
        lead = log(costs[leader] / costs[candidate])
        error = hypot(timings[candidate].error, timings[leader].error)
        return NormalDist(0, error).cdf(lead - self._margin(history))

    def _chance_to_stay(self, leader: Candidate, history: History) -> float:
        """That no job to come takes the lead. It is worked out once, and not at every step."""
        if len({job.candidate for job in history}) >= (self._spec.search.budget.trials or inf):
            return 1.0
        key = leader, sum(job.outcome != Outcome.RUNNING for job in history)
        if key not in self._chances_to_stay:
            scores = self._scores(history)
            rows = self._forecast(self._without_flips(history)).groups[self._goal.group(leader)]
            rows = rows[rows < len(self._candidates)]
            chances = scores.chance[rows][scores.is_worth_a_job[rows]]
            flips = np.full(len(self._flips(history)), _FLIP_PAYS)
            self._chances_to_stay[key] = 1 - _chance_of_any(np.append(chances, flips))
        return self._chances_to_stay[key]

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
        if not self._switches:
            return history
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


def _chance_of_any(chances: Array) -> float:
    return float(1 - np.prod(1 - np.sort(chances)[-_RIVALS:]))
