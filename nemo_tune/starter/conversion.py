"""A study that is being converted from other files, and what it could not carry over."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from nemo_tune.errors import InputError
from nemo_tune.spec import read
from nemo_tune.spec.secrets import is_secret
from nemo_tune.starter.files import gpu_to_write, next_step, save_study

Table = dict[str, Any]
Option = tuple[str, str | bool]  # with its dashes, and its value or True

_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")
# The launcher sets these for each task.
RANK_VARIABLES = re.compile(r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)")


@dataclass
class Draft:
    workload: Table = field(default_factory=dict)
    cluster: Table = field(default_factory=lambda: {"executor": "slurm"})
    space: Table | None = None  # None: the usual knobs
    objective: Table = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)  # names only: a value may be a secret
    notes: list[str] = field(default_factory=list)

    def add_to_cluster(self, key: str, value: Any, source: str) -> None:
        """One value that a study cannot hold costs that value, not the conversion."""
        try:
            read({"workload": {"command": "x"}, "cluster": {"executor": "slurm", key: value}})
        except InputError:
            self.lost.append(f"{source}: cluster.{key} cannot hold its value")
            return
        if isinstance(self.cluster.get(key), dict):
            self.cluster[key] |= value
        elif isinstance(self.cluster.get(key), list):
            self.cluster[key] += value
        else:
            self.cluster[key] = value

    def add_srun_option(self, option: str, value: str | bool, source: str) -> None:
        joint = "=" if option.startswith("--") else ""
        word = option if value is True else f"{option}{joint}{value}"
        self.add_to_cluster("srun", [word], source)

    def add_secret(self, name: str) -> None:
        self.add_to_cluster("secrets", [name], name)
        self.lost.append(f"{name}: its value is a secret, so export it before running the study")

    def set_gpu(self, name: str | None) -> None:
        gpu, notes = gpu_to_write(name)
        self.notes += notes
        if gpu:
            self.cluster["gpu"] = gpu

    def leaves_out_secret(self, name: str, value: Any) -> bool:
        if is_lost := holds_secret(name, value):
            self.lost.append(f"{name}: it may hold a secret")
        return is_lost

    def sweep(self, knob: str, values: Any) -> None:
        self.space = (self.space or {}) | {knob: values}

    def content(self, name: str) -> Table:
        sections = {"workload": self.workload, "cluster": self.cluster, "space": self.space}
        sections["objective"] = self.objective or None
        return {"name": name} | {key: part for key, part in sections.items() if part is not None}

    def save(self, name: str, origin: str, output: Path) -> list[str]:
        """Returns the lines to print."""
        report = _listed("Not carried over:", self.lost) + _listed("To know:", self.notes)
        heading = "".join(f"# {line}\n" for line in (f"Converted from {origin}.", *report))
        return [save_study(heading + _yaml(self.content(name)), output), *report, next_step(output)]


def options_in(words: Iterable[str]) -> list[Option]:
    """Command-line options and their values, whether written --a=1 or --a 1."""
    options: list[Option] = []
    for word in words:
        if word.startswith("-") or not options:
            option, equals, value = word.partition("=")
            options.append((option, value if equals else True))
        else:
            options[-1] = (options[-1][0], word)
    return options


def holds_secret(name: str, value: Any) -> bool:
    """By its own name, by that of a variable that it sets, or as a password in a URL."""
    text = str(value)
    pairs = [(re.sub(r"\W", "_", name), text), *re.findall(r"(\w+)=([^,\s]*)", text)]
    return any(is_secret(*pair) for pair in pairs) or bool(_PASSWORD_IN_URL.search(text))


def _listed(title: str, lines: list[str]) -> list[str]:
    entries = (f"  {' '.join(line.split())}" for line in dict.fromkeys(lines))
    return [title, *entries] if lines else []


def _yaml(content: Table) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1000
    yaml.dump(_with_inline_lists(content), text)
    return text.getvalue()


def _with_inline_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_inline_lists(item) for key, item in value.items()}
    if isinstance(value, list):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    return value
