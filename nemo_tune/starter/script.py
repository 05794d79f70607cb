"""An sbatch script that runs Megatron-LM → a study of a few lines."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.script.reading import Script, read_script
from nemo_tune.spec import read
from nemo_tune.spec.gpus import table_name
from nemo_tune.starter.conversion import Draft
from nemo_tune.starter.sinfo import gpu_partition


def write_script_study(words: Sequence[str], log: Path | None, output: Path) -> list[str]:
    """`words` are the script and its arguments. Returns the lines to print."""
    if len(words) == 1 and not os.path.exists(words[0]):
        words = shlex.split(words[0]) or words
    file, here = os.path.abspath(words[0]), Path.cwd()
    folder = here if Path(file).is_relative_to(here) else Path(file).parent
    try:
        script = read_script([file, *words[1:]], None, folder, {})
    except ValueError as error:
        raise InputError(str(error)) from None
    study_folder = Path(os.path.abspath(output)).parent
    workload: dict[str, Any] = {"script": shlex.join([_from(study_folder, file), *words[1:]])}
    if program := _other_program(script):
        workload["program"] = program
        script = read_script([file, *words[1:]], program, folder, {})
    if log:
        workload["log"] = _from(study_folder, os.path.abspath(log))

    draft = Draft(workload=workload, cluster={})
    if not script.options:
        draft.cluster = {
            "executor": "slurm",
            "nodes": 1,
            "gpus_per_node": script.gpus_per_node or 8,
        }
        draft.notes.append("The script has no #SBATCH lines. Check the cluster section.")
    elif not script.gpus_per_node:
        partition = gpu_partition()
        draft.cluster["gpus_per_node"] = partition.gpus_per_node if partition else 8
        draft.notes.append("The script does not count its GPUs. Check cluster.gpus_per_node.")
    _set_gpu(draft, script)
    if folder != (study_folder if Path(file).is_relative_to(study_folder) else Path(file).parent):
        draft.cluster["sbatch"] = {"chdir": str(folder)}
    name = re.sub(r"[^\w.+-]+", "-", str(script.options.get("job-name") or Path(file).stem))[:200]

    whole = workload | {"script": [file, *words[1:]], "log": log and os.path.abspath(log)}
    try:
        space = build_space(read(draft.content(name) | {"workload": whole}))
    except InputError as error:
        problem = re.sub(r"^study: workload\.\w+:? ", "", str(error))
        raise InputError(f"{words[0]}: {problem}") from None
    draft.notes += space.notes()
    return draft.save(name, Path(file).name, output)


def _from(folder: Path, file: str) -> str:
    return str(Path(file).relative_to(folder)) if Path(file).is_relative_to(folder) else file


def _other_program(script: Script) -> str | None:
    """The Python file that the script gives Megatron's flags, where it has another name."""
    found = re.search(r"starts ([\w.-]+\.py) ", script.walk.refusal)
    return found[1] if found else None


def _set_gpu(draft: Draft, script: Script) -> None:
    """As the script's options name it, or else Slurm."""
    names = ("gres", "gpus-per-node", "gpus", "gpus-per-task", "constraint", "partition")
    named = " ".join(str(script.options.get(name, "")) for name in names)
    words = re.split(r"[\s:,&|]+", named) + re.split(r"[^A-Za-z\d]+", named)
    typed = re.search(r"(?:^|[ :])(?!gpu:)([A-Za-z][\w.-]*):\d", named)
    gpu = next(filter(table_name, words), None) or (typed and typed[1])
    partition = None if gpu else gpu_partition()
    if partition and script.options.get("partition", partition.name) == partition.name:
        gpu = partition.slurm_name
    draft.set_gpu(gpu or None)
