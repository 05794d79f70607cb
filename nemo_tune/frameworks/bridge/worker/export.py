"""A candidate as a Bridge recipe in Python, and as overrides for Bridge's command line.

Both print the changes that a job applies. Neither needs Bridge.
"""

import json
import pprint
import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...worker.edits import Change, New, Symbol
from ...worker.job import Action
from ...worker.source import Source, docstring
from .job import BridgeJob
from .models import CONFIGS
from .names import STANDALONE
from .release import VARIABLES
from .workload import has_random_weights, hf_weights_of, keeps_own_data, tuning_changes

_HF_WEIGHTS = ".bridge.worker.hf_weights.start_from_hf_weights"


def as_recipe(job: BridgeJob) -> str:
    """A Python file that stands alone: `recipe()` returns the recipe, and running it trains."""
    job, source = replace(job, action=Action.TRAIN), Source("cfg")
    config = job.workload["model"]["config"] or CONFIGS.get(job.parts["model"])
    body = [*_call(job, source, bool(config))]
    for change in tuning_changes(job):
        body += _statement(change, source, job)
    if folder := hf_weights_of(job):
        body.append(f"{source.name(_HF_WEIGHTS)}(cfg, {source.value(folder)})")
    has_checkpoint = not (folder or has_random_weights(job))
    if not has_checkpoint and job.workload["task"] == "lora":
        body.append(f"{source.name(f'{STANDALONE}.adapt_random_weights')}(cfg)")
    # `finetune` is `pretrain`, but refuses to start without a checkpoint.
    needs_weights = job.workload["task"] != "pretrain" and has_checkpoint
    train = "finetune" if needs_weights else "pretrain"
    source.name(f"megatron.bridge.training.{train}.{train}")
    source.name("megatron.bridge.training.gpt_step.forward_step")
    source.name("megatron.bridge.training.config.ConfigContainer")
    parts = [
        f"{_docstring(job)}\n\n{source.head()}",
        *([f"CONFIG = {pprint.pformat(config, width=90)}"] if config else []),
        "def recipe() -> ConfigContainer:\n"
        + textwrap.indent("\n".join([*body, "return cfg"]), "    "),
        f'if __name__ == "__main__":\n    {train}(recipe(), forward_step)\n',
    ]
    return "\n\n\n".join(parts)


def as_overrides(job: BridgeJob) -> str:
    """One line of words for a shell, in the syntax of Hydra."""
    values = _merged(tuning_changes(replace(job, action=Action.OVERRIDES)))
    unheld = [path for path in values if path.startswith(VARIABLES) and not job.has("env_vars")]
    variables = [f"{path.removeprefix(VARIABLES)}={values.pop(path)}" for path in unheld]
    line = shlex.join(word for item in values.items() for word in _words(*item)) + "\n"
    return line + (f"# With these variables: {shlex.join(variables)}\n" if variables else "")


def _docstring(job: BridgeJob) -> str:
    workload, data = job.workload, job.workload["data"]
    name = (workload["recipe"] or "The model of CONFIG").rpartition(":")[2]
    notes = []
    if not (data["files"] or data["source"] or keeps_own_data(job)):
        notes.append("The study ran on mock data, and so does this. Give cfg.dataset your own.")
    if workload["task"] != "pretrain" and not (workload["checkpoint"] or job.parts["has_weights"]):
        notes.append("The study had random weights. Set cfg.checkpoint.pretrained_checkpoint.")
    title = f"{name} ({workload['task']}) at its tuned settings, for Megatron-Bridge"
    return docstring(job, title, shlex.quote(str(Path(__file__).with_name("cpu_shim.py"))), notes)


def _call(job: BridgeJob, source: Source, has_config: bool) -> Iterator[str]:
    origin, function = job.parts["source"], job.parts["function"]
    if origin.endswith(".py"):
        preamble, maker = source.users_function(origin, function)
        yield preamble.strip()
    else:
        maker = source.name(f"{origin}.{function}")
    arguments = job.parts["arguments"] | job.workload["arguments"]
    call = f"cfg = {maker}({', '.join(f'{k}={source.value(v)}' for k, v in arguments.items())})"
    if has_config:
        yield f"with {source.name(f'{STANDALONE}.models_from')}(lambda name: CONFIG):"
    yield "    " * has_config + call


def _statement(change: Change, source: Source, job: BridgeJob) -> Iterator[str]:
    if change.path.startswith(VARIABLES) and not job.has("env_vars"):
        words = map(source.value, (change.path.removeprefix(VARIABLES), str(change.value)))
        yield f"{source.name('os.environ')}.setdefault({', '.join(words)})"
        return
    for line in source.statement(change):
        yield re.sub(r"^cfg\.env_vars\.(\w+)", r'cfg.env_vars["\1"]', line)


def _merged(changes: list[Change]) -> dict[str, Any]:
    """Path: its last value. Bridge cannot set a field of an object that an override makes."""
    values: dict[str, Any] = {}
    for change in changes:
        owner, _, name = change.path.rpartition(".")
        made = values.get(owner)
        if isinstance(made, New):
            values[owner] = New(made.name, {**made.arguments, name: change.value})
        else:
            values[change.path] = change.value
    return values


def _words(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, Symbol) and value.name.startswith("torch."):
        value = value.name  # Bridge reads a dtype's name where it has a dtype
    if isinstance(value, New | Symbol):  # or Hydra would merge it with the recipe's object
        yield f"{path}=null"
    # Hydra wants a plus for a key that the recipe's plain form may lack.
    plus = "++" * (path.startswith(("peft.", "env_vars.")) or isinstance(value, dict))
    yield f"{plus}{path}={_hydra(value)}"


def _hydra(value: Any) -> str:
    if isinstance(value, Symbol):
        value = {"_target_": value.name, "_call_": False}
    elif isinstance(value, New):
        value = {"_target_": value.name, **value.arguments}
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_word = re.fullmatch(r"[A-Za-z_/][\w./-]*", value)
    if is_word and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    # Only a quote, the backslashes before one, and the start of an interpolation are escaped.
    escaped = re.sub(r'(\\*)("|\$\{|$)', lambda m: m[1] * 2 + "\\" * bool(m[2]) + m[2], value)
    return f'"{escaped}"'
