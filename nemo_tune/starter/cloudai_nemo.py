"""A CloudAI NeMoRun test's arguments → the study's workload and space."""

import re
from typing import Any

from nemo_tune.errors import InputError, suggestion
from nemo_tune.frameworks.nemo.catalogue import recipe_names
from nemo_tune.frameworks.nemo.paths import PATHS, SEQ_LENGTH_PATHS
from nemo_tune.space.knobs import known_knob
from nemo_tune.spec.document import Unquoted, typed
from nemo_tune.spec.values import one_or_more
from nemo_tune.starter.conversion import Draft, Table

_RECIPE_NAMES = {"llama3_405b": "llama31_405b"}
_WHY_NOT = {
    r"log\..*|trainer\.(val_|limit_|log_|enable_check).*": "trials don't validate or checkpoint",
    r"data(\..*)?|resume(\..*)?|tokenizer": "trials use mock data and random weights",
    r"trainer\.callbacks.*|[^.]*|trainer\.(plugins|strategy)": "it names a factory of CloudAI's",
    r"trainer\.devices": "cluster.gpus_per_node sets it",
}


def take_nemo_run(study: Draft, given: Table) -> None:
    arguments = {path: _as_nemo_reads(value) for path, value in given.items()}
    _take_workload(study, arguments)
    _take_steps(study, arguments.pop("trainer.max_steps", None))
    for path, value in arguments.items():
        if not study.leaves_out_secret(path, value):
            _take_argument(study, path, value)


def _as_nemo_reads(value: Any) -> Any:
    """CloudAI puts each argument on a command line, where "5" and "False" are no text."""
    if isinstance(value, list):
        return list(map(_as_nemo_reads, value))
    return typed(Unquoted(value)) if isinstance(value, str) else value


def _take_workload(study: Draft, arguments: Table) -> None:
    named = str(arguments.pop("recipe_name", ""))
    recipe = re.sub(r"^cloudai_|_recipe$", "", named)
    recipe = _RECIPE_NAMES.get(recipe, recipe)
    if recipe not in recipe_names():
        fix = suggestion(recipe, recipe_names())
        raise InputError(f"cmd_args.recipe_name {named!r} is no NeMo recipe. {fix}")
    if named.startswith("cloudai_"):
        study.lost.append(f"{named}: CloudAI's own edits to it; the study runs NeMo's {recipe}")
    task = str(arguments.pop("task", "pretrain")).lower()
    if task not in ("pretrain", "finetune"):
        raise InputError(f"cmd_args.task is {task!r}. Set it to pretrain or finetune.")
    if task == "finetune":  # NeMo's fine-tuning recipes use LoRA unless told otherwise
        scheme = str(arguments.pop("peft", "lora")).lower()
        task = "sft" if scheme == "none" else "lora"
        if scheme not in ("none", "lora"):
            study.lost.append("peft: the study tunes LoRA in place of this adapter")
        study.notes.append(
            f"The task is {task}, on mock data and random weights. "
            "For real ones, give workload.checkpoint and workload.data."
        )
    study.workload |= {"recipe": recipe, "task": task}
    layers = arguments.pop("num_layers", None)
    if isinstance(layers, list):
        study.sweep("model.config.num_layers", layers)
    elif layers:
        study.workload["model"] = {"layers": layers}


def _take_steps(study: Draft, steps: Any) -> None:
    if type(steps) is int and 2 <= steps < 100:
        study.objective["steps"] = [steps // 2, steps - 1]
        study.notes.append(f"With max_steps {steps}, steps {steps // 2}-{steps - 1} are measured.")
    elif steps not in (None, 100, 101):
        study.lost.append("trainer.max_steps: a trial ends with its window, steps 80-100")


def _take_argument(study: Draft, path: str, value: Any) -> None:
    values = one_or_more(value)
    is_sweep = len(values) > 1
    value = values[0] if len(values) == 1 else values
    knob = known_knob("fp8_params" if path == "trainer.plugins.fp8_params" else path, PATHS)
    if path in SEQ_LENGTH_PATHS and is_sweep:
        study.sweep("data.seq_length", value)
    elif path in (*SEQ_LENGTH_PATHS, "data.global_batch_size") and not is_sweep:
        study.workload[path.rpartition(".")[2]] = value
    elif path == "trainer.plugins.fp8":
        _take_fp8(study, values)
    elif knob and knob.name == "lora_targets":  # written as a quoted Python list
        study.sweep(knob.name, [",".join(re.findall(r"[\w.*]+", str(v))) for v in values])
    elif knob:
        study.sweep(knob.name, value)
    elif why := next((why for p, why in _WHY_NOT.items() if re.fullmatch(p, path)), None):
        study.lost.append(f"{path}: {why}")
    elif is_sweep:
        study.sweep(path, value)
    else:
        study.workload.setdefault("overrides", {})[path] = value


def _take_fp8(study: Draft, formats: list[Any]) -> None:
    words = [str(given).lower() for given in formats]
    precisions = ["bf16" if word in ("", "none", "null", "false") else "fp8" for word in words]
    study.sweep("precision", list(dict.fromkeys(precisions)))
    if "e4m3" in words:
        study.lost.append("trainer.plugins.fp8 e4m3: the knob fp8_recipe chooses the format")
