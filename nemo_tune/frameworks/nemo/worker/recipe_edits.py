"""Changes to a recipe, as data: a job applies them, and an export prints the same ones."""

import difflib
import importlib
import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...worker.messages import SetupError

_SWITCH_WORDS = ("yes", "no", "on", "off")  # text in YAML 1.2, and so all true in Python


@dataclass(frozen=True)
class Symbol:
    """Something importable, by its dotted name."""

    name: str

    def load(self) -> Any:
        module, _, attribute = self.name.rpartition(".")
        return getattr(importlib.import_module(module, __package__), attribute)


@dataclass(frozen=True)
class New:
    """A `run.Config` of the class with this dotted name."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """Set the value at a dotted path, or append it to the list there."""

    path: str
    value: Any
    append: bool = False
    why: str = ""


def apply(recipe: Any, changes: Iterable[Change]) -> None:
    for change in changes:
        *way, last = steps_of(change.path)
        owner = recipe
        for step in way:
            owner = _child(owner, step, change.path)
        value = real(change.value)
        if change.append:
            value = [*(_child(owner, last, change.path) or []), value]
        if isinstance(owner, dict):
            owner[last] = value
            continue
        _check_step(owner, last, change.path)
        if isinstance(last, int):
            owner[last] = value
        elif str(value).lower() in _SWITCH_WORDS and isinstance(getattr(owner, last, None), bool):
            raise SetupError(f"{change.path} is a switch, not {value!r}. Give true or false.")
        else:
            setattr(owner, last, value)


def steps_of(path: str) -> list[str | int]:
    """`a.b[1].c` → a, b, 1, c."""
    return [int(step) if step.isdigit() else step for step in re.findall(r"[^.\[\]]+", path)]


def real(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.load()
    if isinstance(value, New):
        import nemo_run

        arguments = {name: real(argument) for name, argument in value.arguments.items()}
        return nemo_run.Config(Symbol(value.name).load(), **arguments)
    return value


def _child(owner: Any, step: str | int, path: str) -> Any:
    _check_step(owner, step, path)
    if isinstance(step, int) or isinstance(owner, dict):
        return owner[step]
    return getattr(owner, step, None)


def _check_step(owner: Any, step: str | int, path: str) -> None:
    if owner is None:
        raise SetupError(f"{path} is not in the recipe: what holds {step} is unset. Remove it.")
    names = _names_in(owner)
    if step not in names:
        close = difflib.get_close_matches(str(step), [str(name) for name in names], n=1)
        fix = f"Did you mean {close[0]}?" if close else "Correct the path."
        raise SetupError(f"{path} is not in the recipe: there is no {step}. {fix}")


def _names_in(owner: Any) -> list[Any]:
    import fiddle

    if isinstance(owner, list):
        return list(range(len(owner)))
    if isinstance(owner, dict):
        return list(owner)
    if not isinstance(owner, fiddle.Buildable):
        return [name for name in dir(owner) if not name.startswith("_")]
    # A class that takes **kwargs would accept any typo, so ask its base classes instead.
    target = fiddle.get_callable(owner)
    names = list(owner.__arguments__)
    for maker in getattr(target, "__mro__", [target])[: -1 if inspect.isclass(target) else None]:
        parameters = inspect.signature(maker).parameters.values()
        names += [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            break
    return names
