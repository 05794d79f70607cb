"""A sampler that the user hands to `optimize`."""

import math
import random
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from nemo_tune.outcomes import Outcome
from nemo_tune.search.goal import Goal
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.standard import OptunaSearch
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage.database import quiet_optuna
from nemo_tune.storage.optuna_studies import StoppableStudy

# Then the untried candidate nearest its answer is taken. Invalid points cost only an ask.
_MOST_REPEATS, _MOST_ASKS = 5, 200


class OwnSamplerSearch(OptunaSearch):
    """Its study in memory lasts, as samplers keep their place in it. Each driver has its own."""

    def __init__(
        self, space: Space, goal: Goal, only: Sequence[Candidate] | None, sampler: BaseSampler
    ) -> None:
        super().__init__(space, goal, only)
        storage, directions = (
            optuna.storages.InMemoryStorage(),
            [StudyDirection.MINIMIZE] * len(goal.metrics),
        )
        with quiet_optuna():
            optuna.create_study(storage=storage, study_name=space.spec.name, directions=directions)
        self._asking = StoppableStudy(space.spec.name, storage, sampler)
        self._choices: dict[str, BaseDistribution] = {
            knob: CategoricalDistribution(values) for knob, values in space.choices.items()
        }
        self._open: dict[Candidate, optuna.Trial] = {}
        self._told: dict[Candidate | None, list[float]] = {}
        self._attributes: dict[Candidate | None, dict[str, Any]] = {}
        self._answers: set[Settings] = set()

    def _explore(self, history: History) -> Candidate | Ended:
        tried = {job.candidate for job in history}
        untried = dict.fromkeys(c for c in self._candidates if c not in tried)
        with quiet_optuna():
            self._tell(history)
            if not untried:
                return self._all_tried()
            # The scheduler may ask, and then not launch.
            waiting = next((c for c in self._open if c in untried), None)
            return waiting or self._ask(untried, len(history))

    def _ask(self, untried: dict[Candidate, None], jobs: int) -> Candidate | Ended:
        repeats = 0
        for _ in range(_MOST_ASKS):
            if self._asking.is_stopped:
                return Ended("The sampler has stopped the study.")
            trial = self._asking.ask(self._choices)
            answer = Settings(trial.params)
            candidate = self._judged(answer)
            repeats += answer in self._answers
            self._answers.add(answer)
            if candidate is not None and candidate in untried:
                self._open[candidate] = trial
                return candidate
            self._end(trial, candidate)
            if repeats == _MOST_REPEATS:
                break
        shuffled = random.Random(jobs).sample(list(untried), len(untried))
        return max(shuffled, key=lambda c: len(self._params(c).items() & answer.items()))

    def _tell(self, history: History) -> None:
        """Each candidate's cost, to minimize. A screened one has a cost too."""
        timings = timings_of(history)
        for job in history:
            if job.outcome == Outcome.RUNNING:
                continue
            values = self._minimized(job, timings.get(job.candidate))
            if self._goal.by_time:
                values = list(map(math.exp, values))
            earlier = self._told.get(job.candidate)
            if earlier or earlier == values:  # only a retry that succeeds is news
                continue
            self._told[job.candidate] = values
            self._attributes[job.candidate] = job.record.attributes() if job.record else {}
            if trial := self._open.pop(job.candidate, None):
                self._end(trial, job.candidate)
            else:
                self._add(job, values)

    def _end(self, trial: optuna.Trial, candidate: Candidate | None) -> None:
        """With the stored trial's attributes, from which a sampler may work out constraints."""
        for name, value in self._attributes.get(candidate, {}).items():
            trial.set_user_attr(name, value)
        values = self._told.get(candidate, [])
        self._asking.tell(trial, values or None, _state(values))

    def _add(self, job: Observation, values: list[float]) -> None:
        """A job that the sampler did not ask for: a starting point, or an earlier driver's."""
        params = self._params(job.candidate)
        if all(params[knob] in choices for knob, choices in self._space.choices.items()):
            trial = create_trial(
                state=_state(values),
                values=values or None,
                params=params,
                distributions=self._choices,
                user_attrs=self._attributes[job.candidate],
            )
            self._asking.add_trial(trial)


def _state(values: list[float]) -> TrialState:
    return TrialState.COMPLETE if values else TrialState.PRUNED
