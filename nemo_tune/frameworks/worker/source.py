"""Changes to a recipe, as the Python of an exported file."""

import ast
import json
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from .edits import FRAMEWORKS_PACKAGE, Change, New, Symbol, steps_of
from .job import JobSpec

_WIDTH = 100


def docstring(job: JobSpec, title: str, shim: str, notes: Iterable[str]) -> str:
    """`shim` is what torchrun starts the file under on a CPU."""
    words = ["torchrun"]
    if job.nodes > 1:
        words.append(f"--nnodes {job.nodes} --rdzv-backend c10d --rdzv-endpoint HOST")
    words.append(f"--nproc-per-node {job.gpus_per_node}")
    if job.cpu:
        words.append(shim)
    text = "\n\n".join([f"{title}. To train:", f"    {' '.join(words)} THIS_FILE", *notes])
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"""{text}\n"""'


@dataclass
class Source:
    """Python for values and changes. It collects the imports and copied helpers that it needs."""

    variable: str  # holds the recipe
    wrapper: str = ""  # takes a `New`'s class and arguments. Without one, the class is called
    imports: set[str] = field(default_factory=set)
    copies: list[str] = field(default_factory=list)

    def head(self) -> str:
        """The imports and the helpers, once all else is written."""
        imports = sorted(self.imports, key=lambda line: (line.startswith("from"), line))
        return "\n\n\n".join(["\n".join(imports), *self.copies])

    def statement(self, change: Change) -> Iterator[str]:
        if change.why:
            yield f"# {change.why[0].upper()}{change.why[1:]}."
        steps = steps_of(change.path)
        target = self.variable
        for step, owner in zip(steps, [None, *steps], strict=False):
            is_key = isinstance(step, int) or str(owner).endswith("kwargs")
            target += (
                f"[{self.value(step)}]" if is_key or not str(step).isidentifier() else f".{step}"
            )
        value = self.value(change.value)
        yield f"{target} = [*({target} or []), {value}]" if change.append else f"{target} = {value}"

    def value(self, value: Any) -> str:
        if isinstance(value, Symbol):
            if value.name.startswith("."):
                return self.name(value.name)
            self.imports.add(f"import {value.name.rpartition('.')[0]}")
            return value.name
        if isinstance(value, New):
            words = [f"{name}={self.value(item)}" for name, item in value.arguments.items()]
            maker = self.name(value.name)
            maker, words = (self.wrapper, [maker, *words]) if self.wrapper else (maker, words)
            line = ", ".join(words)
            if len(line) < _WIDTH // 2:
                return f"{maker}({line})"
            return f"{maker}(\n" + textwrap.indent(",\n".join(words), "    ") + ",\n)"
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)

    def name(self, dotted: str) -> str:
        """Import it. For one of ours, copy all the classes and functions of its module."""
        module, _, name = dotted.rpartition(".")
        if not module.startswith("."):
            self.imports.add(f"from {module} import {name}")
            return name
        file = resources.files(FRAMEWORKS_PACKAGE).joinpath(f"{module[1:].replace('.', '/')}.py")
        text = file.read_text("utf-8")
        for node in ast.parse(text).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports.add(ast.unparse(node))
            elif isinstance(node, ast.ClassDef | ast.FunctionDef):
                copy = str(ast.get_source_segment(text, node))
                if copy not in self.copies:
                    self.copies.append(copy)
        return name

    def users_function(self, file: str, function: str) -> tuple[str, str]:
        """A line that must come first, and an expression for a function in a user's file."""
        self.imports |= {"import runpy", "import sys"}
        line = f"sys.path.append({self.value(file.rpartition('/')[0])})\n"
        return line, f"runpy.run_path({self.value(file)})[{self.value(function)}]"
