"""The grid and Optuna's own samplers, kept from repeats and invalid points."""

import importlib.util
import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState, create_trial

from nemo_tune.metrics import sign_of
from nemo_tune.noise import Mean
from nemo_tune.outcomes import Outcome
from nemo_tune.search.base import Search
from nemo_tune.search.goal import Goal
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage.database import quiet_optuna

_LARGEST_WALKED_GRID = 1000  # each invalid point that is judged becomes a stored trial
_POPULATION = 10  # Optuna's 50 would be a whole study's budget
# Each sampler, and how often it is asked before the untried candidate nearest its answer is taken.
_SAMPLERS: dict[str, tuple[Callable[[int], optuna.samplers.BaseSampler], int]] = {
    "random": (lambda seed: optuna.samplers.RandomSampler(seed), 5),
    "tpe": (lambda seed: optuna.samplers.TPESampler(seed=seed), 5),
    "nsga2": (
        lambda seed: optuna.samplers.NSGAIISampler(seed=seed, population_size=_POPULATION),
        5,
    ),
    "gp": (lambda seed: optuna.samplers.GPSampler(seed=seed), 1),
}


class GridSearch(Search):
    _order: list[Candidate] | None = None

    def _explore(self, history: History) -> Candidate | Ended:
        if self._order is None:
            self._order = list(self._candidates)
            if math.prod(map(len, self._space.choices.values())) <= _LARGEST_WALKED_GRID:
                for point in itertools.product(*self._space.choices.values()):
                    self._judged(Settings(dict(zip(self._space.choices, point, strict=True))))
        tried = {job.candidate for job in history}
        return next((c for c in self._order if c not in tried), self._all_tried())


class OptunaSearch(Search):
    """Asks a study in memory, rebuilt each time: a stored one cannot change its choices."""

    def __init__(self, space: Space, goal: Goal, only: Sequence[Candidate] | None = None) -> None:
        super().__init__(space, goal, only)
        spec = space.spec
        if spec.search.sampler == "gp" and not importlib.util.find_spec("torch"):
            raise spec.error(
                ("search", "sampler"),
                "is gp, which needs torch. Run pip install 'nemo-tune[gp]', or choose guided.",
            )

    def _explore(self, history: History) -> Candidate | Ended:
        tried = {job.candidate for job in history}
        untried = dict.fromkeys(c for c in self._candidates if c not in tried)
        if not untried:
            return self._all_tried()
        chance = random.Random(f"{self._spec.search.seed} {len(history)}")
        make_sampler, asks = _SAMPLERS[self._spec.search.sampler]
        space = self._distributions(history)
        with quiet_optuna():
            study = self._study(make_sampler(chance.getrandbits(32)), space, history)
            for _ in range(asks):
                trial = study.ask(space)
                params = trial.params
                in_space = all(
                    params[knob] in values for knob, values in self._space.choices.items()
                )
                candidate = self._judged(Settings(params)) if in_space else None
                if candidate is not None and candidate in untried:
                    return candidate
                study.tell(trial, state=TrialState.FAIL if candidate else TrialState.PRUNED)
        shuffled = chance.sample(list(untried), len(untried))
        if self._spec.search.sampler == "random":
            return shuffled[0]
        return max(shuffled, key=lambda c: len(self._params(c).items() & params.items()))

    def _params(self, candidate: Candidate) -> dict[str, Any]:
        """A knob that is idle in this candidate takes its first value."""
        return {knob: candidate.resolved.get(knob, v[0]) for knob, v in self._space.choices.items()}

    def _distributions(self, history: History) -> dict[str, BaseDistribution]:
        seen = [self._params(job.candidate) for job in history]
        return {
            knob: CategoricalDistribution(list(dict.fromkeys([*values, *(p[knob] for p in seen)])))
            for knob, values in self._space.choices.items()
        }

    def _study(
        self,
        sampler: optuna.samplers.BaseSampler,
        space: dict[str, BaseDistribution],
        history: History,
    ) -> optuna.Study:
        """One trial for each candidate. Here, and only here, a screened time is a value."""
        study = optuna.create_study(
            sampler=sampler, directions=["minimize"] * len(self._goal.metrics)
        )
        timings = timings_of(history)
        jobs = {
            job.candidate: job for job in sorted(history, key=lambda j: j.outcome == Outcome.OK)
        }
        results = [self._minimized(job, timings.get(c)) for c, job in jobs.items()]
        worst = [max(column) for column in zip(*filter(None, results), strict=True)]
        complete = 0
        for job, values in zip(jobs.values(), results, strict=True):
            state = TrialState.RUNNING if job.outcome == Outcome.RUNNING else TrialState.PRUNED
            if not values and state == TrialState.PRUNED and self._spec.search.sampler == "gp":
                values = worst  # it ignores pruned trials, and would keep trying their neighbours
            study.add_trial(
                create_trial(
                    state=TrialState.COMPLETE if values else state,
                    values=values or None,
                    params=self._params(job.candidate),
                    distributions=space,
                    system_attrs={"NSGAIISampler:generation": complete // _POPULATION},
                )
            )
            complete += bool(values)
        return study

    def _minimized(self, job: Observation, timing: Mean | None) -> list[float]:
        if self._goal.by_time:
            return [math.log(self._goal.cost(job.candidate, timing.value))] if timing else []
        return [
            sign_of(metric) * value
            for metric, value in zip(self._goal.metrics, job.values or (), strict=False)
        ]
