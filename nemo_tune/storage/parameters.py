"""Settings as Optuna parameters, whose distributions must outlast edits to the lists."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.settings import Settings


class Parameters:
    def __init__(self, trials: Iterable[FrozenTrial]) -> None:
        self._stored = {name: d for trial in trials for name, d in trial.distributions.items()}

    def of(
        self, settings: Settings, choices: Mapping[str, Sequence[Any]]
    ) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
        params, distributions = {}, {}
        for knob, value in settings.items():
            name, distribution = self._compatible(knob, value, choices.get(knob, ()))
            params[name], distributions[name] = value, distribution
        return params, distributions

    def _compatible(
        self, knob: str, value: Any, values: Sequence[Any]
    ) -> tuple[str, BaseDistribution]:
        """A range may change, and a list of choices may not: a new choice starts `knob (2)`."""
        wanted = _distribution(knob, list(dict.fromkeys([*values, value])))
        for name in itertools.chain([knob], (f"{knob} ({n})" for n in itertools.count(2))):
            stored = self._stored.setdefault(name, wanted)
            if isinstance(stored, CategoricalDistribution):
                if value in stored.choices:
                    return name, stored
            elif type(stored) is type(wanted):
                return name, wanted
        raise AssertionError("unreachable")


def _distribution(knob: str, values: list[Any]) -> BaseDistribution:
    types = set(map(type, values))
    if types == {int}:
        return IntDistribution(min(values), max(values))
    if types <= {int, float}:
        return FloatDistribution(min(values), max(values))
    if types == {bool}:
        return CategoricalDistribution([False, True])
    known = KNOBS[knob].choices if knob in KNOBS else ()
    return CategoricalDistribution(known or values)
