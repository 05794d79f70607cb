"""NeMo's recipes, described without NeMo.

To write catalogue.json again from the installed NeMo:

    python -m nemo_tune.frameworks.nemo.worker.catalogue nemo_tune/frameworks/nemo/catalogue.json
"""

import json
from functools import cache
from importlib import resources
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.nemo.worker.known_paths import Names
from nemo_tune.spec import Spec


@cache
def _catalogue() -> dict[str, Any]:
    text = resources.files(__package__).joinpath("catalogue.json").read_text("utf-8")
    return dict(json.loads(text))


def recipe_names() -> list[str]:
    return list(_catalogue()["recipes"])


def known_names() -> Names:
    """What the parts of any of the recipes may hold."""
    return dict(_catalogue()["names"])


def description_of(name: str, task: str) -> Description | None:
    """What the worker's `describe` says of a NeMo recipe. The file holds only what is unusual."""
    unusual = _catalogue()["recipes"].get(name, {}).get(task)
    if unusual is None:
        return None
    return {part: usual | unusual.get(part, {}) for part, usual in _catalogue()["usual"].items()}


def catalogued(spec: Spec, needs_probe: bool) -> Description | None:
    name, task = spec.workload.recipe, spec.workload.task
    if not name or spec.workload.recipe_file:
        return None
    if name not in recipe_names():
        raise spec.error(
            ("workload", "recipe"),
            f"{name} is not a NeMo recipe. {suggestion(name, recipe_names())} "
            "For a recipe of your own, write file.py:function.",
        )
    description = description_of(name, task)
    if description is None and not needs_probe:
        tasks = " or ".join(_catalogue()["recipes"][name])
        raise spec.error(
            ("workload", "task"),
            f"{name} has no recipe for {task}. Set task to {tasks}, or choose another recipe.",
        )
    return description
