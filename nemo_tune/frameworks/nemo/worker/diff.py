"""What a job changed in its base recipe, as a unified diff."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

import fiddle

_SECRET = re.compile(r"(\b|_)(token|secret|password|api_?key)\b[^.]*$", re.I)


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
    elif isinstance(value, str) and _SECRET.search(path):
        yield f"{path} = (hidden)"
    else:
        yield f"{path} = {value!r}"


def diff(base: list[str], tuned: list[str]) -> str:
    lines = difflib.unified_diff(base, tuned, "base recipe", "this job", lineterm="", n=0)
    return "".join(f"{line}\n" for line in lines if not line.startswith("@@"))
