"""A study's space: every candidate, and for each that is refused the rule that refuses it."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nemo_tune.errors import suggestion
from nemo_tune.metrics import METRICS, STEP_TIME
from nemo_tune.space import constraints as users
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import Choices, settings_of
from nemo_tune.space.rule import Rule, first_broken
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.space.table import Row, read_table
from nemo_tune.spec import Spec

MAX_CANDIDATES = 500_000
_EXAMPLES_OF_A_RULE = 50
# These change what is trained, so a baseline that is to compare takes the study's value.
_WORKLOAD_KNOBS = ("nodes", "global_batch_size", "lora_rank", "lora_targets")


@dataclass(frozen=True)
class Rejection:
    candidate: Candidate
    rule: str
    message: str


@dataclass(frozen=True)
class _Listing:
    valid: list[Candidate]
    rejected: Counter[str]
    examples: list[Rejection]


class Space:
    def __init__(
        self,
        spec: Spec,
        scenario: Scenario,
        choices: Choices,
        rules: Sequence[Rule],
        constraints: Sequence[Callable[[Settings], object]] = (),
        notes: Sequence[str] = (),
    ) -> None:
        """`frameworks.build_space` makes one. `notes` are the framework's."""
        self.spec, self.scenario, self.choices, self._notes = spec, scenario, choices, notes
        self.rule_names = [rule.name for rule in rules]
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

    @property
    def valid(self) -> list[Candidate]:
        return self._listing.valid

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
        if self.rows is not None and candidate not in self.rows:
            return Rejection(candidate, "not_in_table", "the replay table has no such row")
        if broken := first_broken(self._rules, candidate):
            return Rejection(candidate, *broken)
        if self._constraints:
            names = users.names_for(candidate)
            for constraint in self._constraints:
                if not constraint.holds(names, candidate):
                    message = f"the constraint {constraint.name} is false"
                    return Rejection(candidate, constraint.name, message)
        return None

    def judge(self, settings: Settings) -> Candidate | None:
        """The candidate of these settings, if it is valid."""
        candidate = self.candidate(settings)
        return None if self.rejection(candidate) else candidate

    def baseline(self) -> Candidate | None:
        """The recipe's own settings, if they are known and valid on this cluster."""
        defaults = self.scenario.defaults
        if not self.spec.search.baseline or "tp" not in defaults:
            return None
        settings = {}
        for knob, values in self.choices.items():
            if knob in _WORKLOAD_KNOBS:
                own = defaults.get(knob, self.scenario.nodes if knob == "nodes" else None)
                settings[knob] = own if own in values else values[0]
            elif knob in defaults:
                settings[knob] = defaults[knob]
            elif len(values) == 1:
                settings[knob] = values[0]
        return self.judge(Settings(settings))

    def recommended(self) -> Candidate | None:
        """NVIDIA's settings for this model and GPU, scaled to the study's GPUs."""
        return None

    def requested(self) -> list[Candidate]:
        """The candidates of `search.start_with`, in order."""
        return self._requested

    def flips(self, candidate: Candidate) -> list[Candidate]:
        """The valid candidates that differ from this one in one of NVIDIA's switches."""
        return []

    def holds(self, candidate: Candidate) -> bool:
        """Whether it may win: it is valid, a starting point, or a flip of either."""
        return candidate in self._members

    @cached_property
    def _members(self) -> set[Candidate | None]:
        return {*self.valid, self.baseline(), self.recommended(), *self.requested()}

    @cached_property
    def _requested(self) -> list[Candidate]:
        requested = []
        single = {knob: values[0] for knob, values in self.choices.items() if len(values) == 1}
        for index, given in enumerate(self.spec.search.start_with):
            place = ("search", "start_with", index)
            candidate = self.candidate(
                Settings(single | settings_of(self.spec, self.scenario, given, place))
            )
            if rejection := self.rejection(candidate):
                raise self.spec.error(
                    place, f"cannot run: {rejection.message}. Change or remove it."
                )
            requested.append(candidate)
        return list(dict.fromkeys(requested))

    def require_candidates(self) -> None:
        if not self.valid:
            first = {example.rule: example for example in reversed(self.examples)}
            causes = "".join(
                f"\n  {count} by {rule}, "
                f"such as {first[rule].candidate.settings}: {first[rule].message}"
                for rule, count in self.rejected.most_common()
            )
            fix = "Widen the lists, loosen a constraint, or name a rule in rules_off."
            raise self.spec.error(("space",), f"has no valid candidate. {fix} Rejected:{causes}")
        counts_tokens = any(METRICS[name].counts_tokens for name in self.spec.objective.metric)
        if counts_tokens and not self.valid[0].tokens_per_step:
            problem = "counts tokens. Give workload.seq_length and workload.global_batch_size."
            raise self.spec.error(("objective", "metric"), problem)

    def notes(self) -> list[str]:
        """What the user should know before the study runs."""
        swept = [knob for knob, values in self.choices.items() if len(values) > 1]
        notes = []
        sizes = [knob for knob in ("nodes", "global_batch_size") if knob in swept]
        if sizes and STEP_TIME.name in self.spec.objective.metric:
            notes.append(
                f"The study sweeps {' and '.join(sizes)}, so its step times don't compare. "
                "Set objective.metric to tokens_per_second_per_gpu."
            )
        return [*notes, *self._notes]

    def _take_rows(self, rows: list[Row]) -> None:
        """A table's rows are the space. A `space` section narrows it."""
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

    def _candidates(self) -> Iterator[Candidate]:
        if self.rows is not None:
            return iter(self.rows)
        if (size := math.prod(map(len, self.choices.values()))) > MAX_CANDIDATES:
            problem = f"has {size:,} candidates, over the limit of {MAX_CANDIDATES:,}."
            raise self.spec.error(("space",), f"{problem} Shorten its lists.")
        points = itertools.product(*self.choices.values())
        return (self.candidate(Settings(dict(zip(self.choices, p, strict=True)))) for p in points)

    @cached_property
    def _listing(self) -> _Listing:
        valid: dict[Candidate, None] = {}
        rejected: Counter[str] = Counter()
        examples = []
        for candidate in self._candidates():
            if (rejection := self.rejection(candidate)) is None:
                valid.setdefault(candidate)
                continue
            rejected[rejection.rule] += 1
            if rejected[rejection.rule] <= _EXAMPLES_OF_A_RULE:
                examples.append(rejection)
        return _Listing(list(valid), rejected, examples)
