"""Settings: a value for each of some knobs."""

from collections.abc import ItemsView, Iterator, Mapping
from typing import Any

from nemo_tune.knobs import Value

__all__ = ["Settings", "Value", "spell", "variables_in"]


class Settings(Mapping[str, Any]):
    """A frozen mapping of knob → value, whose knobs are also attributes: `settings.tp`."""

    __slots__ = ("_hash", "_values")

    def __init__(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self._values = dict(values.items() if values else (), **more)
        self._hash: int | None = None

    def __getitem__(self, knob: str) -> Any:
        return self._values[knob]

    def __getattr__(self, knob: str) -> Any:
        if knob.startswith("_") or knob not in self._values:
            raise AttributeError(f"{knob} is not among these settings")
        return self._values[knob]

    def __contains__(self, knob: object) -> bool:
        return knob in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Settings) else other)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self._values.items()))
        return self._hash

    def __repr__(self) -> str:
        return f"Settings({self._values})"

    def __str__(self) -> str:
        return " ".join(f"{knob}={spell(value)}" for knob, value in self._values.items())

    def get(self, knob: str, default: Any = None) -> Any:
        return self._values.get(knob, default)

    def items(self) -> ItemsView[str, Any]:
        return self._values.items()  # many times as fast as Mapping's


def spell(value: Value) -> str:
    """A value as the study file writes it."""
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def variables_in(settings: Mapping[str, Any]) -> dict[str, str]:
    """The environment variables that the `env.NAME` knobs set."""
    return {
        knob.removeprefix("env."): spell(value)
        for knob, value in settings.items()
        if knob.startswith("env.") and value is not None
    }
