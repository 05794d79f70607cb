"""A candidate as a NeMo recipe in Python, and as overrides for NeMo's command line.

Both print the changes that a job applies. Neither needs NeMo.
"""

import ast
import json
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from typing import Any

from ...worker.job import Action
from .build_recipe import tuning_changes
from .job import RecipeJob
from .recipe_edits import Change, New, Symbol, steps_of
from .recipes import BORROWED, RECIPES, call_of
from .workload import keeps_own_data

_WIDTH = 100


def as_recipe(job: RecipeJob) -> str:
    """A Python file that stands alone: `recipe()` returns the recipe, and running it trains."""
    known = replace(job, action=Action.TRAIN)
    source = _Source()
    body = [source.call(known), *(line for c in _changes(known) for line in source.statement(c))]
    parts = [
        _docstring(known),
        "\n".join(sorted(source.imports, key=lambda line: (line.startswith("from"), line))),
        *(f"\n{copy}" for copy in source.copies),
        "\ndef recipe() -> run.Partial:\n" + textwrap.indent("\n".join(body), "    "),
    ]
    ending = '\n    return recipe\n\n\nif __name__ == "__main__":\n    fiddle.build(recipe())()\n'
    return "\n\n".join(parts) + ending


def as_overrides(job: RecipeJob) -> str:
    """One line of `path=value` words for a shell, then a comment for each that it cannot hold."""
    known = replace(job, action=Action.OVERRIDES)
    words: list[str] = []
    left_out: list[str] = []
    for change in _changes(known):
        try:
            words += list(_words(change))
        except ValueError:
            left_out += _Source().statement(change)
    lines = [shlex.join(words)]
    if left_out:
        lines.append("# Overrides cannot express the following. The exported recipe has it.")
        lines += [f"#   {line}" for line in "\n".join(left_out).splitlines()]
    return "\n".join(lines) + "\n"


def _changes(job: RecipeJob) -> list[Change]:
    borrowed = BORROWED.get(job.workload["recipe"], ("", []))[1]
    return [*borrowed, *tuning_changes(job)]


def _docstring(job: RecipeJob) -> str:
    workload, data = job.workload, job.workload["data"]
    name = workload["recipe"].rpartition(":")[2]
    shim = "-m nemo_tune.worker.cpu_shim " * job.cpu
    nodes = f"--nnodes {job.nodes} --rdzv-backend c10d --rdzv-endpoint HOST " * (job.nodes > 1)
    lines = [
        f"{name} ({workload['task']}) at its tuned settings. To train:",
        "",
        f"    torchrun {nodes}--nproc-per-node {job.gpus_per_node} {shim}THIS_FILE",
    ]
    if not (data["files"] or data["source"] or keeps_own_data(job)):
        lines += ["", "The study ran on mock data, and so does this. Give recipe.data your own."]
    elif keeps_own_data(job) and workload["task"] != "pretrain":
        lines += ["", "It starts from the recipe's own weights. Import them with llm.import_ckpt."]
    variables = [f"{k[4:]}={v}" for k, v in job.settings.items() if k.startswith("env.")]
    if variables:
        lines += ["", f"The settings include these variables: {shlex.join(variables)}"]
    text = "\n".join(lines).replace("\\", "\\\\").replace('"', '\\"')
    return f'"""{text}\n"""'


class _Source:
    """Python for values and changes, and the imports and copied classes that it needs."""

    def __init__(self) -> None:
        self.imports = {"import fiddle", "import nemo_run as run"}
        self.copies: list[str] = []

    def call(self, job: RecipeJob) -> str:
        source, function, arguments = call_of(job.workload)
        if source.startswith(RECIPES):
            maker = f"{self._name(source)}.{function}"
        else:
            self.imports |= {"import runpy", "import sys"}
            maker = f"runpy.run_path({self.value(source)})[{self.value(function)}]"
        words = [f"{k}={self.value(v)}" for k, v in (arguments | job.parts["arguments"]).items()]
        folder = self.value(source.rpartition("/")[0])
        preamble = "" if source.startswith(RECIPES) else f"sys.path.append({folder})\n"
        return f"{preamble}recipe = {maker}({', '.join(words)})"

    def statement(self, change: Change) -> Iterator[str]:
        if change.why:
            yield f"# {change.why[0].upper()}{change.why[1:]}."
        steps = steps_of(change.path)
        target = "recipe"
        for step, owner in zip(steps, [None, *steps], strict=False):
            is_key = isinstance(step, int) or str(owner).endswith("kwargs")
            target += (
                f"[{self.value(step)}]" if is_key or not str(step).isidentifier() else f".{step}"
            )
        value = self.value(change.value)
        yield f"{target} = [*({target} or []), {value}]" if change.append else f"{target} = {value}"

    def value(self, value: Any) -> str:
        if isinstance(value, Symbol):
            self.imports.add(f"import {value.name.rpartition('.')[0]}")
            return value.name
        if isinstance(value, New):
            words = [self._name(value.name)]
            words += [f"{name}={self.value(item)}" for name, item in value.arguments.items()]
            if len(line := ", ".join(words)) < _WIDTH // 2:
                return f"run.Config({line})"
            return "run.Config(\n" + textwrap.indent(",\n".join(words), "    ") + ",\n)"
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)

    def _name(self, dotted: str) -> str:
        module, _, name = dotted.rpartition(".")
        if not module.startswith("."):
            self.imports.add(f"from {module} import {name}")
            return name
        text = resources.files(__package__).joinpath(f"{module[1:]}.py").read_text("utf-8")
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports.add(ast.unparse(node))
            elif isinstance(node, ast.ClassDef):
                self.copies.append(str(ast.get_source_segment(text, node)))
        return name


def _words(change: Change) -> Iterator[str]:
    """Raises ValueError for what nemo_run's parser has no syntax for."""
    path, value = change.path, change.value
    if change.append or path.endswith("]") or "kwargs." in path:
        raise ValueError(path)
    if path.startswith("peft."):  # LoRA's type annotations are strings, which it cannot read
        raise ValueError(path)
    if isinstance(value, New):
        yield f"{path}=Config[{value.name}]"
        for name, argument in value.arguments.items():
            yield from _words(Change(f"{path}.{name}", argument))
    elif isinstance(value, Symbol):
        yield f"{path}={value.name}"
    else:
        yield f"{path}={value}"
