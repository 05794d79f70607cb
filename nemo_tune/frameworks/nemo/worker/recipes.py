"""Find and call the function that makes the base recipe."""

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...worker.edits import Change, New
from ...worker.functions import function_in, require_task, users_module
from ...worker.messages import SetupError
from .recipe_edits import EDITOR

RECIPES = "nemo.collections.llm.recipes"

# Models for which NeMo has a config and no recipe: the nearest recipe, and what to change in it.
BORROWED: dict[str, tuple[str, list[Change]]] = {
    "llama2_70b": (
        "llama3_70b",
        [
            Change("model.config", New("nemo.collections.llm.Llama2Config70B")),
            Change("model.config.seq_length", 4096),
            Change("data.seq_length", 4096),
        ],
    )
}


def call_of(workload: Mapping[str, Any]) -> tuple[str, str, dict[str, Any]]:
    """The module or file, the function and the arguments that make the base recipe."""
    name, task = workload["recipe"], workload["task"]
    file, _, function = name.rpartition(":")
    if file:
        return file, function, dict(workload["arguments"])
    module = f"{RECIPES}.{BORROWED[name][0] if name in BORROWED else name}"
    if task == "pretrain":
        return module, "pretrain_recipe", dict(workload["arguments"])
    scheme = "lora" if task == "lora" else None
    return module, "finetune_recipe", {"peft_scheme": scheme, **workload["arguments"]}


def base_recipe(workload: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The recipe, and the arguments that it needed beyond those of `call_of`."""
    source, name, arguments = call_of(workload)
    module = _nemo_module(source) if source.startswith(RECIPES) else users_module(Path(source))
    function = function_in(module, name, arguments)
    try:
        recipe, needed = _call(function, arguments, is_nemos=source.startswith(RECIPES))
    except Exception as error:
        raise SetupError(
            f"{workload['recipe']} raised {error!r} for the task {workload['task']}. "
            "Check the recipe, the task and workload.arguments."
        ) from error
    _check(recipe, workload)
    if workload["recipe"] in BORROWED:
        EDITOR.apply(recipe, BORROWED[workload["recipe"]][1])
    return recipe, needed


def _call(
    function: Callable[..., Any], arguments: dict[str, Any], is_nemos: bool
) -> tuple[Any, dict[str, Any]]:
    try:
        return function(**arguments), {}
    except AssertionError:
        if not is_nemos or "num_nodes" in arguments:
            raise
    # Some recipes insist on more nodes than their own default. The job's count replaces this one.
    needed = {"num_nodes": 128}
    return function(**arguments, **needed), needed


def _nemo_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise SetupError(
            f"the job's NeMo has no recipe {name.rpartition('.')[2]}. "
            "Correct workload.recipe, or use an image with a NeMo that has it."
        ) from None


def _check(recipe: Any, workload: Mapping[str, Any]) -> None:
    import fiddle

    parts = (getattr(recipe, part, None) for part in ("model", "trainer", "data"))
    if not all(isinstance(part, fiddle.Buildable) for part in (recipe, *parts)):
        raise SetupError(
            f"{workload['recipe']} returned {type(recipe).__name__}, not a recipe. Return a "
            "run.Partial whose model, trainer and data are each a run.Config."
        )
    require_task(workload, has_adapter=getattr(recipe, "peft", None) is not None)
