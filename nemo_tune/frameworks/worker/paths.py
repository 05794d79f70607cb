"""Where a framework's recipes keep the knobs, the model's sizes and Megatron's options."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...knobs import ROWS, Place

Translation = tuple[str, Callable[[Any], Any]]  # a knob, and the way from a path's value to its own


def at(owner: Any, path: str) -> Any:
    """The value at a dotted path, and None where this release or model has none."""
    for name in filter(None, path.split(".")):
        owner = getattr(owner, name, None)
    return owner


@dataclass(frozen=True)
class Paths:
    model: str
    ddp: str
    data: str
    places: Mapping[str, Place]  # by knob, from the rows
    options: tuple[str, ...]  # that a rule or an estimate reads. Each ends in a field of `Options`
    second_places: Mapping[Place, str] = field(default_factory=dict)  # with their knobs
    renamed_options: Mapping[str, str] = field(default_factory=dict)  # each with its field

    @property
    def option_fields(self) -> dict[str, str]:
        return {path: path.rpartition(".")[2] for path in self.options} | {**self.renamed_options}

    @property
    def seq_length(self) -> tuple[str, str]:
        return f"{self.data}.seq_length", f"{self.model}.seq_length"

    @property
    def vocab_unit(self) -> str:
        return f"{self.model}.make_vocab_size_divisible_by"

    @functools.cached_property
    def aliases(self) -> dict[str, str]:
        """The paths that hold a knob's own values, each with its knob."""
        return {p.path: knob for p, knob in self._all.items() if not (p.read or p.switch)}

    @functools.cached_property
    def translations(self) -> dict[str, Translation]:
        """The paths that hold other words than their knob."""
        found: dict[str, Translation] = {}
        for place, knob in self._all.items():
            if place.switch:
                found[place.switch] = knob, functools.partial(_switched, knob)
                found[place.path] = knob, functools.partial(_counted, knob)
            elif place.read:
                found[place.path] = knob, place.read
        return found

    def of_knobs(self, has_experts: bool) -> list[str]:
        """All that hold a knob of such a model."""
        places = (p for p, knob in self._all.items() if has_experts or not ROWS[knob].for_experts)
        return [path for place in places for path in (place.switch, place.path) if path]

    @property
    def _all(self) -> dict[Place, str]:
        return {place: knob for knob, place in self.places.items()} | dict(self.second_places)


def _switched(knob: str, is_on: Any) -> Any:
    return (ROWS[knob].nvidia or 1) if is_on else ROWS[knob].default


def _counted(knob: str, count: Any) -> Any:
    return count or ROWS[knob].default
