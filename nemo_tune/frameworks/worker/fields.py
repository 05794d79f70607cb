"""A recipe's fields as plain data in its description, and back as changes."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .edits import Change, Editor, New, Symbol, with_dtypes


def plain(value: Any) -> Any:
    """For JSON. Raises TypeError for an object that has no such form."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Symbol):
        return {"symbol": value.name}
    if isinstance(value, New):
        return {"new": value.name, "with": {k: plain(v) for k, v in value.arguments.items()}}
    if type(value).__name__ == "dtype":
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(value)


def _real(value: Any) -> Any:
    if not isinstance(value, dict):
        return with_dtypes(value)
    if "symbol" in value:
        return Symbol(value["symbol"])
    return New(value["new"], {name: _real(item) for name, item in value["with"].items()})


def fields_at(paths: Iterable[str], get: Callable[[str], Any], editor: Editor) -> dict[str, Any]:
    """The values at those of these paths that the recipe has. `get("")` is the recipe."""
    found = {}
    for path in paths:
        owner_path, _, name = path.rpartition(".")
        owner = get(owner_path)
        if not isinstance(owner, str | None) and name in editor.names_in(owner):
            with suppress(TypeError):
                found[path] = plain(get(path))
    return found


def field_changes(fields: Mapping[str, Any]) -> Iterator[Change]:
    return (Change(path, _real(value)) for path, value in fields.items())


def before(first: Iterable[Change], then: Sequence[Change]) -> list[Change]:
    """Both in turn, but for those of `first` that are overwritten."""
    replaced = tuple(f"{change.path}." for change in then if not change.append)
    return [*(change for change in first if not f"{change.path}.".startswith(replaced)), *then]
