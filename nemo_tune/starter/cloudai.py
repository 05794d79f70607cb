"""A CloudAI NeMo test → a study, and the list of what it could not carry over."""

import io
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from nemo_tune.errors import InputError, suggestion
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.nemo.catalogue import recipe_names
from nemo_tune.frameworks.nemo.paths import PATHS, SEQ_LENGTH_PATHS
from nemo_tune.space.knobs import known_knob
from nemo_tune.spec import read
from nemo_tune.spec.cluster import is_secret
from nemo_tune.spec.document import Unquoted, typed
from nemo_tune.spec.gpus import table_name
from nemo_tune.spec.values import one_or_more
from nemo_tune.starter.cloudai_files import Table, flattened, read_files, table_at
from nemo_tune.starter.files import next_step, save_study

_RECIPE_NAMES = {"llama3_405b": "llama31_405b"}
_GUESSED_GPU = "h100"
_CHANGES_THE_WORK = ("nodes", "global_batch_size", "data.seq_length")
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")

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
_WHY_NOT = {
    r"log\..*|trainer\.(val_|limit_|log_|enable_check).*": "trials don't validate or checkpoint",
    r"data(\..*)?|resume(\..*)?|tokenizer": "trials use mock data and random weights",
    r"trainer\.callbacks.*|[^.]*|trainer\.(plugins|strategy)": "it names a factory of CloudAI's",
    r"trainer\.devices": "cluster.gpus_per_node sets it",
}


@dataclass
class _Study:
    workload: Table = field(default_factory=dict)
    cluster: Table = field(default_factory=lambda: {"executor": "slurm"})
    space: Table = field(default_factory=dict)
    objective: Table = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)  # names only: a value may be a secret
    notes: list[str] = field(default_factory=list)

    def add_to_cluster(self, key: str, value: Any, source: str) -> None:
        """One value that a study cannot hold costs that value, not the conversion."""
        try:
            read({"workload": {"command": "x"}, "cluster": {"executor": "slurm", key: value}})
        except InputError:
            self.lost.append(f"{source}: cluster.{key} cannot hold its value")
        else:
            earlier = self.cluster.get(key)
            if isinstance(earlier, dict | list):
                value = earlier | value if isinstance(earlier, dict) else earlier + value
            self.cluster[key] = value


def convert_cloudai(files: list[Path], output: Path) -> list[str]:
    """Returns the lines to print."""
    given = read_files(files)
    test, system, study = given.test, given.system, _Study(lost=list(given.unused))
    arguments = {
        path: _as_nemo_reads(value)
        for table in ("cmd_args", "extra_cmd_args")
        for path, value in flattened(table_at(test, table))
    }
    variables = table_at(system, "global_env_vars") | table_at(test, "extra_env_vars")

    _take_workload(study, arguments)
    _take_nodes(study, test.get("num_nodes", arguments.pop("trainer.num_nodes", 1)))
    _take_gpu(study, variables)
    if image := arguments.pop("docker_image_url", None):
        study.add_to_cluster("image", image, "docker_image_url")
    _take_cluster(study, test, system)
    for name, value in variables.items():
        _take_variable(study, name, value)
    _take_steps(study, arguments.pop("trainer.max_steps", None))
    arguments.pop("trainer.num_nodes", None)  # the scenario's count wins
    for path, value in arguments.items():
        _take_argument(study, path, value)
    if swept := [k for k in _CHANGES_THE_WORK if isinstance(study.space.get(k), list)]:
        study.objective["metric"] = "tokens_per_second_per_gpu"
        study.notes.append(
            f"Step times don't compare across {' and '.join(swept)}, "
            "so the objective is tokens per second per GPU."
        )

    sections = {name: vars(study)[name] for name in ("workload", "cluster", "space", "objective")}
    content = {"name": str(test.get("name") or test.get("id") or output.stem)}
    # With no space section at all, the study would sweep what the test does not.
    content |= {name: section for name, section in sections.items() if section or name == "space"}
    _check(content, study)
    report = _listed("Not carried over:", study.lost) + _listed("To know:", study.notes)
    heading = ["Converted from CloudAI's files.", *report]
    text = "".join(f"# {line}\n" for line in heading) + _yaml(content)
    return [save_study(text, output), *report, next_step(output)]


def _as_nemo_reads(value: Any) -> Any:
    """CloudAI puts each argument on a command line, where "5" and "False" are no text."""
    if isinstance(value, list):
        return list(map(_as_nemo_reads, value))
    return typed(Unquoted(value)) if isinstance(value, str) else value


def _take_workload(study: _Study, arguments: Table) -> None:
    named = str(arguments.pop("recipe_name", ""))
    recipe = re.sub(r"^cloudai_|_recipe$", "", named)
    recipe = _RECIPE_NAMES.get(recipe, recipe)
    if recipe not in recipe_names():
        fix = suggestion(recipe, recipe_names())
        raise InputError(f"cmd_args.recipe_name {named!r} is no NeMo recipe. {fix}")
    if named.startswith("cloudai_"):
        study.lost.append(f"{named}: CloudAI's own edits to it; the study runs NeMo's {recipe}")
    task = str(arguments.pop("task", "pretrain")).lower()
    if task not in ("pretrain", "finetune"):
        raise InputError(f"cmd_args.task is {task!r}. Set it to pretrain or finetune.")
    if task == "finetune":  # NeMo's fine-tuning recipes use LoRA unless told otherwise
        scheme = str(arguments.pop("peft", "lora")).lower()
        task = "sft" if scheme == "none" else "lora"
        if scheme not in ("none", "lora"):
            study.lost.append("peft: the study tunes LoRA in place of this adapter")
        study.notes.append(
            f"The task is {task}, on mock data and random weights. "
            "For real ones, give workload.checkpoint and workload.data."
        )
    study.workload |= {"recipe": recipe, "task": task}
    if isinstance(layers := arguments.pop("num_layers", None), list):
        study.space["model.config.num_layers"] = layers
    elif layers:
        study.workload["model"] = {"layers": layers}


def _take_nodes(study: _Study, given: Any) -> None:
    if not (words := [str(count).strip() for count in one_or_more(given)]) or not all(
        map(str.isdecimal, words)
    ):
        raise InputError(f"num_nodes is {given!r}. Give a whole number, or a list of them.")
    counts = list(map(int, words))
    study.cluster["nodes"] = max(counts)
    if counts[1:]:
        study.space["nodes"] = counts


def _take_gpu(study: _Study, variables: Table) -> None:
    if not (gpu := table_name(str(variables.get("CLOUDAI_GPU_TYPE")))):
        study.notes.append(f"The files name no GPU, so cluster.gpu is a guess: {_GUESSED_GPU}.")
    study.cluster["gpu"] = gpu or _GUESSED_GPU


def _take_cluster(study: _Study, test: Table, system: Table) -> None:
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
                if value is not True and _holds_secret(option, value):
                    study.lost.append(f"{key} {option}: it may hold a secret")
                elif key == "extra_sbatch_args" and option.startswith("--"):
                    study.add_to_cluster("sbatch", {option[2:]: value}, f"{key} {option}")
                elif key == "extra_sbatch_args":
                    study.lost.append(f"{key} {option}: cluster.sbatch takes long options")
                elif value is True:
                    study.add_to_cluster("srun", [option], key)
                else:
                    joint = "=" if option.startswith("--") else ""
                    study.add_to_cluster("srun", [f"{option}{joint}{value}"], key)


def _options(key: str, given: Any) -> list[tuple[str, str | bool]]:
    """Command-line options and their values, whether written --a=1 or --a 1."""
    try:
        words = shlex.split(" ".join(map(str, one_or_more(given))))
    except ValueError as error:
        raise InputError(f"{key} cannot be split into words: {error}. Correct it.") from None
    options: list[tuple[str, str | bool]] = []
    for word in words:
        if word.startswith("-") or not options:
            option, equals, value = word.partition("=")
            options.append((option, value if equals else True))
        else:
            options[-1] = (options[-1][0], word)
    return options


def _holds_secret(name: str, value: Any) -> bool:
    """By its own name, by that of a variable that it sets, or as a password in a URL."""
    names = [re.sub(r"\W", "_", name), *re.findall(r"(\w+)=", str(value))]
    return any(map(is_secret, names)) or bool(_PASSWORD_IN_URL.search(str(value)))


def _take_variable(study: _Study, name: str, value: Any) -> None:
    if _holds_secret(name, value):
        study.add_to_cluster("secrets", [name], name)
        study.lost.append(f"{name}: its value is a secret, so export it before running the study")
    elif re.search(r"[$`]", str(value)):
        study.lost.append(f"{name}: it needs a shell, and cluster.env is passed as it is written")
    elif name.startswith("CLOUDAI_"):
        study.lost.append(f"{name}: only CloudAI's script reads it")
    elif isinstance(value, list):
        study.space[f"env.{name}"] = value
    elif name == "NEMO_HOME":
        study.add_to_cluster("nemo_home", value, name)
    else:
        study.add_to_cluster("env", {name: value}, name)


def _take_steps(study: _Study, steps: Any) -> None:
    if type(steps) is int and 2 <= steps < 100:
        study.objective["steps"] = [steps // 2, steps - 1]
        study.notes.append(f"With max_steps {steps}, steps {steps // 2}-{steps - 1} are measured.")
    elif steps not in (None, 100, 101):
        study.lost.append("trainer.max_steps: a trial ends with its window, steps 80-100")


def _take_argument(study: _Study, path: str, value: Any) -> None:
    values = one_or_more(value)
    is_sweep, value = len(values) > 1, values[0] if len(values) == 1 else values
    knob = known_knob("fp8_params" if path == "trainer.plugins.fp8_params" else path, PATHS)
    if _holds_secret(path, value):
        study.lost.append(f"{path}: it may hold a secret")
    elif path in SEQ_LENGTH_PATHS and is_sweep:
        study.space["data.seq_length"] = value
    elif path in (*SEQ_LENGTH_PATHS, "data.global_batch_size") and not is_sweep:
        study.workload[path.rpartition(".")[2]] = value
    elif path == "trainer.plugins.fp8":
        _take_fp8(study, values)
    elif knob and knob.name == "lora_targets":  # written as a quoted Python list
        study.space[knob.name] = [",".join(re.findall(r"[\w.*]+", str(v))) for v in values]
    elif knob:
        study.space[knob.name] = value
    elif why := next((why for p, why in _WHY_NOT.items() if re.fullmatch(p, path)), None):
        study.lost.append(f"{path}: {why}")
    elif is_sweep:
        study.space[path] = value
    else:
        study.workload.setdefault("overrides", {})[path] = value


def _take_fp8(study: _Study, formats: list[Any]) -> None:
    words = [str(given).lower() for given in formats]
    precisions = ["bf16" if word in ("", "none", "null", "false") else "fp8" for word in words]
    study.space["precision"] = list(dict.fromkeys(precisions))
    if "e4m3" in words:
        study.lost.append("trainer.plugins.fp8 e4m3: the knob fp8_recipe chooses the format")


def _check(content: Table, study: _Study) -> None:
    try:
        space = build_space(read(content))
    except InputError as error:
        raise InputError(f"CloudAI's files give a study that is not valid:\n{error}") from None
    if not space.valid:
        study.notes.append("No candidate is valid. `nemo-tune plan` says why.")
    elif not space.valid[1:]:
        study.notes.append("The test sweeps nothing. To tune a knob in space, write auto.")


def _listed(title: str, lines: list[str]) -> list[str]:
    return [title, *(f"  {' '.join(line.split())}" for line in lines)] if lines else []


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
