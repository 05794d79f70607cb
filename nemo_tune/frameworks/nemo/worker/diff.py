"""A recipe as lines of text, for the diff of what a job changed in it."""

from collections.abc import Iterator
from typing import Any

import fiddle

from ...worker.diff import line_of


def lines_of(value: Any, path: str = "recipe") -> Iterator[str]:
    """A `path = value` line for everything that is set in a recipe."""
    if isinstance(value, fiddle.Buildable):
        target = fiddle.get_callable(value)
        yield f"{path} = {getattr(target, '__name__', target)}(...)"
        for name, argument in sorted(value.__arguments__.items(), key=lambda item: str(item[0])):
            yield from lines_of(argument, f"{path}.{name}")
    elif isinstance(value, list) and any(isinstance(item, fiddle.Buildable) for item in value):
        for index, item in enumerate(value):
            yield from lines_of(item, f"{path}[{index}]")
    elif isinstance(value, dict) and value:
        for name, item in value.items():
            yield from lines_of(item, f"{path}.{name}")
    else:
        yield line_of(path, value)
