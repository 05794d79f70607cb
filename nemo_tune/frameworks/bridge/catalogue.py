"""Bridge's recipes as the newest image has them, until a job has asked the study's own.

write_catalogue.py makes the file.
"""

import json
import math
from functools import cache
from importlib import resources
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.bridge.worker.names import (
    BENCHMARKS,
    STANDALONE,
    TASKS,
    benchmark_named,
    function_name,
    model_and_task,
)
from nemo_tune.frameworks.megatron.worker.workload import is_same_model, served_by
from nemo_tune.spec import Spec

CATALOGUED = "26.08"  # the image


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


def catalogued(spec: Spec, is_its_image: bool) -> Description | None:
    """As much as is known before any job runs. Raises InputError for a wrong name or task."""
    workload, gpu = spec.workload, spec.cluster.gpu
    name, task = workload.recipe, workload.task
    if name and not workload.recipe_file:
        _check_name(spec, name, task, is_its_image)
    known = description_of(name, task) if name else _plain_description(task)
    if not known or known["parts"]["source"].startswith(BENCHMARKS):
        return known
    shape = known["shape"]
    if workload.model.config:  # of another model, only the recipe's values hold
        known = {part: known[part] for part in ("data", "defaults")}
        shape = {}
    shape = shape | workload.model.model_dump(exclude_none=True)
    return known | {"benchmarks": _benchmarks(shape, task, gpu.name if gpu else "")}


def catalogued_release() -> dict[str, Any]:
    return dict(next(iter(_catalogue().values()))["release"])


def benchmark_workload(
    shape: dict[str, Any], task: str, gpu: str, gpus: int
) -> tuple[int, int] | None:
    """The sequence length of NVIDIA's nearest benchmark, and its batch for so many GPUs."""
    found = _benchmarks(shape, task, gpu).values()
    nearest = min(found, key=lambda each: abs(math.log(each["gpus"] / gpus)), default=None)
    if not nearest:
        return None
    batch = nearest["defaults"]["global_batch_size"] * gpus // nearest["gpus"]
    return nearest["seq_length"], max(1, batch)


def _benchmarks(shape: dict[str, Any], task: str, gpu: str) -> dict[str, Description]:
    """As the worker's nvidia.py describes them, but for the fields, which only a job needs."""
    found: dict[str, Description] = {}
    for like in served_by(gpu):
        for key in _catalogue():
            name = key.rpartition(".")[2]
            parts = benchmark_named(name)
            known = _description(key) if parts and parts[1::2] == (task, like) else None
            if not (parts and known and known["parts"]["source"].startswith(BENCHMARKS)):
                continue
            if is_same_model(known["shape"].get, shape.get):
                is_aware = "_bf16_" in name or known["defaults"]["precision_aware_optimizer"]
                defaults = known["defaults"] | {"precision_aware_optimizer": is_aware}
                sizes = {"gpus": parts[2], "seq_length": known["data"]["seq_length"]}
                found[name] = known | sizes | {"model": parts[0], "defaults": defaults}
        if found:
            break
    return found


@cache
def _description(key: str) -> Description | None:
    entry = _catalogue().get(key)
    if not (entry and "like" in entry):
        return entry
    first = _description(entry["like"]) or {}
    without = entry.get("without", {})
    return {
        part: {k: v for k, v in values.items() if k not in without.get(part, ())}
        | entry.get(part, {})
        for part, values in first.items()
    }


def _is_plain(key: str) -> bool:
    description = _description(key)
    return bool(description and description["parts"]["source"] == STANDALONE)


def _plain_description(task: str) -> Description | None:
    """What a model with no recipe of its own starts from."""
    for key in filter(_is_plain, _catalogue()):
        if key.endswith(function_name("", task)):
            return _description(key)
    return None


def _check_name(spec: Spec, name: str, task: str, is_its_image: bool) -> None:
    is_function = name.endswith("_config") or "." in name
    names = function_names() if is_function else recipe_names()
    may_be_elsewhere = "." in name or (model_and_task(name) and not is_its_image)
    if not may_be_elsewhere and name not in names:
        other = (
            "For a function of your own, give its module too."
            if is_function
            else "For another release's, give its function's name. "
            "For another model, give its config.json as workload.model, and no recipe."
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
