#!/usr/bin/env python3
"""Stands where a script names its training program: entry.py PROGRAM.py FLAG...

It changes the flags as entry.json beside it says, and runs the program in this process. Or it only
describes the job. It is copied into a job's folder alone, and needs only Python 3.8's library.
"""

from __future__ import annotations

import argparse
import ast
import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NoReturn

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_MOST_CHARACTERS = 1000  # of a flag's values in a description: a blend may have thousands of files
_SECRET = re.compile(r"--.*(secret|password|(api|access|auth|hf|hub|wandb)-?(key|token))")


def main() -> None:
    with open(os.path.join(_FOLDER, "entry.json"), encoding="utf-8") as file:
        orders = json.load(file)
    if orders["is_script"]:
        _write_to_the_log()
    words = sys.argv[1:]
    # torch.distributed.launch puts a flag ahead of the program.
    program = words.pop(next(i for i, word in enumerate(words) if not word.startswith("-")))
    if not os.path.isfile(program):
        program = _shadowed(program)
    if not os.path.isfile(program):
        _refuse(f"the job has no {program} in {os.getcwd()}. Check the script's paths and mounts.")
    groups = _groups(words)
    given = {_name(group): _values(group) for group in groups}
    for flag, values in orders["expected"].items():
        if given.get(flag) != values:
            now = " ".join(given.get(flag, ["nothing"]))
            _refuse(f"the script now gives {flag} {now}. Undo that, or give the study a new name.")

    kept = [g for g in groups if not any(fnmatchcase(_name(g), p) for p in orders["remove"])]
    sys.argv = [program, *(_shadowed(word) for group in kept for word in group), *orders["add"]]
    sys.path[0] = os.path.dirname(os.path.realpath(program))
    if orders["describe"] is not None:
        _describe(program, groups, orders)
    if _is_first(f"files/.node-{os.environ.get('SLURMD_NODENAME') or os.uname().nodename}"):
        with suppress(OSError):  # in the background, since a sick GPU can make it hang
            subprocess.Popen(["bash", os.path.join(_FOLDER, "hardware.sh")])
    os.environ.update(orders["variables"])
    runpy.run_path(os.path.abspath(program), run_name="__main__")


def _write_to_the_log() -> None:
    """Wherever the script sends the output: to a file of its own, or through a filter."""
    with suppress(OSError):
        log = os.open(os.path.join(_FOLDER, "job.log"), os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _shadowed(word: str) -> str:
    """A file that the script wrote is in the job's folder."""
    shadow = f"{_FOLDER}/files{os.path.realpath(word)}"
    return shadow if os.path.isfile(shadow) and os.path.getsize(shadow) else word


def _groups(words: list[str]) -> list[list[str]]:
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("--") or not groups:
            groups.append([])
        groups[-1].append(word)
    return groups


def _name(group: list[str]) -> str:
    return group[0].partition("=")[0]


def _values(group: list[str]) -> list[str]:
    return group[0].split("=", 1)[1:] + group[1:]


def _describe(program: str, groups: list[list[str]], orders: dict[str, Any]) -> None:
    """The flags at once, and the checkout's options when the program gets to its parser."""
    known: dict[str, Any] = {"options": None}
    if orders["is_script"]:
        known["flags"] = [word for group in groups for word in _public(group)]
        known["variables"] = {name: os.environ.get(name) for name in orders["describe"]}
    is_first = _is_first("described")
    if is_first:
        _say("result", json.dumps(known))
    if not _may_have_a_parser(program):
        os._exit(0)
    parse = argparse.ArgumentParser.parse_known_args

    def intercept(parser: argparse.ArgumentParser, *given: Any, **named: Any) -> Any:
        options = {
            flag: action.choices and [str(choice) for choice in action.choices][:50]
            for action in parser._actions
            for flag in action.option_strings
        }
        if not {"--micro-batch-size", "--tensor-model-parallel-size"} & options.keys():
            return parse(parser, *given, **named)
        # One that lacks some of the job's own flags leaves them to another parser.
        if all(_name(group) in options for group in groups if group[0].startswith("--")):
            known["options"] = options
        known["core"] = getattr(sys.modules.get("megatron.core"), "__version__", None)
        if is_first:
            _say("result", json.dumps(known, separators=(",", ":")))
        os._exit(0)

    argparse.ArgumentParser.parse_known_args = intercept  # type: ignore[assignment]


def _public(group: list[str]) -> list[str]:
    secrets = [value for name, value in os.environ.items() if name.startswith("NEMO_TUNE_SECRET")]
    is_secret = _SECRET.fullmatch(_name(group)) or any(s in " ".join(group) for s in secrets)
    is_long = len(" ".join(group)) > _MOST_CHARACTERS
    return [_name(group), "..."] if _values(group) and (is_secret or is_long) else group


def _is_first(task: str) -> bool:
    """Of the ranks that ask, whichever launcher numbers them."""
    try:
        os.mkdir(os.path.join(_FOLDER, task))
    except OSError:
        return False
    return True


def _may_have_a_parser(program: str) -> bool:
    """One that imports only Python's own library, and not argparse, would go on to train."""
    with open(program, "rb") as file:
        nodes = list(ast.walk(ast.parse(file.read())))
    modules = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    modules += [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom)]
    plain = set(getattr(sys, "stdlib_module_names", ())) - {"argparse", "runpy", "importlib"}
    return any(module.partition(".")[0] not in plain for module in modules)


def _say(kind: str, text: str) -> None:
    os.write(1, f"\nnemo-tune {kind}: {text}\n".encode())


def _refuse(problem: str) -> NoReturn:
    _say("error", problem)
    sys.exit(2)


if __name__ == "__main__":
    main()
