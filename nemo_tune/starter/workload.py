"""What `init` was given → a study's `workload` section."""

import dataclasses
import os
import re
from pathlib import Path
from typing import NamedTuple

from nemo_tune.errors import InputError, suggestion
from nemo_tune.frameworks import FRAMEWORKS
from nemo_tune.frameworks.bridge import catalogue as bridge
from nemo_tune.frameworks.bridge.worker.models import HUB_NAMES
from nemo_tune.frameworks.bridge.worker.names import model_and_task
from nemo_tune.frameworks.nemo import catalogue as nemo
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec.hugging_face import is_hub_name, read_config

DEFAULT_RECIPE = "llama3_8b"
IMAGES = {"nemo": "nvcr.io#nvidia/nemo:25.11.01", "bridge": "nvcr.io#nvidia/nemo:26.08"}
_TASKS = ("pretrain", "lora", "sft")
# Meta has renamed Meta-Llama-3.1-8B to Llama-3.1-8B, and the hub answers to both.
_RECIPES_BY_HUB_NAME = {
    name.lower(): recipe
    for recipe, hub in HUB_NAMES.items()
    for name in (hub, hub.replace("/Meta-", "/"))
}
_USUAL_SEQ_LENGTH = 8192  # the longest of NVIDIA's pretraining benchmarks
_LEAST_SEQUENCES = 8  # for each GPU in a pretraining step, so that a pipeline has work to overlap
# NeMo 2 builds no model from a config. It resizes a recipe of the same Hugging Face type.
_NEMO_RECIPES = {
    "llama": "llama3_8b",
    "mistral": "mistral_7b",
    "mixtral": "mixtral_8x7b",
    "qwen2": "qwen25_7b",
    "qwen3": "qwen3_8b",
    "qwen3_moe": "qwen3_30b_a3b",
    "deepseek_v2": "deepseek_v2",
    "deepseek_v3": "deepseek_v3",
    "gemma2": "gemma2_9b",
}


def workload_of(source: str | None, framework: str | None) -> dict[str, str]:
    """Its paths are absolute. A config is Bridge's, and a recipe NeMo's, unless told otherwise."""
    source = source or DEFAULT_RECIPE
    framework = (framework or "").strip().lower()
    if framework == "megatron":
        raise InputError("A Megatron-LM study starts from your script. Give --from-script FILE.")
    if framework and framework not in FRAMEWORKS:
        fix = suggestion(framework, FRAMEWORKS)
        raise InputError(f"--framework: {framework} is not a framework. {fix}")
    if framework and framework not in IMAGES:
        raise InputError(f"init has no template for {framework}. Write its study file by hand.")
    path = Path(source).expanduser()
    name = source.removeprefix("hf://")
    if is_hub_name(name) and not path.exists():
        framework = framework or "bridge"
        recipe = _RECIPES_BY_HUB_NAME.get(name.lower())
        workload = _of_recipe(recipe, framework) if recipe else _of_config(name, path, framework)
    elif path.suffix.lower() == ".json" or (path / "config.json").is_file() or _is_folder(source):
        framework = framework or "bridge"
        if not path.exists():
            raise InputError(f"{path}: does not exist. Give a model's config.json, or its folder.")
        workload = _of_config(str(path.absolute()), path, framework)
    else:
        framework = framework or "nemo"
        workload = _of_recipe(source, framework)
    return workload if framework == "nemo" else {"framework": framework} | workload


def name_of(workload: dict[str, str]) -> str:
    if model := workload.get("model"):
        path = Path(model)
        name = path.parent.name if path.name == "config.json" else path.name.removesuffix(".json")
    else:
        name = re.sub(r".*[/:]", "", workload["recipe"])
    return name.replace("_", "-") or "study"


def as_seen_from(folder: Path, workload: dict[str, str]) -> dict[str, str]:
    """With its paths relative to the study file's folder."""
    seen = dict(workload)
    if os.path.isabs(seen.get("model", "")):
        seen["model"] = os.path.join(".", os.path.relpath(seen["model"], folder))
    file, _, function = seen.get("recipe", "").rpartition(":")
    if file:
        seen["recipe"] = f"{os.path.relpath(file, folder)}:{function}"
    return seen


class StepSizes(NamedTuple):
    seq_length: int
    global_batch_size: int
    why: str


def first_sizes(recipe: str, scenario: Scenario) -> StepSizes | None:
    """A recipe's own may be the model's longest context, or a batch for a few GPUs."""
    length, batch = scenario.seq_length, scenario.defaults.get("global_batch_size")
    if not (length and batch):
        return None
    if re.search(r"_\d+(k|gpu)(_|$)", recipe):  # it was chosen for its sizes
        return StepSizes(length, batch, "the recipe's own")
    if scenario.shape and scenario.gpu:
        shape, gpu = dataclasses.asdict(scenario.shape), scenario.gpu.name
        if timed := bridge.benchmark_workload(shape, scenario.task, gpu, scenario.gpus):
            return StepSizes(*timed, f"as NVIDIA benchmarks this model, for {scenario.gpus} GPUs")
    least = _LEAST_SEQUENCES if scenario.task == "pretrain" else 1
    each, left_over = divmod(batch, scenario.gpus)
    if left_over:
        each = 1 << each.bit_length() >> 1  # the power of two below, which most layouts divide
    sizes = min(length, _USUAL_SEQ_LENGTH), max(least, each) * scenario.gpus
    why = "the recipe's own" if recipe else "a guess"
    if recipe and sizes != (length, batch):
        why = f"a guess, in place of the recipe's {length:,} tokens and batch of {batch}"
    return StepSizes(*sizes, why)


def _is_folder(source: str) -> bool:
    """Typed as one: a folder that only shares a recipe's name is not meant."""
    return os.sep in source and Path(source).expanduser().is_dir()


def _of_config(model: str, path: Path, framework: str) -> dict[str, str]:
    try:
        kind = read_config(model, path).get("model_type")
    except ValueError as error:
        raise InputError(str(error)) from None
    workload = {"model": model, "task": "pretrain"}
    if framework == "bridge":
        return workload
    if kind not in _NEMO_RECIPES:
        raise InputError(f"{model}: NeMo has no recipe for a {kind} model. Use --framework bridge.")
    return {"recipe": _NEMO_RECIPES[kind]} | workload


def _of_recipe(recipe: str, framework: str) -> dict[str, str]:
    file, _, function = recipe.rpartition(":")
    if file:
        path = Path(file).expanduser()
        if not path.is_file():
            raise InputError(f"{file}: is no file. Give a recipe's name, or file.py:function.")
        return {"recipe": f"{path.absolute()}:{function}", "task": "pretrain"}
    name = recipe.strip().lower().replace("-", "_")
    if framework == "bridge" and name in bridge.function_names():
        parts = model_and_task(name.rpartition(".")[2])
        return {"recipe": name, "task": parts[1] if parts else "pretrain"}
    catalogue, title = (nemo, "NeMo") if framework == "nemo" else (bridge, "Bridge")
    names = catalogue.recipe_names()
    if name not in names:
        is_bridges = name in bridge.recipe_names()
        fix = "Bridge has it: add --framework bridge." if is_bridges else suggestion(name, names)
        raise InputError(
            f"{recipe} is not a {title} recipe. {fix} For a recipe of your own, give "
            "file.py:function; for another model, its config.json or its name on the hub."
        )
    tasks = (task for task in _TASKS if catalogue.description_of(name, task))
    return {"recipe": name, "task": next(tasks, "pretrain")}
