"""Changes to a recipe, as data: a job applies them, and an export prints the same ones."""

import difflib
import importlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .messages import SetupError

FRAMEWORKS_PACKAGE = str(__package__).rpartition(".")[0]
_SWITCH_WORDS = ("yes", "no", "on", "off")  # text in YAML 1.2, and so all true in Python


@dataclass(frozen=True)
class Symbol:
    """Something importable, by its dotted name. One of ours starts so: `.nemo.worker.`"""

    name: str

    def load(self) -> Any:
        module, _, attribute = self.name.rpartition(".")
        return getattr(importlib.import_module(module, FRAMEWORKS_PACKAGE), attribute)


@dataclass(frozen=True)
class New:
    """A new object of the class with this dotted name."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """Set the value at a dotted path, or append it to the list there."""

    path: str
    value: Any
    append: bool = False
    why: str = ""


def steps_of(path: str) -> list[str | int]:
    """`a.b[1].c` → a, b, 1, c."""
    return [int(step) if step.isdigit() else step for step in re.findall(r"[^.\[\]]+", path)]


def with_dtypes(value: Any) -> Any:
    """A study file can spell a dtype only as text, such as torch.bfloat16."""
    is_dtype = isinstance(value, str) and re.fullmatch(r"torch\.(b?float|u?int)\d+\w*", value)
    return Symbol(value) if is_dtype else value


def no_such_path(path: str, step: str | int, names: Iterable[Any]) -> str:
    close = difflib.get_close_matches(str(step), [str(name) for name in names], n=1)
    fix = f"Did you mean {close[0]}?" if close else "Correct the path."
    return f"{path} is not in the recipe: there is no {step}. {fix}"


@dataclass(frozen=True)
class Editor:
    """Applies changes to one framework's recipes."""

    make: Callable[..., Any]  # a class and its arguments → what a recipe holds for a `New`
    names_in: Callable[[Any], list[str]]  # the attributes that one of a recipe's objects may have

    def apply(self, recipe: Any, changes: Iterable[Change]) -> None:
        for change in changes:
            *way, last = steps_of(change.path)
            owner = recipe
            for step in way:
                owner = self._child(owner, step, change.path)
            value = self.real(change.value)
            if change.append:
                value = [*(self._child(owner, last, change.path) or []), value]
            if isinstance(owner, dict):
                owner[last] = value
                continue
            self._check_step(owner, last, change.path)
            is_word = str(value).lower() in _SWITCH_WORDS
            if isinstance(last, int):
                owner[last] = value
            elif is_word and isinstance(getattr(owner, last, None), bool):
                raise SetupError(f"{change.path} is a switch, not {value!r}. Give true or false.")
            else:
                setattr(owner, last, value)

    def real(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            return value.load()
        if isinstance(value, New):
            arguments = {name: self.real(argument) for name, argument in value.arguments.items()}
            return self.make(Symbol(value.name).load(), **arguments)
        return value

    def _child(self, owner: Any, step: str | int, path: str) -> Any:
        self._check_step(owner, step, path)
        if isinstance(step, int) or isinstance(owner, dict):
            return owner[step]
        return getattr(owner, step, None)

    def _check_step(self, owner: Any, step: str | int, path: str) -> None:
        if owner is None:
            raise SetupError(f"{path} is not in the recipe: what holds {step} is unset. Remove it.")
        names: Iterable[Any]
        if isinstance(owner, list):
            names = range(len(owner))
        else:
            names = owner if isinstance(owner, dict) else self.names_in(owner)
        if step not in names:
            raise SetupError(no_such_path(path, step, names))
