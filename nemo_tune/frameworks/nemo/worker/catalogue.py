"""Describe every recipe of the installed NeMo, in the file that the one argument names."""

import json
import pkgutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...worker.messages import SetupError
from .known_paths import names_by_owner
from .recipes import BORROWED, base_recipe


def _recipes() -> Iterator[tuple[str, str, Any, dict[str, Any]]]:
    """Each recipe and task that builds with no arguments."""
    from nemo.collections.llm import recipes

    from .describe import describe

    modules = [module.name for module in pkgutil.iter_modules(recipes.__path__)]
    for name in sorted([*modules, *BORROWED]):
        for task in ("pretrain", "lora", "sft"):
            try:
                recipe, needed = base_recipe({"recipe": name, "task": task, "arguments": {}})
            except SetupError:
                continue
            yield name, task, recipe, describe(recipe, needed)


def catalogue_text() -> str:
    """JSON: each key's usual value, the paths' names, then what differs in each recipe."""
    found = list(_recipes())
    names = names_by_owner(*(recipe for _, _, recipe, _ in found))
    described = [(name, task, description) for name, task, _, description in found]
    usual: dict[str, dict[str, Any]] = {}
    for part, first in described[0][2].items():
        parts = [description[part] for _, _, description in described]
        usual[part] = {
            key: json.loads(Counter(json.dumps(p[key]) for p in parts).most_common(1)[0][0])
            for key in first
            if all(key in p for p in parts)
        }
    recipes: dict[str, dict[str, Any]] = {}
    for name, task, description in described:
        unusual = {
            part: {k: v for k, v in values.items() if k not in usual[part] or usual[part][k] != v}
            for part, values in description.items()
        }
        recipes.setdefault(name, {})[task] = {part: v for part, v in unusual.items() if v}
    lines = ",\n".join(f'"{name}":{_compact(tasks)}' for name, tasks in recipes.items())
    head = f'"usual":{_compact(usual)},\n"names":{_compact(names)}'
    return f'{{{head},\n"recipes":{{\n{lines}\n}}}}\n'


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(catalogue_text())
