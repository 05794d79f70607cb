"""Read and edit Bridge's config container, a tree of dataclasses."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from ...worker.diff import line_of
from ...worker.edits import Editor
from ...worker.paths import at


def _names_in(owner: Any) -> list[str]:
    """A model's config also stands for the fields of its `transformer`."""
    names = [*dir(owner), *dir(at(owner, "transformer"))]
    return [name for name in names if not name.startswith("_")]


EDITOR = Editor(lambda maker, **arguments: maker(**arguments), _names_in)


def lines_of(value: Any, path: str = "cfg") -> Iterator[str]:
    """A `path = value` line for everything in the container."""
    if is_dataclass(value) and not isinstance(value, type):
        for field in fields(value):
            inner = path if field.name == "transformer" else f"{path}.{field.name}"
            yield from lines_of(getattr(value, field.name, None), inner)
    elif isinstance(value, dict) and value:
        for name, item in value.items():
            yield from lines_of(item, f"{path}.{name}")
    else:
        yield line_of(path, value)
