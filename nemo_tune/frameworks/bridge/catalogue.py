"""Bridge's recipes, described without Bridge. write_catalogue.py makes the file."""

import json
from functools import cache
from importlib import resources
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.bridge.worker.names import (
    STANDALONE,
    TASKS,
    function_name,
    model_and_task,
)
from nemo_tune.spec import Spec

_ANY_PLAIN_RECIPE = "llama2_7b"


@cache
def _catalogue() -> dict[str, Any]:
    text = resources.files(__package__).joinpath("catalogue.json").read_text("utf-8")
    return dict(json.loads(text))


def recipe_names() -> list[str]:
    """The models' short names."""
    parts = filter(None, map(model_and_task, _catalogue()))
    return sorted({model for model, task in parts if function_name(model, task) in _catalogue()})


def function_names() -> list[str]:
    """Those of Bridge's own functions."""
    return [name for name in _catalogue() if not _is_plain(name)]


def description_of(name: str, task: str) -> Description | None:
    """What the worker's `describe` says of a recipe. None where only a job can tell."""
    if "." in name and name not in _catalogue():
        module, _, function = name.rpartition(".")
        found = _description(function)
        return found if found and found["parts"]["source"] == module else None
    return _description(function_name(name, task))


def catalogued(spec: Spec) -> Description | None:
    """As much as is known before any job runs. Raises InputError for a wrong name or task."""
    name, task = spec.workload.recipe, spec.workload.task
    if name and not spec.workload.recipe_file:
        _check_name(spec, name, task)
    known = description_of(name or _ANY_PLAIN_RECIPE, task)
    if known and spec.workload.model.config:  # of another model, only the recipe's values hold
        return {part: known[part] for part in ("data", "defaults")}
    return known


def _description(key: str) -> Description | None:
    entry = _catalogue().get(key)
    if not (entry and "like" in entry):
        return entry
    first = _catalogue()[entry["like"]]
    whole = {part: values | entry.get(part, {}) for part, values in first.items()}
    return whole | {"options": {path: value for path, value in whole["options"].items() if value}}


def _is_plain(key: str) -> bool:
    description = _description(key)
    return bool(description and description["parts"]["source"] == STANDALONE)


def _check_name(spec: Spec, name: str, task: str) -> None:
    is_function = name.endswith("_config") or "." in name
    names = function_names() if is_function else recipe_names()
    if "." not in name and name not in names:
        other = (
            "For a function of another release, give its module too."
            if is_function
            else "For another model, give its config.json as workload.model, and no recipe."
        )
        problem = f"{name} is not a Bridge recipe. {suggestion(name, names)} {other}"
        raise spec.error(("workload", "recipe"), problem)
    if is_function:
        parts = model_and_task(name.rpartition(".")[2])
        tasks = [parts[1] if parts else task]
    else:
        tasks = [each for each in TASKS if function_name(name, each) in _catalogue()]
    if task not in tasks:
        raise spec.error(
            ("workload", "task"),
            f"{name} has no recipe for {task}. Set task to {' or '.join(tasks)}, "
            "or choose another recipe.",
        )
