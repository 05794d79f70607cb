"""A candidate as a NeMo recipe in Python, and as overrides for NeMo's command line.

Both print the changes that a job applies. Neither needs NeMo.
"""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from ...worker.edits import Change, New, Symbol
from ...worker.job import Action
from ...worker.source import Source, docstring
from .job import NemoJob
from .knobs import tuning_changes
from .recipes import BORROWED, RECIPES, call_of
from .workload import keeps_own_data


def as_recipe(job: NemoJob) -> str:
    """A Python file that stands alone: `recipe()` returns the recipe, and running it trains."""
    known = replace(job, action=Action.TRAIN)
    source = _source()
    call = _call(known, source)
    body = [call, *(line for change in _changes(known) for line in source.statement(change))]
    parts = [
        _docstring(known),
        source.head(),
        "\ndef recipe() -> run.Partial:\n" + textwrap.indent("\n".join(body), "    "),
    ]
    ending = '\n    return recipe\n\n\nif __name__ == "__main__":\n    fiddle.build(recipe())()\n'
    return "\n\n".join(parts) + ending


def as_overrides(job: NemoJob) -> str:
    """One line of `path=value` words for a shell, then a comment for each that it cannot hold."""
    # NeMo's parser reads None as text, or refuses it, where a field's type does not name it.
    own = job.description.get("fields", {})
    stated = {path: value for path, value in own.items() if isinstance(value, int | str)}
    description = {**job.description, "fields": stated}
    known = replace(job, action=Action.OVERRIDES, description=description)
    words: list[str] = []
    left_out: list[str] = []
    for change in _changes(known):
        try:
            words += list(_words(change))
        except ValueError:
            left_out += _source().statement(change)
    lines = [shlex.join(words)]
    if left_out:
        lines.append("# Overrides cannot express the following. The exported recipe has it.")
        lines += [f"#   {line}" for line in "\n".join(left_out).splitlines()]
    return "\n".join(lines) + "\n"


def _changes(job: NemoJob) -> list[Change]:
    borrowed = BORROWED.get(job.workload["recipe"], ("", []))[1]
    return [*borrowed, *tuning_changes(job)]


def _docstring(job: NemoJob) -> str:
    workload, data = job.workload, job.workload["data"]
    name = workload["recipe"].rpartition(":")[2]
    notes = []
    if not (data["files"] or data["source"] or keeps_own_data(job)):
        notes.append("The study ran on mock data, and so does this. Give recipe.data your own.")
    elif keeps_own_data(job) and workload["task"] != "pretrain":
        notes.append("It starts from the recipe's own weights. Import them with llm.import_ckpt.")
    variables = [f"{k[4:]}={v}" for k, v in job.settings.items() if k.startswith("env.")]
    if variables:
        notes.append(f"The settings include these variables: {shlex.join(variables)}")
    title = f"{name} ({workload['task']}) at its tuned settings"
    return docstring(job, title, f"-m {__package__}.cpu_shim", notes)


def _source() -> Source:
    return Source("recipe", "run.Config", {"import fiddle", "import nemo_run as run"})


def _call(job: NemoJob, source: Source) -> str:
    module, function, arguments = call_of(job.workload)
    if module.startswith(RECIPES):
        preamble, maker = "", f"{source.name(module)}.{function}"
    else:
        preamble, maker = source.users_function(module, function)
    words = [f"{k}={source.value(v)}" for k, v in (arguments | job.parts["arguments"]).items()]
    return f"{preamble}recipe = {maker}({', '.join(words)})"


def _words(change: Change) -> Iterator[str]:
    """Raises ValueError for what nemo_run's parser has no syntax for."""
    path, value = change.path, change.value
    if change.append or path.endswith("]") or "kwargs." in path:
        raise ValueError(path)
    if path.startswith("peft."):  # LoRA's type annotations are strings, which it cannot read
        raise ValueError(path)
    if isinstance(value, New):
        if value.name.startswith("."):  # one of ours
            raise ValueError(path)
        yield f"{path}=Config[{value.name}]"
        for name, argument in value.arguments.items():
            yield from _words(Change(f"{path}.{name}", argument))
    elif isinstance(value, Symbol):
        if not value.name.startswith("torch."):
            raise ValueError(path)
        yield f"{path}={value.name}"
    else:
        yield f"{path}={value}"
