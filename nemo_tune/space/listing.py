"""The list of a study's candidates: the valid ones, and the rule that refuses each other one."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

from nemo_tune.metrics import METRICS, STEP_TIME, TOKENS_PER_GPU
from nemo_tune.space import constraints as users
from nemo_tune.space.batches import batch_advice
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import Choices, settings_of
from nemo_tune.space.generation import (
    MAX_CANDIDATES,
    Listing,
    Rejection,
    TooManyError,
    generate,
    sift,
)
from nemo_tune.space.rule import Rule, first_broken
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings, Value
from nemo_tune.space.table import Row, read_table
from nemo_tune.spec import Spec

__all__ = ["WORKLOAD_KNOBS", "ListedSpace", "Rejection"]

# These change what is trained, so a baseline that is to compare takes the study's value.
WORKLOAD_KNOBS = ("nodes", "global_batch_size", "lora_rank", "lora_targets")


class ListedSpace:
    """`Space` adds the starting points and the switches."""

    def __init__(
        self,
        spec: Spec,
        scenario: Scenario,
        choices: Choices,
        rules: Sequence[Rule],
        thinning: Sequence[Rule],
        constraints: Sequence[Callable[[Settings], object]],
        notes: Sequence[str],
    ) -> None:
        """`thinning` leaves candidates out of the list, and refuses none that is asked for."""
        self.spec, self.scenario, self.choices, self._notes = spec, scenario, choices, notes
        self._thinning = [rule for rule in thinning if rule.name not in spec.rules_off]
        self._rules = [rule for rule in rules if rule.name not in spec.rules_off]
        self.rows: dict[Candidate, Row] | None = None
        if spec.cluster.table:
            self._take_rows(read_table(Path(spec.cluster.table), scenario.paths))
        if "metric" not in spec.objective.model_fields_set:
            metric = TOKENS_PER_GPU if self._steps_differ() else STEP_TIME
            objective = spec.objective.model_copy(update={"metric": (metric.name,)})
            self.spec = spec.model_copy(update={"objective": objective})
        self._constraints = users.from_study(spec, self.choices, scenario.paths) + [
            users.from_function(function, index) for index, function in enumerate(constraints)
        ]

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

    def runnable(self, settings: Settings) -> Candidate | None:
        """The candidate of any settings, if it meets the rules and the constraints."""
        candidate = self.candidate(settings)
        return None if self.rejection(candidate) else candidate

    def fixed_settings(self) -> dict[str, Value]:
        """What every starting point takes from the study: its single values, and its workload."""
        fixed = {}
        for knob, values in self.choices.items():
            own = self.scenario.nodes if knob == "nodes" else self.scenario.defaults.get(knob)
            if len(values) == 1 or knob in WORKLOAD_KNOBS:
                fixed[knob] = own if own in values else values[0]
            elif knob == "offload_layers" and 0 in values:
                fixed[knob] = 0  # a starting point offloads only if it says so
        return fixed

    def require_candidates(self) -> None:
        if not self.valid:
            first = {example.rule: example for example in reversed(self.examples)}
            causes = "".join(
                f"\n  {count} by {rule}, "
                f"such as {first[rule].candidate.settings}: {first[rule].message}"
                for rule, count in self.rejected.most_common()
            )
            fix = "Widen the lists, loosen a constraint, or name a rule in rules_off."
            fix = " ".join([fix, *self._batch_advice()])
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
        return [*notes, *self._batch_advice(), *self._notes]

    def _steps_differ(self) -> bool:
        """Whether a step is other work, or on other GPUs, in one candidate than in another."""
        spec, scenario = self.spec, self.scenario
        usual = {"nodes": scenario.nodes, **scenario.defaults}
        starts = [
            settings_of(spec, scenario, given, ("search", "start_with", index))
            for index, given in enumerate(spec.search.start_with)
        ]

        def varies(knob: str) -> bool:
            listed = self.choices.get(knob, [usual.get(knob)])
            return len({*listed, *(start[knob] for start in starts if knob in start)}) > 1

        lengths = [path for path, size in scenario.paths.sizes.items() if size == "seq_length"]
        if any(map(varies, ("global_batch_size", *lengths))):
            return True
        counts_tokens = self.candidate(Settings(self.fixed_settings())).tokens_per_step
        return bool(counts_tokens) and varies("nodes") and "nodes" not in spec.search.best_for_each

    def _batch_advice(self) -> list[str]:
        if self.rows is not None:
            return []
        usual = self.candidate(Settings(self.fixed_settings()))
        return batch_advice(self.choices, usual, self.runnable)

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
