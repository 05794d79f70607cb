"""How Bridge names its recipes."""

import re

RECIPES = "megatron.bridge.recipes"
BENCHMARKS = "megatron.bridge.perf_recipes"  # the runs behind NVIDIA's published figures
STANDALONE = ".bridge.worker.standalone"  # has the recipe for a model with none of its own
_TASK_WORDS = {"pretrain": "pretrain", "lora": "peft", "sft": "sft"}
TASKS = tuple(_TASK_WORDS)


def function_name(recipe: str, task: str) -> str:
    """For a model's short name, or for what is a function's name already."""
    return recipe if recipe.endswith("_config") else f"{recipe}_{_TASK_WORDS[task]}_config"


def benchmark_named(function: str) -> tuple[str, str, int, str] | None:
    """The model, the task, the GPUs and the GPU of a benchmark. None for a variant of one."""
    parts = model_and_task(function)
    found = re.search(r"_(\d+)gpu_([a-z0-9]+)_(bf16|fp8..|nvfp4)_config$", function)
    return (*parts, int(found[1]), found[2]) if parts and found else None


def model_and_task(function: str) -> tuple[str, str] | None:
    """What a function's name begins with: llama3_8b_peft_1gpu_... is llama3_8b and lora."""
    tasks = {word: task for task, word in _TASK_WORDS.items()}
    found = re.fullmatch(rf"(\w+?)_({'|'.join(tasks)})(_\w+)?_config", function)
    return (found[1], tasks[found[2]]) if found else None
