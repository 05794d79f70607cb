"""A study's space: every candidate, and for each that is refused the rule that refuses it."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.metrics import METRICS, STEP_TIME
from nemo_tune.space import constraints as users
from nemo_tune.space.batches import batch_advice
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import Choices, settings_of
from nemo_tune.space.expert import Expert
from nemo_tune.space.generation import (
    MAX_CANDIDATES,
    Listing,
    Rejection,
    TooManyError,
    generate,
    sift,
)
from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.rule import Rule, first_broken
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings, Value
from nemo_tune.space.table import Row, read_table
from nemo_tune.spec import Spec
from nemo_tune.spec.document import KeyPath

__all__ = ["Rejection", "Space"]

# These change what is trained, so a baseline that is to compare takes the study's value.
_WORKLOAD_KNOBS = ("nodes", "global_batch_size", "lora_rank", "lora_targets")


class Space:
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
        self.spec, self.scenario, self.choices, self._notes = spec, scenario, choices, notes
        self._expert = expert
        self._dropped: frozenset[str] = frozenset()
        self.rule_names = [rule.name for rule in (*rules, *expert.thinning(KNOBS))]
        thinning = expert.thinning(automatic) if choices.get("switches") == ("nvidia",) else []
        self._thinning = [rule for rule in thinning if rule.name not in spec.rules_off]
        self._rules = [rule for rule in rules if rule.name not in spec.rules_off]
        self.rows: dict[Candidate, Row] | None = None
        if spec.cluster.table:
            self._take_rows(read_table(Path(spec.cluster.table), scenario.paths))
        self._constraints = users.from_study(spec, self.choices, scenario.paths) + [
            users.from_function(function, index) for index, function in enumerate(constraints)
        ]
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

    @property
    def rejected(self) -> Counter[str]:
        """How many candidates each rule or constraint is the first to refuse."""
        return self._listing.rejected

    @property
    def examples(self) -> list[Rejection]:
        """The first few rejections of each rule."""
        return self._listing.examples

    def candidate(self, settings: Settings) -> Candidate:
        return candidate_of(settings, self.scenario)

    def rejection(self, candidate: Candidate) -> Rejection | None:
        return self._rejection(candidate, self._rules)

    def _rejection(self, candidate: Candidate, rules: Sequence[Rule]) -> Rejection | None:
        if self.rows is not None and candidate not in self.rows:
            return Rejection(candidate, "not_in_table", "the replay table has no such row")
        if broken := first_broken(rules, candidate):
            return Rejection(candidate, *broken)
        if self._constraints:
            names = users.names_for(candidate)
            for constraint in self._constraints:
                if not constraint.holds(names, candidate):
                    message = f"the constraint {constraint.name} is false"
                    return Rejection(candidate, constraint.name, message)
        return None

    def judge(self, settings: Settings) -> Candidate | None:
        """The candidate of these values of the choices, if the space lists it."""
        candidate = self.runnable(settings)
        if not candidate or (self._thinning and candidate not in self._members):
            return None
        return self._without_dropped(candidate)

    def runnable(self, settings: Settings) -> Candidate | None:
        """The candidate of any settings, if it meets the rules and the constraints."""
        candidate = self.candidate(settings)
        return None if self.rejection(candidate) else candidate

    def baseline(self) -> Candidate | None:
        """The recipe's own settings, if they are known and valid on this cluster."""
        defaults = self.scenario.defaults
        if not self.spec.search.baseline or "tp" not in defaults:
            return None
        own = {k: defaults[k] for k in self.choices if k in defaults and k not in _WORKLOAD_KNOBS}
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

    def fixed_settings(self) -> dict[str, Value]:
        """What every starting point takes from the study: its single values, and its workload."""
        fixed = {}
        for knob, values in self.choices.items():
            own = self.scenario.nodes if knob == "nodes" else self.scenario.defaults.get(knob)
            if len(values) == 1 or knob in _WORKLOAD_KNOBS:
                fixed[knob] = own if own in values else values[0]
            elif knob == "offload_layers" and 0 in values:
                fixed[knob] = 0  # left out, it would make the same job a second candidate
        return fixed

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

    def require_candidates(self) -> None:
        if not self.valid:
            first = {example.rule: example for example in reversed(self.examples)}
            causes = "".join(
                f"\n  {count} by {rule}, "
                f"such as {first[rule].candidate.settings}: {first[rule].message}"
                for rule, count in self.rejected.most_common()
            )
            fix = "Widen the lists, loosen a constraint, or name a rule in rules_off."
            fix = " ".join([fix, *batch_advice(self)])
            raise self.spec.error(("space",), f"has no valid candidate. {fix} Rejected:{causes}")
        counts_tokens = any(METRICS[name].counts_tokens for name in self.spec.objective.metric)
        if counts_tokens and not self.valid[0].tokens_per_step:
            problem = "counts tokens. Give workload.seq_length and workload.global_batch_size."
            raise self.spec.error(("objective", "metric"), problem)

    def notes(self) -> list[str]:
        """What the user should know before the study runs."""
        swept = {knob for knob, values in self.choices.items() if len(values) > 1}
        swept -= set(self.spec.search.best_for_each)
        notes = []
        sizes = [knob for knob in ("nodes", "global_batch_size") if knob in swept]
        if sizes and STEP_TIME.name in self.spec.objective.metric:
            notes.append(
                f"The study sweeps {' and '.join(sizes)}, so its step times don't compare. "
                "Set objective.metric to tokens_per_second_per_gpu."
            )
        gpu = self.scenario.gpu
        has_expert = self.scenario.expert_defaults and gpu and not gpu.is_cpu
        if has_expert and "switches" not in self.choices:
            notes.append(
                "Switches left out of space keep the recipe's values. Add switches: nvidia "
                "there to give each layout NVIDIA's overlaps."
            )
        return [*notes, *batch_advice(self), *self._notes]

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
        wanted = self.spec.search.baseline or "nvidia" in self.choices.get("switches", ())
        return self._expert.recommended(self) if wanted and self.spec.expert_defaults else None

    def _start_with(self) -> Iterator[Candidate]:
        for index, given in enumerate(self.spec.search.start_with):
            place = ("search", "start_with", index)
            candidate = self.completed(given, place)
            if rejection := self.rejection(candidate):
                problem = f"is not valid: {rejection.message}. Change it, or remove it."
                raise self.spec.error(place, problem)
            yield candidate

    def _take_rows(self, rows: list[Row]) -> None:
        """A table's rows are the space. A `space` section narrows it."""
        self.choices.pop("switches", None)
        if missing := [knob for knob in self.choices if knob not in rows[0].settings]:
            raise self.spec.error(("space", missing[0]), "is no column of the table. Remove it.")
        rows = [r for r in rows if all(r.settings[k] in v for k, v in self.choices.items())]
        if not rows:
            raise self.spec.error(("space",), "matches no row of the table. Widen or remove it.")
        if (most := max(row.settings.get("nodes", 1) for row in rows)) > self.scenario.nodes:
            problem = f"is {self.scenario.nodes}, and the table has a row of {most}. Raise it."
            raise self.spec.error(("cluster", "nodes"), problem)
        self.rows = {self.candidate(row.settings): row for row in rows}
        self.choices = {
            knob: tuple(dict.fromkeys(row.settings[knob] for row in rows))
            for knob in rows[0].settings
        }

    @cached_property
    def _listing(self) -> Listing:
        if self.rows is not None:
            return sift(self.rows, self._rules, self._rejection)
        try:
            listed = partial(generate, self.choices, self.scenario, judge=self._rejection)
            thinned = listed([*self._rules, *self._thinning])
            return listed(self._rules) if self._thinning and not thinned.valid else thinned
        except TooManyError as count:
            problem = f"has {count} than the limit of {MAX_CANDIDATES:,}. Shorten its lists."
            raise self.spec.error(("space",), problem) from None
