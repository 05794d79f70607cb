"""An sbatch script that runs Megatron-LM → a study, and what it could not carry over."""

import os
import re
import shlex
from pathlib import Path

from ruamel.yaml.scalarstring import LiteralScalarString

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read
from nemo_tune.starter import script_slurm as slurm
from nemo_tune.starter.conversion import RANK_VARIABLES, Draft, holds_secret
from nemo_tune.starter.script_shell import Invocation, read_script, runs_of
from nemo_tune.starter.script_words import GAP, UNSET

_MEGATRON_FLAG = re.compile(
    r"--(num-layers|hidden-size|micro-batch-size|tensor-model-parallel-size)(=.*)?"
)
_SETS_UP_THE_SHELL = ("module", "ml", "conda", "mamba", "micromamba", "spack", "ulimit", "pip")
_OPTIONAL_WORDS = re.compile(r"\w*(ARGS?|OPTS?|OPTIONS|FLAGS|PARAMS|EXTRA)\w*", re.IGNORECASE)
_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_LINE_LENGTH = 90


def convert_script(file: Path, output: Path) -> list[str]:
    """Returns the lines to print."""
    text, path = read_script(file), Path(os.path.abspath(file))
    sbatch = slurm.sbatch_options(text)
    try:
        found = runs_of(path, text, _first_variables(path, sbatch))
    except RecursionError:
        raise InputError(f"{file}: is nested too deeply to read. Is it the right file?") from None
    runs = [run for run in found.runs if any(map(_MEGATRON_FLAG.fullmatch, run.words))]
    if not runs:
        raise InputError(
            f"{file}: runs no command with Megatron-LM's flags, such as --num-layers. Give the "
            "script that holds them, or write them in workload.command with framework: megatron."
            + "".join(f"\n  {doubt}" for doubt in found.doubts)
        )
    run, draft = runs[0], Draft(lost=list(found.doubts))
    draft.lost += [f"{other.place}: a study holds only the first command" for other in runs[1:]]
    for other in found.runs:
        if other.words[0] in _SETS_UP_THE_SHELL:
            draft.lost.append(f"{other.place}: no job runs {other.words[0]}")
    if re.search(r"^#SBATCH", text, re.M) and not sbatch:
        draft.lost.append("#SBATCH: sbatch reads no such line after the first command")

    srun, words = slurm.split_srun(_without_unset_options(draft, run.words))
    if not any(map(_MEGATRON_FLAG.fullmatch, words)):
        raise InputError(f"{run.place}: srun has Megatron's flags and no program. Write it in.")
    _take_size(draft, sbatch | srun, words)
    slurm.take_options(draft, sbatch, srun)
    exported = dict(run.exported)
    words = words[1:] if words[0] == "env" and "=" in words[1] else words
    while assignment := re.fullmatch(r"(\w+)=(.*)", words[0], re.S):
        exported[assignment[1]], words = assignment[2], words[1:]
    variables = _take_variables(draft, exported, found.secrets)
    folder = _folder(draft, run, sbatch | srun, words)
    if folder == os.path.dirname(os.path.abspath(output)):  # where a command runs anyway
        folder = None
    command = _command(draft, folder, [*variables, *words])
    draft.workload = {"framework": "megatron", "command": command}
    name = re.sub(r"[^\w.+-]+", "-", str(sbatch.get("job-name") or file.stem))[:200]
    _check(draft, name)
    return draft.save(name, "an sbatch script", output)


def _first_variables(path: Path, sbatch: slurm.Options) -> dict[str, str]:
    """What Slurm would set. Of this shell's own variables only two are used: any may be secret."""
    nodes, gpus = slurm.count(sbatch, "nodes"), slurm.gpus_per_node(sbatch)
    tasks = slurm.tasks_per_node(sbatch)
    variables = {
        "HOME": os.environ.get("HOME"),
        "USER": os.environ.get("USER"),
        "SLURM_SUBMIT_DIR": path.parent,
        "SLURM_JOB_NAME": sbatch.get("job-name"),
        "SLURM_NNODES": nodes,
        "SLURM_JOB_NUM_NODES": nodes,
        "SLURM_GPUS_PER_NODE": gpus,
        "SLURM_GPUS_ON_NODE": gpus,
        "SLURM_NTASKS_PER_NODE": tasks,
        "SLURM_NTASKS": slurm.count(sbatch, "ntasks") or (tasks and nodes and tasks * nodes),
    }
    return {name: str(value) for name, value in variables.items() if value}


def _without_unset_options(draft: Draft, words: list[str]) -> list[str]:
    """A variable such as $EXTRA_ARGS that nothing sets stands for no words."""
    kept = []
    for word in words:
        unset = UNSET.fullmatch(word)
        if unset and _OPTIONAL_WORDS.fullmatch(unset[1]) and not unset[1].startswith("ARGUMENT_"):
            draft.lost.append(f"{unset[1]}: the script does not set it, so it was taken as empty")
        else:
            kept.append(word)
    return kept


def _take_size(draft: Draft, options: slurm.Options, words: list[str]) -> None:
    torchrun: slurm.Options = {
        flag[2:].replace("_", "-"): values[0] for flag, values in Flags(words) if values
    }
    tasks = slurm.tasks_per_node(options)  # one for each GPU, unless torchrun starts them
    per_node = slurm.gpus_per_node(options) or (tasks if tasks != 1 else None)
    sizes = {
        "nodes": (slurm.count(options, "nodes") or slurm.count(torchrun, "nnodes"), 1),
        "gpus_per_node": (slurm.count(torchrun, "nproc-per-node") or per_node, 8),
    }
    for key, (size, guess) in sizes.items():
        draft.cluster[key] = size or guess
        if not size:
            draft.notes.append(f"The script does not say, so cluster.{key} is a guess: {guess}.")


def _take_variables(draft: Draft, exported: dict[str, str], secrets: set[str]) -> list[str]:
    """Returns those that go in front of the command, where a trial can change them."""
    in_front = []
    for name, value in exported.items():
        if name == "PYTHONPATH":
            parts = filter(None, value.split(":"))  # without the earlier value, which is unknown
            value = ":".join(part for part in parts if UNSET.findall(part) != [name])
        if RANK_VARIABLES.fullmatch(name) or re.search(r"(^|\s)--\w", value):
            continue  # the launcher sets the first kind, and the second are parts of the command
        if name in secrets or holds_secret(name, GAP.sub("", value)):
            draft.add_secret(name)
        elif gap := GAP.search(value):
            draft.lost.append(f"{name}: it needs {gap[1]}, which only the running script knows")
        elif name == _CONNECTIONS:
            in_front.append(f"{name}={value}")
        else:
            draft.add_to_cluster("env", {name: value}, name)
    return in_front


def _folder(draft: Draft, run: Invocation, options: slurm.Options, words: list[str]) -> str | None:
    """Where the command runs. None if that does not matter, and a container may lack it."""
    if stated := options.get("container-workdir") or options.get("chdir"):
        return str(stated)
    if "image" not in draft.cluster:
        return run.folder
    targets = tuple(mount.split(":")[:2][-1] for mount in draft.cluster.get("mounts", ()))
    if run.folder.startswith(targets):
        return run.folder
    if any(word.endswith(".py") and word.startswith("/") for word in words):
        return None
    draft.notes.append("The script's path is relative. Check that the container has its folder.")
    return run.folder


def _command(draft: Draft, folder: str | None, words: list[str]) -> object:
    """A line for each few flags, with what is unknown as ${NAME}."""
    groups = [["cd", folder, "&&"]] if folder else []
    flags = Flags(words)
    for (flag, values), group in zip(flags, flags.groups, strict=True):
        is_secret = values and holds_secret(flag, GAP.sub("", " ".join(values)))
        if is_secret and flag.startswith("--"):
            draft.lost.append(f"{flag}: it may hold a secret")
        else:
            groups.append(group)
    lines = [""]
    for group in groups:
        text = " ".join(word if word == "&&" else _quoted(word) for word in group)
        if lines[-1] and len(lines[-1]) + len(text) >= _LINE_LENGTH:
            lines.append("")
        lines[-1] = f"{lines[-1]} {text}".lstrip()
    return LiteralScalarString("\n".join(lines) + "\n")


def _quoted(word: str) -> str:
    return GAP.sub(
        r"${\1}", word if shlex.quote(p := GAP.sub("x", word)) == p else shlex.quote(word)
    )


def _check(draft: Draft, name: str) -> None:
    try:
        space = build_space(read(draft.content(name)))
    except InputError as error:
        draft.notes.append(f"Mend this before the study can run: {error}")
        return
    draft.notes += space.notes()
    if refused := space.rejection(space.candidate(Settings())):
        draft.notes.append(f"The script's own settings give no baseline: {refused.message}.")
