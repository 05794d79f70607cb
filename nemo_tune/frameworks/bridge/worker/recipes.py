"""Find and call the function that makes the base recipe."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from megatron.bridge import AutoBridge
from megatron.bridge.training.config import ConfigContainer

from ...worker.functions import function_in, require_task, users_module
from ...worker.hub import hub_errors
from ...worker.messages import SetupError
from . import standalone
from .models import CONFIGS, HUB_NAMES
from .names import BENCHMARKS, RECIPES, STANDALONE, function_name


def base_recipe(workload: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The recipe, and its origin: the function, its source and arguments, and the model's name."""
    module, origin = _find(workload)
    arguments = origin["arguments"] | workload["arguments"]
    function = function_in(module, origin["function"], arguments)
    title, own = workload["recipe"] or "workload.model", workload["model"]["config"]
    asked: list[str] = []

    def config_of(model: str) -> Any:
        asked.append(model)
        return own or CONFIGS.get(model)

    try:
        with hub_errors(f"the model of {title}"), standalone.models_from(config_of):
            cfg = function(**arguments)
    except SetupError:
        raise
    except Exception as error:
        if own:
            _require_architecture(own)
            title = f"a {own['architectures'][0]}"
        cause = str(error).strip().partition("\n")[0].strip("✗ .")
        raise SetupError(
            f"Bridge cannot build {title} for the task {workload['task']}: "
            f"{type(error).__name__}: {cause}. Check the recipe, the model and workload.arguments."
        ) from error
    _check(cfg, workload)
    if own and not asked:
        raise SetupError(
            f"{title} makes its model itself, so it cannot take workload.model's config. "
            "Remove the recipe, or state the sizes instead."
        )
    return cfg, origin | {"model": next(iter(asked), None)}


def _require_architecture(config: Mapping[str, Any]) -> None:
    names = config.get("architectures")
    if not names:
        raise SetupError(
            f"the config of {config['model_type']} has no architectures, by which Bridge picks "
            "its model. Give the model's own config.json."
        )
    known = AutoBridge.list_supported_models()
    if not set(names) & set(known):
        raise SetupError(
            f"the job's Bridge cannot build a {names[0]}. Use a later image, or one of these: "
            f"{', '.join(name for name in known if name.endswith('ForCausalLM'))}."
        )


def library() -> list[Any]:
    """The modules of Bridge's recipes. The package leaves GPT-3's out."""
    return [importlib.import_module(name) for name in (RECIPES, f"{RECIPES}.gpt.gpt3_175b")]


def benchmarks() -> Iterator[Any]:
    """The modules of NVIDIA's benchmark recipes, a family of models each. They came with 0.6."""
    if not importlib.util.find_spec(BENCHMARKS):
        return
    for family in pkgutil.iter_modules(importlib.import_module(BENCHMARKS).__path__):
        if family.ispkg:
            yield importlib.import_module(f"{BENCHMARKS}.{family.name}")


def _find(workload: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    def found(module: Any, source: str, name: str, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        return module, {"source": source, "function": name, "arguments": arguments}

    recipe, task = workload["recipe"] or "", workload["task"]
    if ":" in recipe:
        file, _, name = recipe.rpartition(":")
        return found(users_module(Path(file)), file, name)
    if "." in recipe:
        source, _, name = recipe.rpartition(".")
        return found(_imported(source), source, name)
    name = function_name(recipe, task)
    for module in library():
        if hasattr(module, name):
            return found(module, module.__name__, name)
    if not recipe or recipe in HUB_NAMES:
        model = HUB_NAMES.get(recipe, "config.json")
        return found(standalone, STANDALONE, "plain_recipe", model=model, task=task)
    for module in benchmarks():
        if hasattr(module, name):
            return found(module, module.__name__, name)
    raise SetupError(
        f"the job's Bridge has no recipe {name}. Correct workload.recipe or task, "
        "or use an image with a Bridge that has it."
    )


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        problem = f"the job cannot import {name}: {error}. Correct workload.recipe."
        raise SetupError(problem) from None


def _check(cfg: Any, workload: Mapping[str, Any]) -> None:
    if not isinstance(cfg, ConfigContainer):
        raise SetupError(
            f"{workload['recipe']} returned {type(cfg).__name__}, not a recipe. "
            "Return a ConfigContainer."
        )
    if not getattr(cfg.model, "num_attention_heads", None):
        raise SetupError(
            f"{workload['recipe']} has no language model with sizes. Choose another recipe, "
            "or give a Hugging Face config.json as workload.model, and no recipe."
        )
    require_task(workload, has_adapter=cfg.peft is not None)
