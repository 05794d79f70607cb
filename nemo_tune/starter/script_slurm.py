"""The options of a script's #SBATCH lines and of its srun → the study's cluster."""

import re
import shlex
from collections.abc import Sequence

from nemo_tune.spec.gpus import table_name
from nemo_tune.starter.conversion import Draft, holds_secret, options_in
from nemo_tune.starter.script_words import GAP

Options = dict[str, str | bool]  # by long name, without the dashes

_LONG_NAMES = {
    "A": "account", "C": "constraint", "D": "chdir", "G": "gpus", "J": "job-name",
    "K": "kill-on-bad-exit", "N": "nodes", "O": "overcommit", "W": "wait", "a": "array",
    "c": "cpus-per-task", "d": "dependency", "e": "error", "l": "label", "n": "ntasks",
    "o": "output", "p": "partition", "q": "qos", "t": "time", "u": "unbuffered",
    "v": "verbose", "w": "nodelist", "x": "exclude",
}  # fmt: skip
# These take no value, so the word after one is the program.
_SRUN_SWITCH = re.compile(
    r"-[luvKO]+|--(no-.*|label|unbuffered|verbose|kill-on-bad-exit|exclusive|overcommit|overlap"
    r"|exact|pty|container-(writable|readonly|remap-root|mount-home|entrypoint))"
)
_CLUSTER_KEYS = {"account": "account", "partition": "partition", "time": "time"}
_READ_ELSEWHERE = re.compile(
    r"job-name|nodes|n?tasks(-per-node)?|gpus(-per-(node|task))?|chdir|container-workdir"
)
_OF_ONE_JOB = re.compile(
    r"output|error|open-mode|(no-)?requeue|dependency|array|signal|mail-.*|wait|jobid|label"
    r"|unbuffered|verbose|kill-on-bad-exit|export|container-(env|name)|pty|time-min"
)


def sbatch_options(script: str) -> Options:
    """As sbatch reads them: only from the comments ahead of the first command."""
    words: list[str] = []
    for line in map(str.strip, script.splitlines()):
        if line and not line.startswith("#"):
            break
        if line.startswith("#SBATCH"):
            text = re.sub(r"\s#.*", "", line.removeprefix("#SBATCH"))
            is_balanced = text.count('"') % 2 == text.count("'") % 2 == 0 and "\\" not in text
            words += shlex.split(text) if is_balanced else text.split()
    return _by_long_name(words)


def split_srun(words: Sequence[str]) -> tuple[Options, list[str]]:
    """The options of an srun at the start, and the command that it runs."""
    if words[0].rpartition("/")[2] != "srun":
        return {}, list(words)
    end = 1
    while end < len(words) and (word := words[end]).startswith("-"):
        is_whole = "=" in word or _SRUN_SWITCH.fullmatch(word) or re.fullmatch(r"-\w.+", word)
        end += 1 if is_whole else 2
    return _by_long_name(words[1:end]), list(words[end:])


def count(options: Options, name: str) -> int | None:
    """The number in 8, gpu:8 or h100:8, and the least of 2-4."""
    found = re.search(r"(?:^|:)(\d{1,6})(-\d+)?$", str(options.get(name)).split(",")[0])
    return int(found[1]) or None if found else None


def tasks_per_node(options: Options) -> int | None:
    tasks = (count(options, "ntasks") or 0) // (count(options, "nodes") or 1)
    return count(options, "ntasks-per-node") or tasks or None


def gpus_per_node(options: Options) -> int | None:
    nodes, tasks = count(options, "nodes") or 1, tasks_per_node(options) or 1
    return (
        count(options, "gpus-per-node")
        or (count(options, "gres") if "gpu" in str(options.get("gres")) else None)
        or (count(options, "gpus") or 0) // nodes
        or (count(options, "gpus-per-task") or 0) * tasks
        or None
    )


def take_options(draft: Draft, sbatch: Options, srun: Options) -> None:
    """The draft has its nodes and GPUs already."""
    both = sbatch | srun
    named = " ".join(str(both.get(n)) for n in ("gres", "gpus-per-node", "gpus", "constraint"))
    words = re.split(r"[\s:,&|]+", named) + re.split(
        r"[^A-Za-z\d]+", f"{named} {both.get('partition')}"
    )
    draft.set_gpu(next(filter(None, map(table_name, words)), None))
    for name, value in both.items():
        label = f"{'srun' if name in srun else '#SBATCH'} --{name}"
        if value is not True and holds_secret(name, value):
            draft.lost.append(f"{label}: it may hold a secret")
        elif _OF_ONE_JOB.fullmatch(name):
            draft.lost.append(f"{label}: each trial's job has its own")
        elif name == "container-mounts":
            for mount in str(value).split(","):
                if _is_known(draft, mount, f"one of {label}"):
                    draft.add_to_cluster("mounts", [mount], label)
        elif not _is_known(draft, str(value), label):
            continue
        elif name == "container-image":
            draft.add_to_cluster("image", value, label)
        elif name in _CLUSTER_KEYS:
            draft.add_to_cluster(_CLUSTER_KEYS[name], value, label)
        elif name == "cpus-per-task" and (cpus := count(both, name)):
            # A trial has a task for each GPU, where torchrun had one for each node.
            tasks = tasks_per_node(both) or 1
            share = max(1, cpus * tasks // draft.cluster["gpus_per_node"])
            draft.add_to_cluster("sbatch", {name: share}, label)
        elif name in ("gres", "gpus-per-node"):
            if not re.fullmatch(r"\d+", str(value)):  # a plain count is the launcher's own way
                draft.add_to_cluster("sbatch", {name: value}, label)
        elif _READ_ELSEWHERE.fullmatch(name):
            continue
        elif name in srun and name not in sbatch:
            draft.add_srun_option(f"--{name}", value, label)
        else:
            draft.add_to_cluster("sbatch", {name: value}, label)


def _is_known(draft: Draft, value: str, label: str) -> bool:
    if gap := GAP.search(value):
        draft.lost.append(f"{label}: the script does not give {gap[1]}")
    elif not value:
        draft.lost.append(f"{label}: it is empty")
    return bool(value and not gap)


def _by_long_name(words: Sequence[str]) -> Options:
    spelled = []
    for word in words:
        if short := re.fullmatch(r"-(\w)=?(.*)", word):
            name = _LONG_NAMES.get(short[1], short[1])
            word = f"--{name}={short[2]}" if short[2] else f"--{name}"
        spelled.append(word)
    options = {option.lstrip("-").replace("_", "-"): value for option, value in options_in(spelled)}
    return {re.sub("^tasks-per", "ntasks-per", name): value for name, value in options.items()}
