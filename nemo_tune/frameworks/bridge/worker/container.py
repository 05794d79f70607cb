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


def values_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each path in the container, with its value. TP's buffers count as one."""
    inner: dict[str, Any] = value if isinstance(value, dict) else {}
    if is_dataclass(value) and not isinstance(value, type) and not path.endswith("overlap_cfg"):
        inner = {field.name: getattr(value, field.name, None) for field in fields(value)}
    if not inner:
        yield path, value
    for name, item in inner.items():
        yield from values_in(item, path if name == "transformer" else f"{path}.{name}".lstrip("."))


def lines_of(cfg: Any) -> Iterator[str]:
    return (line_of(path, value) for path, value in values_in(cfg, "cfg"))
