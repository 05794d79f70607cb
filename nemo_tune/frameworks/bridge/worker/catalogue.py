"""Describe every recipe of the installed Bridge that builds without a network."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from megatron.bridge import AutoBridge

from ...worker.messages import SetupError
from .describe import describe
from .models import HUB_NAMES
from .names import TASKS, function_name, model_and_task
from .recipes import base_recipe, benchmarks, library

Description = dict[str, Any]

# Models of images or sound need another training step, and DeepSeek V4 Pro packed data of its own.
# The vanilla GPT has no sizes.
_LEFT_OUT = re.compile(
    "vl|45v|omni|audio|flux|wan|bagel|diffusion|glimmer|ministral|step37|v4_pro|vanilla"
)


def _recipes() -> Iterator[tuple[str, str, str]]:
    """The catalogue's key, workload.recipe and the task. A name's second bearer has its module."""
    seen = set()
    for model in HUB_NAMES:
        for task in TASKS:
            seen.add(function_name(model, task))
            yield function_name(model, task), model, task
    for module in [*library(), *benchmarks()]:
        for name in sorted(vars(module)):
            if (parts := model_and_task(name)) and not _LEFT_OUT.search(parts[0]):
                if name not in seen:
                    yield name, name, parts[1]
                elif getattr(module, name).__module__.split(".")[2] == "perf_recipes":
                    yield f"{module.__name__}.{name}", f"{module.__name__}.{name}", parts[1]
                seen.add(name)


def descriptions() -> Iterator[tuple[str, Description | None]]:
    """None is for a recipe that only a job can describe."""
    for key, recipe, task in _recipes():
        workload = {"recipe": recipe, "task": task, "arguments": {}, "model": {"config": None}}
        try:
            with mock.patch.object(AutoBridge, "from_hf_pretrained", side_effect=LookupError):
                yield key, describe(*base_recipe(workload))
        except SetupError:
            yield key, None


def write(file: str) -> None:
    """JSON, a line for each recipe. One that is `like` an earlier one has only what differs."""
    earlier: dict[str, Description] = {}
    lines = []
    for key, entry in descriptions():
        forms = [entry]
        if entry:
            alike = (name for name, other in earlier.items() if other["shape"] == entry["shape"])
            for like in [*alike, *list(earlier)[-1:]]:
                forms.append({"like": like, **_differences(entry, earlier[like])})
            earlier[key] = entry
        shortest = min((json.dumps(form, separators=(",", ":")) for form in forms), key=len)
        lines.append(f'"{key}":{shortest}')
    Path(file).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    architectures = json.dumps(AutoBridge.list_supported_models(), indent=0)
    Path(file).with_name("architectures.json").write_text(f"{architectures}\n")


def _differences(entry: Description, first: Description) -> Description:
    """`without` lists the keys of each part that only the first has."""
    without = {part: [k for k in first[part] if k not in entry[part]] for part in first}
    parts = {
        part: {k: v for k, v in values.items() if k not in first[part] or first[part][k] != v}
        for part, values in entry.items()
    }
    parts["without"] = {part: keys for part, keys in without.items() if keys}
    return {part: values for part, values in parts.items() if values}
