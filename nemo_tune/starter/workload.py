"""What `init` was given → a study's `workload` section."""

import os
import re
from pathlib import Path

from nemo_tune.errors import InputError, suggestion
from nemo_tune.frameworks import FRAMEWORKS
from nemo_tune.frameworks.bridge import catalogue as bridge
from nemo_tune.frameworks.bridge.worker.names import model_and_task
from nemo_tune.frameworks.nemo import catalogue as nemo
from nemo_tune.spec.hugging_face import read_config

DEFAULT_RECIPE = "llama3_8b"
IMAGES = {"nemo": "nvcr.io#nvidia/nemo:25.11.01", "bridge": "nvcr.io#nvidia/nemo:26.08"}
_TASKS = ("pretrain", "lora", "sft")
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
    if path.suffix.lower() == ".json" or (path / "config.json").is_file() or _is_folder(source):
        framework = framework or "bridge"
        workload = _of_config(path.absolute(), framework)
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
    if "model" in seen:
        seen["model"] = os.path.join(".", os.path.relpath(seen["model"], folder))
    file, _, function = seen.get("recipe", "").rpartition(":")
    if file:
        seen["recipe"] = f"{os.path.relpath(file, folder)}:{function}"
    return seen


def _is_folder(source: str) -> bool:
    """Typed as one: a folder that only shares a recipe's name is not meant."""
    return os.sep in source and Path(source).expanduser().is_dir()


def _of_config(path: Path, framework: str) -> dict[str, str]:
    if not path.exists():
        raise InputError(f"{path}: does not exist. Give a model's config.json, or its folder.")
    try:
        kind = read_config(str(path), path).get("model_type")
    except ValueError as error:
        raise InputError(str(error)) from None
    workload = {"model": str(path), "task": "pretrain"}
    if framework == "bridge":
        return workload
    if kind not in _NEMO_RECIPES:
        raise InputError(f"{path}: NeMo has no recipe for a {kind} model. Use --framework bridge.")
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
            "file.py:function; for another model, its config.json."
        )
    tasks = (task for task in _TASKS if catalogue.description_of(name, task))
    return {"recipe": name, "task": next(tasks, "pretrain")}
