"""A CloudAI test → a study, and the list of what it could not carry over."""

import re
import shlex
from pathlib import Path
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import read
from nemo_tune.spec.values import one_or_more
from nemo_tune.starter.cloudai_files import flattened, read_files, table_at
from nemo_tune.starter.cloudai_megatron import take_megatron_bridge, take_megatron_run
from nemo_tune.starter.cloudai_nemo import take_nemo_run
from nemo_tune.starter.conversion import (
    RANK_VARIABLES,
    Draft,
    Option,
    Table,
    holds_secret,
    options_in,
)

# Each test_template_name, and what takes its arguments.
_TEMPLATES = {
    "NeMoRun": take_nemo_run,
    "MegatronBridge": take_megatron_bridge,
    "MegatronRun": take_megatron_run,
}
_CHANGES_THE_WORK = ("nodes", "global_batch_size", "data.seq_length")

# The cluster key that each of CloudAI's keys becomes.
_SYSTEM_KEYS = {
    "account": "account",
    "default_partition": "partition",
    "gpus_per_node": "gpus_per_node",
}
_TEST_KEYS = {"time_limit": "time", "extra_container_mounts": "mounts"}
_READ_ELSEWHERE = {
    *("name", "id", "description", "test_name", "test_template_name", "num_nodes"),
    *("cmd_args", "extra_cmd_args", "extra_env_vars", "global_env_vars"),
    *("scheduler", "mpi", "extra_srun_args", "extra_sbatch_args"),
}


def convert_cloudai(files: list[Path], output: Path) -> list[str]:
    """Returns the lines to print."""
    given = read_files(files, _TEMPLATES)
    # With no space section at all, the study would sweep what the test does not.
    study = Draft(space={}, lost=list(given.unused))
    test, system = given.test, given.system
    arguments = {
        path: value
        for table in ("cmd_args", "extra_cmd_args")
        for path, value in flattened(table_at(test, table))
    }
    variables = table_at(system, "global_env_vars") | table_at(test, "extra_env_vars")

    nodes = arguments.pop("trainer.num_nodes", 1)  # the scenario's count wins
    _take_nodes(study, test.get("num_nodes", nodes))
    study.set_gpu(str(arguments.pop("gpu_type", variables.get("CLOUDAI_GPU_TYPE", ""))))
    for key in ("docker_image_url", "container_image"):
        if image := arguments.pop(key, None):
            study.add_to_cluster("image", image, key)
    _take_cluster(study, test, system)
    for name, value in variables.items():
        _take_variable(study, name, value)
    _TEMPLATES[test["test_template_name"]](study, arguments)
    if swept := [k for k in _CHANGES_THE_WORK if isinstance((study.space or {}).get(k), list)]:
        study.objective["metric"] = "tokens_per_second_per_gpu"
        study.notes.append(
            f"Step times don't compare across {' and '.join(swept)}, "
            "so the objective is tokens per second per GPU."
        )

    name = str(test.get("name") or test.get("id") or output.stem)
    _check(study.content(name), study)
    return study.save(name, "CloudAI's files", output)


def _take_nodes(study: Draft, given: Any) -> None:
    words = [str(count).strip() for count in one_or_more(given)]
    if not words or not all(map(str.isdecimal, words)):
        raise InputError(f"num_nodes is {given!r}. Give a whole number, or a list of them.")
    counts = list(map(int, words))
    study.cluster["nodes"] = max(counts)
    if len(counts) > 1:
        study.sweep("nodes", counts)


def _take_cluster(study: Draft, test: Table, system: Table) -> None:
    if not system:
        study.notes.append("No system file was given, so add your account and partition.")
    elif system.get("scheduler", "slurm") != "slurm":
        study.lost.append("scheduler: the study runs on Slurm")
    for table, keys in ((system, _SYSTEM_KEYS), (test, _TEST_KEYS)):
        for key, value in table.items():
            if key in keys:
                study.add_to_cluster(keys[key], value, key)
            elif key not in _READ_ELSEWHERE:
                study.lost.append(f"{key}: has no counterpart")
    if mpi := system.get("mpi"):
        study.add_to_cluster("srun", [f"--mpi={mpi}"], "mpi")
    for table in (system, test):
        for key in ("extra_srun_args", "extra_sbatch_args"):
            for option, value in _options(key, table.get(key, [])):
                if value is not True and holds_secret(option, value):
                    study.lost.append(f"{key} {option}: it may hold a secret")
                elif key == "extra_sbatch_args" and option.startswith("--"):
                    study.add_to_cluster("sbatch", {option[2:]: value}, f"{key} {option}")
                elif key == "extra_sbatch_args":
                    study.lost.append(f"{key} {option}: cluster.sbatch takes long options")
                else:
                    study.add_srun_option(option, value, key)


def _options(key: str, given: Any) -> list[Option]:
    try:
        return options_in(shlex.split(" ".join(map(str, one_or_more(given)))))
    except ValueError as error:
        raise InputError(f"{key} cannot be split into words: {error}. Correct it.") from None


def _take_variable(study: Draft, name: str, value: Any) -> None:
    if RANK_VARIABLES.fullmatch(name):
        study.lost.append(f"{name}: each task gets its own")
    elif holds_secret(name, value):
        study.add_secret(name)
    elif re.search(r"[$`]", str(value)):
        study.lost.append(f"{name}: it needs a shell, and cluster.env is passed as it is written")
    elif name.startswith("CLOUDAI_"):
        study.lost.append(f"{name}: only CloudAI's script reads it")
    elif isinstance(value, list):
        study.sweep(f"env.{name}", value)
    elif name == "NEMO_HOME":
        study.add_to_cluster("nemo_home", value, name)
    else:
        study.add_to_cluster("env", {name: value}, name)


def _check(content: Table, study: Draft) -> None:
    try:
        space = build_space(read(content))
    except InputError as error:
        raise InputError(f"CloudAI's files give a study that is not valid:\n{error}") from None
    if not space.valid:
        study.notes.append("No candidate is valid. `nemo-tune plan` says why.")
    elif len(space.valid) == 1:
        study.notes.append("The test sweeps nothing. To tune a knob in space, write auto.")
