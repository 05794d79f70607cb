"""Find the function that makes a recipe, which may be in a user's file."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .job import EXPORTED_FILE, JobSpec
from .messages import SetupError


def users_module(file: Path) -> Any:
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if not (file.is_file() and spec and spec.loader):
        raise SetupError(f"the job cannot see the Python file {file}. Check its path and mounts.")
    module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))  # for the modules beside it
    sys.modules.setdefault(file.stem, module)  # checkpoints name the classes that it defines
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise SetupError(f"importing {file} raised {error!r}. Correct the file.") from error
    return module


def exported_recipe(job: JobSpec) -> Any:
    """What the file in the job's folder trains when it is run."""
    return users_module(Path(job.folder, EXPORTED_FILE)).recipe()


def function_in(module: Any, name: str, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    """The module's function of this name, if it takes these arguments."""
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise SetupError(
            f"{module.__file__} has no function {name}. Correct workload.recipe or task."
        )
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise SetupError(f"{name} cannot be called: {error}. Correct workload.arguments.") from None
    return function


def require_task(workload: Mapping[str, Any], has_adapter: bool) -> None:
    if (workload["task"] == "lora") != has_adapter:
        raise SetupError(
            f"{workload['recipe']} has {'an' if has_adapter else 'no'} adapter, and the task is "
            f"{workload['task']}. Set workload.task to what the recipe does."
        )
