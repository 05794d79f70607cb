"""The arguments of CloudAI's MegatronRun and MegatronBridge tests → the workload and the space."""

import math
import re
import shlex
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.frameworks.bridge.catalogue import function_names
from nemo_tune.frameworks.megatron_lm.arguments import KNOB_READERS, Arguments, setting
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.knobs import places_in
from nemo_tune.spec.values import one_or_more
from nemo_tune.starter.conversion import Draft, Table

# What CloudAI passes to Megatron-LM unless the test says otherwise.
_RUN_DEFAULTS = {
    "global_batch_size": 16,
    "hidden_size": 4096,
    "max_position_embeddings": 4096,
    "num_attention_heads": 32,
    "num_layers": 32,
    "seq_length": 4096,
    "pipeline_model_parallel_size": 1,
    "tensor_model_parallel_size": 2,
    "recompute_activations": "",
}
# CloudAI names a knob as Bridge's config does, but for these.
_SHORT_NAMES = {
    **{name: name for name in ("tp", "pp", "cp", "vp", "ep")},
    "et": "etp",
    "mb": "micro_batch_size",
    "gb": "global_batch_size",
    "activation_offload_layers": "offload_layers",
}
_PLACES = places_in("bridge")
_KNOB_OF_FIELD = {place.path.rpartition(".")[2]: knob for knob, place in _PLACES.items()}
_BRIDGE_CLUSTER_KEYS = {
    **{name: name for name in ("account", "partition", "gpus_per_node", "nemo_home")},
    "time_limit": "time",
    "custom_mounts": "mounts",
}
_FP8_RECIPES = {"cs": "current", "ds": "delayed", "mx": "mxfp8", "sc": "blockwise"}


def take_megatron_run(study: Draft, given: Table) -> None:
    if not (script := given.pop("run_script", None)):
        raise InputError("cmd_args has no run_script. Give the path of pretrain_gpt.py.")
    flags, sweeps = Flags([]), {}
    named = {name.lstrip("-").replace("-", "_"): value for name, value in given.items()}
    for name, value in (_RUN_DEFAULTS | named).items():
        values = one_or_more(value) or [False]
        if value != "" and study.leaves_out_secret(name, value):
            continue
        _set_flag(flags, name, values[0])
        if len(values) > 1:
            sweeps[name] = values
    for name, values in sweeps.items():
        _take_sweep(study, flags, name, values)
    study.workload |= {
        "framework": "megatron",
        "command": shlex.join(["python", str(script), *flags.words()]),
    }
    _take_steps(study, named.get("train_iters"))


def _set_flag(flags: Flags, name: str, value: Any) -> None:
    """CloudAI writes each value on a shell's line. Empty text is a flag with no value."""
    flag = f"--{name.replace('_', '-')}"
    if value is False:
        flags.remove(flag)
        return
    try:
        flags.set(flag, *([] if value is True else shlex.split(str(value))))
    except ValueError as error:
        raise InputError(f"cmd_args.{name} cannot be split: {error}. Check its quotes.") from None


def _take_sweep(study: Draft, flags: Flags, name: str, values: list[Any]) -> None:
    """The knob that a flag sweeps is the first whose value changes with the flag's."""
    tables = []
    for value in values:
        changed = Flags(flags.words())
        _set_flag(changed, name, value)
        try:
            tables.append({knob: setting(Arguments.of(changed), knob) for knob in KNOB_READERS})
        except ValueError as error:
            raise InputError(f"cmd_args {error}") from None
    for knob in KNOB_READERS:
        settings = list(dict.fromkeys(table[knob] for table in tables))
        if len(settings) > 1:
            study.sweep(knob, settings)
            return
    study.lost.append(f"{name}: it is no knob, so the command has only its first value")


def take_megatron_bridge(study: Draft, given: Table) -> None:
    older_name = f"{given.pop('model_name', '')}_{given.pop('model_size', '')}".strip("_")
    if not (model := given.pop("model_recipe_name", older_name)):
        raise InputError("cmd_args has no model_recipe_name. Give one, such as qwen3_30b_a3b.")
    task, gpus = given.pop("task", "pretrain"), given.pop("num_gpus", None)
    study.workload |= {"framework": "bridge", "recipe": model, "task": task}
    dtypes = _take_precision(study, given.pop("compute_dtype", "bf16"), given.pop("fp8_recipe", ""))
    _take_steps(study, given.pop("max_steps", 50))
    for name, value in given.items():
        _take_bridge_argument(study, name, value)
    per_node = int(study.cluster.get("gpus_per_node", 8))
    if type(gpus) is int and "nodes" not in (study.space or {}):  # as CloudAI's launcher counts
        study.cluster["nodes"] = max(1, math.ceil(gpus / per_node))
    if dtypes and (benchmark := _benchmark(study, dtypes[0], study.cluster["nodes"] * per_node)):
        study.workload["recipe"] = benchmark
    else:
        study.notes.append(f"Bridge has no such benchmark, so the study runs its {model} recipe.")


def _benchmark(study: Draft, dtype: str, gpus: int) -> str | None:
    """The benchmark recipe that CloudAI's launcher would run: that of the nearest size."""
    model, task = study.workload["recipe"], study.workload["task"]
    start = re.escape(f"{model}_{task}_")
    end = re.escape(f"gpu_{study.cluster.get('gpu')}_{dtype}_config")
    pattern = re.compile(rf"(?:.*\.)?{start}(\d+){end}")
    # A name with its module is a benchmark whose plain name is another recipe's.
    names = sorted(function_names(), key=lambda name: "." not in name)
    found = filter(None, map(pattern.fullmatch, names))
    nearest = min(found, key=lambda match: abs(int(match[1]) - gpus), default=None)
    return nearest[0] if nearest else None


def _take_bridge_argument(study: Draft, name: str, value: Any) -> None:
    values = one_or_more(value)
    is_idle = name in ("domain", "model_family_name") or value == ""
    if is_idle or study.leaves_out_secret(name, value):
        return
    if name in _BRIDGE_CLUSTER_KEYS:
        value = str(value).split(",") if name == "custom_mounts" else value
        study.add_to_cluster(_BRIDGE_CLUSTER_KEYS[name], value, name)
    elif name in ("gb", "seq_length") and len(values) == 1:
        study.workload[_SHORT_NAMES.get(name, name)] = values[0]
    elif name in _SHORT_NAMES:
        study.sweep(_SHORT_NAMES[name], value)
    elif name == "recompute_modules":  # each is a list, written as text
        modules = [",".join(re.findall(r"\w+", str(each))) for each in values]
        kinds = {"selective" if each else "none" for each in modules}
        study.sweep("recompute", sorted(kinds, reverse=True))
        if any(modules):
            study.sweep(name, [each for each in modules if each])
    elif knob := _KNOB_OF_FIELD.get(name):
        read = _PLACES[knob].read
        study.sweep(knob, list(dict.fromkeys(map(read, values))) if read else value)
    elif value is not False:
        study.lost.append(f"{name}: has no counterpart")


def _take_precision(study: Draft, given: Any, recipe: Any) -> list[str]:
    """Such as bf16 or fp8_cs; earlier tests give fp8's recipe apart. Returns them as in names."""
    fp8 = f"fp8{recipe or 'cs'}"
    dtypes = [str(each).lower().replace("_", "") for each in one_or_more(given)]
    dtypes = [fp8 if dtype == "fp8" else dtype for dtype in dtypes]
    study.sweep("precision", list(dict.fromkeys(re.sub("^fp8.*", "fp8", d) for d in dtypes)))
    if recipes := [dtype.removeprefix("fp8") for dtype in dtypes if dtype.startswith("fp8")]:
        study.sweep("fp8_recipe", [_FP8_RECIPES.get(short, short) for short in recipes])
    return dtypes


def _take_steps(study: Draft, steps: Any) -> None:
    if type(steps) is int and 4 <= steps < 100:
        study.objective["steps"] = [steps // 2, steps]
        study.notes.append(f"The test runs {steps} steps, so {steps // 2}-{steps} are measured.")
