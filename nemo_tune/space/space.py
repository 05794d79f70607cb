"""A study's space: its listed candidates, its starting points, and a leader's other switches."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.metrics import STEP_TIME
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices, nvidias_switches, settings_of
from nemo_tune.space.expert import Expert
from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.listing import WORKLOAD_KNOBS, ListedSpace
from nemo_tune.space.rule import Rule
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.spec.document import KeyPath


class Space(ListedSpace):
    def __init__(
        self,
        spec: Spec,
        scenario: Scenario,
        choices: Choices,
        rules: Sequence[Rule],
        expert: Expert,
        constraints: Sequence[Callable[[Settings], object]] = (),
        notes: Sequence[str] = (),
        automatic: Collection[str] = (),
    ) -> None:
        """`frameworks.build_space` makes one. `notes` are the framework's.

        `automatic` names the knobs whose values are `auto`, which the expert may thin out.
        """
        is_thinned = "recipe" not in choices.get("switches", ("recipe",))
        thinning = expert.thinning(automatic) if is_thinned else []
        super().__init__(spec, scenario, choices, rules, thinning, constraints, notes)
        self.rule_names = [rule.name for rule in (*rules, *expert.thinning(KNOBS))]
        self._expert = expert
        self._dropped: frozenset[str] = frozenset()
        for index, name in enumerate(spec.rules_off):
            if name not in self.rule_names:
                problem = f"{name} is not a rule. {suggestion(name, self.rule_names, 100)}"
                raise spec.error(("rules_off", index), problem)
        for index, name in enumerate(spec.search.best_for_each):
            if name not in self.choices:
                problem = f"{name} is not a knob of the space. {suggestion(name, self.choices)}"
                raise spec.error(("search", "best_for_each", index), problem)
        self._requested = list(dict.fromkeys(self._start_with()))

    @cached_property
    def valid(self) -> list[Candidate]:
        return list(dict.fromkeys(map(self._without_dropped, self._listing.valid)))

    def judge(self, settings: Settings) -> Candidate | None:
        """The candidate of these values of the choices, if the space lists it."""
        candidate = self.runnable(settings)
        if not candidate or (self._thinning and candidate not in self._members):
            return None
        return self._without_dropped(candidate)

    def baseline(self) -> Candidate | None:
        """The recipe's own settings, if they are known and valid on this cluster."""
        defaults = self.scenario.defaults
        if not self.spec.search.baseline or "tp" not in defaults:
            return None
        own = {k: defaults[k] for k in self.choices if k in defaults and k not in WORKLOAD_KNOBS}
        fixed = {k: v for k, v in self.fixed_settings().items() if k != "switches"}
        values = fixed | own
        return self.runnable(Settings({k: values[k] for k in self.choices if k in values}))

    def recommended(self) -> Candidate | None:
        """NVIDIA's settings for this model and GPU, scaled to the study's GPUs."""
        return self._recommended and self._without_dropped(self._recommended)

    def requested(self) -> list[Candidate]:
        """The candidates of `search.start_with`, in order."""
        return [self._without_dropped(candidate) for candidate in self._requested]

    def completed(self, given: Mapping[str, Any], place: KeyPath = ()) -> Candidate:
        """The candidate of a user's settings, valid or not. Raises InputError for a wrong one."""
        settings = settings_of(self.spec, self.scenario, given, place)
        if self.rows is not None:  # the table has no defaults, so its first such row stands in
            rows = (c for c in self.rows if settings.items() <= c.resolved.items())
            return next(rows, self.candidate(Settings(settings)))
        return self.candidate(Settings(self.fixed_settings() | settings))

    def flips(self, candidate: Candidate) -> list[Candidate]:
        """The valid candidates that differ from this one in a switch that the study leaves open."""
        flipped = (
            self.runnable(Settings(candidate.settings, **{knob: value}))
            for knob, value in self._expert.flips(candidate)
            if self._is_open(knob) and knob not in self._dropped
        )
        return list(dict.fromkeys(c for c in flipped if c and c != candidate))

    def default_switches(self, candidate: Candidate) -> list[str]:
        """The switches that are on only because NVIDIA sets them, the likeliest to crash first."""
        return [knob for knob in self._expert.switched_on(candidate) if self._is_open(knob)]

    def without(self, candidate: Candidate, *switches: str) -> Candidate | None:
        """The same with these of its default switches off, if that is valid."""
        return self.runnable(Settings(candidate.settings, **self._expert.off(switches)))

    def dropping(self, switches: Iterable[str]) -> "Space":
        """The same study, whose candidates go without these default switches from now on."""
        space = copy.copy(self)
        space._dropped = frozenset(switches)
        vars(space).pop("valid", None)
        return space

    def holds(self, candidate: Candidate) -> bool:
        """Whether it may win: it is valid, a starting point, or either with other switches."""
        if candidate in self._members:
            return True
        return not self.rejection(candidate) and self._unflipped(candidate) in self._members

    def groups(self) -> list[Settings]:
        """The values that `search.best_for_each` asks a winner for, valid or not."""
        knobs = self.spec.search.best_for_each
        if not knobs:
            return []
        groups = [Settings({k: c.resolved.get(k) for k in knobs}) for c in self.valid]
        chosen = {tuple(c.settings.get(knob) for knob in knobs) for c in self.valid}
        if len(knobs) == 1:  # of several knobs, some pairs of values mean nothing
            [knob] = knobs
            groups += [Settings({knob: v}) for v in self.choices[knob] if (v,) not in chosen]
        return list(dict.fromkeys(groups))

    def notes(self) -> list[str]:
        return [*self._notes_on_starts(), *super().notes()]

    def _notes_on_starts(self) -> Iterator[str]:
        fixed, is_by_step = self.fixed_settings(), STEP_TIME.name in self.spec.objective.metric
        usual = self.candidate(Settings(fixed))
        for index, given in enumerate(self.spec.search.start_with):
            entry, candidate = f"search.start_with[{index}]", self.completed(given)
            named = settings_of(self.spec, self.scenario, given, ())
            for knob in (k for k in named if k not in candidate.settings and self.rows is None):
                yield f"In {entry}, {knob} does nothing with the other settings."
            for knob in ("nodes", "global_batch_size"):
                size = getattr(candidate, knob)
                if is_by_step and size not in self.choices.get(knob, [getattr(usual, knob)]):
                    yield (
                        f"{entry} changes {knob}, so its step time doesn't compare. "
                        "Set objective.metric to tokens_per_second_per_gpu."
                    )
        refused = next(map(self.rejection, self._proposals()), None)
        if refused and nvidias_switches(self.choices) and not self._recommended:
            yield f"NVIDIA's settings for this model cannot run first: {refused.message}."

    def _is_open(self, knob: str) -> bool:
        return knob not in self.choices and knob not in self.scenario.overridden

    def _unflipped(self, candidate: Candidate) -> Candidate:
        flipped = {knob for knob in self._expert.knobs(candidate) if self._is_open(knob)}
        settings = {k: v for k, v in candidate.settings.items() if k not in flipped}
        return self.candidate(Settings(settings)) if flipped else candidate

    def _without_dropped(self, candidate: Candidate) -> Candidate:
        on = self._dropped and self._dropped.intersection(self.default_switches(candidate))
        return (on and self.without(candidate, *sorted(on))) or candidate

    @cached_property
    def _members(self) -> set[Candidate]:
        starts = [c for c in (self.baseline(), self._recommended, *self._requested) if c]
        return {*self._listing.valid, *starts, *map(self._unflipped, starts)}

    @cached_property
    def _recommended(self) -> Candidate | None:
        return next((c for c in self._proposals() if not self.rejection(c)), None)

    def _proposals(self) -> Iterable[Candidate]:
        spec = self.spec
        if self.rows is not None:
            is_wanted = spec.search.baseline
        else:
            is_asked = spec.search.baseline or spec.space is None or "switches" in spec.space
            is_wanted = is_asked and nvidias_switches(self.choices) is not None
        return self._expert.proposals(self) if is_wanted else ()

    def _start_with(self) -> Iterator[Candidate]:
        for index, given in enumerate(self.spec.search.start_with):
            place = ("search", "start_with", index)
            candidate = self.completed(given, place)
            if rejection := self.rejection(candidate):
                problem = f"is not valid: {rejection.message}. Change it, or remove it."
                raise self.spec.error(place, problem)
            yield candidate
