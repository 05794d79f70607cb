"""sbatch's options, from a script's #SBATCH lines or from a command line."""

import re
import shlex
from collections.abc import Iterable

Options = dict[str, str | bool]  # by long name, without the dashes

_LONG_NAMES = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "H": "hold", "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses",
    "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks", "O": "overcommit",
    "o": "output", "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec",
    "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SAME = {
    "tasks-per-node": "ntasks-per-node",
    "tasks": "ntasks",
    "workdir": "chdir",
    "cluster": "clusters",
}
# These tie a job to the real run, its logs or its owner's mailbox. sbatch takes any unique prefix.
_OF_THE_REAL_RUN = (
    *("job-name", "output", "error", "input", "open-mode", "dependency", "array", "signal"),
    *("mail-type", "mail-user", "requeue", "no-requeue", "begin", "deadline", "hold", "wait"),
    *("time-min", "wrap", "parsable", "quiet", "verbose", "chdir", "kill-on-invalid-dep"),
)
_SPELT_OUT = (*_OF_THE_REAL_RUN, "nodes", "time", "account", "partition", "exclusive")


def header_of(script: str) -> Options:
    """As sbatch reads them: only from the comments ahead of the first command."""
    words: list[str] = []
    for line in map(str.strip, script.splitlines()):
        if line and not line.startswith("#"):
            break
        if re.match(r"#SBATCH\s", line):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError:
                raise ValueError(f"has an open quote in {line}. Close it.") from None
    if {"hetjob", "packjob"} & {*words}:
        raise ValueError("is a heterogeneous job. Tune a script with the training's part alone.")
    return options_in(words)


def options_in(words: Iterable[str]) -> Options:
    options: Options = {}
    name = ""
    for word in words:
        if found := re.fullmatch(r"--([\w-]+)=?(.*)|-(\w)=?(.*)", word, re.S):
            name = _long_name(found[1] or _LONG_NAMES.get(found[3], found[3]))
            options[name] = found[2] or found[4] or True
        elif options.get(name) is True:
            options[name] = word
    return options


def _long_name(name: str) -> str:
    whole = [known for known in _SPELT_OUT if known.startswith(name)]
    return whole[0] if len(whole) == 1 else _SAME.get(name, name)


def for_trials(options: Options) -> Options:
    return {name: value for name, value in options.items() if name not in _OF_THE_REAL_RUN}


def count(options: Options, name: str) -> int | None:
    """The number in 8, gpu:8 or h100:8, and the least of 2-4."""
    parts = str(options.get(name)).split(",")
    part = next((p for p in parts if p.startswith("gpu")), "") if name == "gres" else parts[0]
    found = re.search(r"(?:^|:)(\d{1,6})(-\d+)?$", part)
    return (int(found[1]) or None) if found else None


def nodes_of(options: Options) -> int:
    tasks, per_node = count(options, "ntasks"), count(options, "ntasks-per-node")
    return count(options, "nodes") or (-(-tasks // per_node) if tasks and per_node else 1)


def tasks_per_node(options: Options) -> int:
    tasks = (count(options, "ntasks") or 0) // nodes_of(options)
    return count(options, "ntasks-per-node") or tasks or 1


def gpus_per_node(options: Options) -> int | None:
    return (
        count(options, "gpus-per-node")
        or count(options, "gres")
        or (count(options, "gpus") or 0) // nodes_of(options)
        or (count(options, "gpus-per-task") or 0) * tasks_per_node(options)
        or None
    )


def resized(options: Options, nodes: int, gpus: int | None = None) -> Options:
    """For that many nodes. With `gpus`, each has that many, and a task for each if it had."""
    own_nodes, own_gpus = nodes_of(options), gpus_per_node(options)
    tasks = gpus if gpus and tasks_per_node(options) == own_gpus else tasks_per_node(options)
    sizes: dict[str, int] = {}
    if nodes != own_nodes or (gpus and gpus != own_gpus):
        sizes = {"ntasks": nodes * tasks, "ntasks-per-node": tasks}
        if each := gpus or own_gpus:
            sizes |= {"gpus": nodes * each, "gpus-per-node": each, "gres": each}
    changed = {
        name: re.sub(r"(?<![\w.])\d+(?=,|$)", str(size), str(options[name]), count=1)
        for name, size in sizes.items()
        if count(options, name)
    }
    return options | changed | {"nodes": str(nodes)}


def words_of(options: Options) -> list[str]:
    return [f"--{name}" if v is True else f"--{name}={v}" for name, v in options.items()]
