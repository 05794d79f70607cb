"""The guided search as an Optuna sampler, for a study of one's own."""

import contextlib
import math
import threading
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nemo_tune.frameworks import build_space
from nemo_tune.metrics import CUSTOM, METRICS, STEP_TIME
from nemo_tune.outcomes import Outcome
from nemo_tune.search.experience import gather
from nemo_tune.search.goal import Goal
from nemo_tune.search.guided import GuidedSearch
from nemo_tune.search.history import Ended, Observation
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec

_LOCK = threading.RLock()  # not the sampler's own, which could then not be pickled
_OUTCOMES = {TrialState.COMPLETE: Outcome.OK, TrialState.RUNNING: Outcome.RUNNING}
_log = optuna.logging.get_logger("optuna.samplers.guided")


class GuidedSampler(optuna.samplers.BaseSampler):
    """Suggests the knobs of `spec`'s space, and stops the study when no job is worth its cost.

    Name each parameter as its knob. Other parameters are drawn at random. The sentence that says
    why the study stopped is logged, and kept in `ended`. It learns from `search.learn_from`.

    Args:
        spec: The study, from `nemo_tune.load`.
        seed: In place of `search.seed`.

    Example:
        >>> study = optuna.create_study(sampler=nemo_tune.GuidedSampler(spec))
        >>> study.optimize(objective)
    """

    def __init__(self, spec: Spec, seed: int | None = None) -> None:
        seed = spec.search.seed if seed is None else seed
        # A trial of one's own runs its whole window.
        search = spec.search.model_copy(update={"seed": seed, "early_stop": False})
        self._spec = spec.model_copy(update={"search": search})
        self._space = build_space(self._spec)
        self._space.require_candidates()
        self._past = gather(spec).sources
        self._random = optuna.samplers.RandomSampler(seed)
        self._offered: dict[str, BaseDistribution] = {}
        self._proposed: dict[int, Candidate] = {}
        self._kept: tuple[object, GuidedSearch] | None = None
        self.ended: str | None = None

    def reseed_rng(self) -> None:
        self._random.reseed_rng()

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}  # a trial's candidate is chosen when its first knob is asked for

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if knob := self._knob(param_name):
            with _LOCK:
                self._offered[knob] = param_distribution
                candidate = self._proposed.get(trial.number)
                if not (candidate and self._is_offered(candidate.settings)):
                    candidate = self._choose(study, trial)
            if candidate and knob in candidate.settings:
                return _spellings(knob, candidate.settings[knob], param_distribution)[0]
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        if not self._settings(trial.params):
            return
        finished = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=trial.params,
            distributions=trial.distributions,
            user_attrs=trial.user_attrs,
        )
        finished.number, finished.state, finished.values = trial.number, state, values
        trials = [finished if t.number == trial.number else t for t in study.get_trials(False)]
        with _LOCK:
            search, history = self._search(study, trials, Settings())
            choice = search.propose(history)
        if isinstance(choice, Ended):
            self.ended = choice.reason
            _log.info(choice.reason)
            with contextlib.suppress(RuntimeError):  # under ask and tell there is no loop to stop
                study.stop()

    def _choose(self, study: optuna.Study, trial: FrozenTrial) -> Candidate | None:
        """Optuna cannot wait or refuse. So past the end, take the best that is left."""
        others = [t for t in study.get_trials(False) if t.number != trial.number]
        search, history = self._search(study, others, self._settings(trial.params))
        choice = search.propose(history)
        candidate = choice if isinstance(choice, Candidate) else search.most_promising(history)
        self._proposed.pop(trial.number, None)
        if candidate:
            self._proposed[trial.number] = candidate
        return candidate

    def _search(
        self, study: optuna.Study, trials: Sequence[FrozenTrial], given: Settings
    ) -> tuple[GuidedSearch, list[Observation]]:
        custom = not self._follows_spec(study, trials)
        history, spent, fixed = [], set(), None
        for trial in trials:
            for name, distribution in trial.distributions.items():
                if knob := self._knob(name):
                    self._offered.setdefault(knob, distribution)
            if job := self._observation(study, trial, custom):
                history.append(job)
            ran = self._settings_run(trial)
            if ran and trial.state.is_finished():
                fixed = {knob: ran[knob] for knob in ran if knob not in self._offered}
                if trial.user_attrs.get("outcome") != Outcome.CANCELLED:
                    spent.add(self._proposed.get(trial.number))
        # The objective may have run other settings than proposed. Don't propose those for ever.
        spent -= {None, *(job.candidate for job in history)}
        key = (dict(self._offered), fixed, given, spent, custom)
        if self._kept is None or self._kept[0] != key:
            candidates = [c for c in self._reachable(fixed, given) if c not in spent]
            goal = Goal((CUSTOM.name,) if custom else self._spec.objective.metric)
            self._kept = key, GuidedSearch(self._space, goal, self._past, candidates, flips=False)
        return self._kept[1], history

    def _reachable(self, fixed: dict[str, Any] | None, given: Settings) -> list[Candidate]:
        """The objective may ask for fewer knobs and values than the space has, and fix others."""
        points = [c.settings for c in self._space.valid if self._is_offered(c.settings)]
        points = [p for p in points if all(p.get(k, value) == value for k, value in given.items())]
        if fixed is not None:
            asked = ({k: p[k] for k in p if k in self._offered} for p in points)
            points = [Settings(point | fixed) for point in asked]
        judged = map(self._space.judge, dict.fromkeys(points))
        return list(dict.fromkeys(filter(None, judged)))

    def _follows_spec(self, study: optuna.Study, trials: Sequence[FrozenTrial]) -> bool:
        """Whether the study's values are the spec's metrics. If not, its first is a custom one."""
        metrics = self._spec.objective.metric
        maximized = [direction == StudyDirection.MAXIMIZE for direction in study.directions]
        if maximized != [METRICS[metric].is_maximized for metric in metrics]:
            return False
        for trial in trials:
            if trial.state == TrialState.COMPLETE:
                for metric, value in zip(metrics, trial.values, strict=True):
                    time = trial.user_attrs.get("step_time_s")
                    if metric == STEP_TIME.name and not (0 < value == (time or value) < math.inf):
                        return False
                    if METRICS[metric].counts_tokens and not time:
                        return False
        return True

    def _observation(
        self, study: optuna.Study, trial: FrozenTrial, custom: bool
    ) -> Observation | None:
        attributes = trial.user_attrs
        outcome = attributes.get("outcome") or _OUTCOMES.get(trial.state, Outcome.FAILED)
        settings = self._settings_run(trial)
        if outcome == Outcome.RUNNING and trial.number in self._proposed:
            settings = self._proposed[trial.number].settings
        if not settings or outcome in (Outcome.INVALID, Outcome.CANCELLED):
            return None
        values, step_time_s = None, attributes.get("step_time_s")
        if trial.state == TrialState.COMPLETE:
            values = tuple(trial.values)
            if custom:
                sign = -1 if study.directions[0] == StudyDirection.MAXIMIZE else 1
                values = (sign * values[0],)
            elif STEP_TIME.name in self._spec.objective.metric:
                step_time_s = values[self._spec.objective.metric.index(STEP_TIME.name)]
        return Observation(
            candidate=self._space.candidate(settings),
            outcome=outcome,
            values=values,
            step_time_s=step_time_s if outcome == Outcome.OK else None,
            step_times={int(step): time for step, time in attributes.get("step_times", {}).items()},
            peak_memory_gb=attributes.get("peak_memory_gb"),
            startup_s=attributes.get("startup_s"),
        )

    def _knob(self, name: str) -> str | None:
        known = known_knob(name, self._space.scenario.paths)
        knob = known.name if known else name
        return knob if knob in self._space.choices else None

    def _settings(self, params: dict[str, Any]) -> Settings:
        knobs = ((self._knob(name), value) for name, value in params.items())
        return Settings({knob: _parsed(knob, value) for knob, value in knobs if knob})

    def _settings_run(self, trial: FrozenTrial) -> Settings:
        stored = trial.user_attrs.get("settings")
        return Settings(stored) if stored else self._settings(trial.params)

    def _is_offered(self, settings: Settings) -> bool:
        offers = self._offered.items()
        return all(_spellings(k, settings[k], offer) for k, offer in offers if k in settings)


def _parsed(knob: str, value: Any) -> Any:
    if knob in KNOBS:
        return KNOBS[knob].parse(value)
    return str(value) if knob.startswith("env.") else value


def _spellings(knob: str, value: Any, distribution: BaseDistribution) -> list[Any]:
    """How the distribution gives this value, if it does: a vp of 1 may be None there."""
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        return [choice for choice in distribution.choices if _parsed(knob, choice) == value]
    try:
        number = distribution.to_internal_repr(value)
    except ValueError:
        return []
    return [distribution.to_external_repr(number)] if distribution._contains(number) else []
