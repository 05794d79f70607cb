"""A short, commented study for a recipe."""

import json
import os
import re
from pathlib import Path

from nemo_tune.errors import InputError, suggestion
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.nemo.catalogue import description_of, recipe_names
from nemo_tune.spec import read
from nemo_tune.starter.files import next_step, save_study
from nemo_tune.starter.sinfo import Partition, gpu_partition, runs_containers

DEFAULT_RECIPE = "llama3_8b"
_GUESSED_GPU = "h100"
_MOST_NODES = 1024

_TEMPLATE = """\
name: {name}
workload:
  recipe: {recipe}
  task: {task}  # pretrain, lora or sft
  # seq_length: 4096
  # global_batch_size: 128
  # model: {{layers: 8}}  # changes the recipe's shape
  # Jobs use mock data and random weights. To fine-tune real ones, with task lora or sft:
  # checkpoint: ORG/MODEL  # a Hugging Face name or folder
  # data: {{source: squad, packed: true}}

cluster:
  executor: slurm
  # account: my-account
  {partition}
  nodes: {nodes}
  gpus_per_node: {gpus_per_node}
  gpu: {gpu}
  # time: "4:00:00"  # the longest that one job may run; each asks only for what it should need
  {no_image}image: nvcr.io#nvidia/nemo:25.11.01
  # python: /path/to/venv/bin/python  # with no image: a Python that has NeMo
  sbatch: {{exclusive: true, mem: 0}}  # whole nodes, with all their memory

space:  # each a list, one value, or auto; a knob left out keeps the recipe's value
{space}

# constraints:  # true keeps a candidate
#   - tp * cp <= gpus_per_node

search:
  budget: {{trials: 20}}  # also gpu_hours and hours
"""


def write_study(recipe: str | None, output: Path) -> list[str]:
    """Returns the lines to print."""
    recipe = _checked(recipe or DEFAULT_RECIPE, output)
    task = next((t for t in ("pretrain", "lora", "sft") if description_of(recipe, t)), "pretrain")
    found = gpu_partition()
    gpus_per_node = found.gpus_per_node if found else 8
    gpu = (found and found.gpu) or _GUESSED_GPU
    nodes = _fewest_nodes(recipe, task, gpu, gpus_per_node)
    has_image = not found or runs_containers()
    text = _TEMPLATE.format(
        name=_scalar(re.sub(r".*[/:]", "", recipe).replace("_", "-")),
        recipe=_scalar(recipe),
        task=task,
        partition=f"partition: {_scalar(found.name)}" if found else "# partition: batch",
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        gpu=gpu
        if found and found.gpu
        else f"{gpu}  # a guess: name yours, such as a100, b200 or cpu",
        no_image="" if has_image else "# ",
        space="\n".join(f"  {knob}: auto" for knob in _knobs(recipe, task)),
    )
    lines = [save_study(text, output), *_about_cluster(found, nodes)]
    if not has_image:
        lines.append("srun has no --container-image here, so set cluster.python to NeMo's Python.")
    return [*lines, next_step(output)]


def _checked(recipe: str, output: Path) -> str:
    file, _, function = recipe.rpartition(":")
    if file:
        if not Path(file).expanduser().is_file():
            raise InputError(f"{file}: is no file. Give a recipe's name, or file.py:function.")
        return f"{os.path.relpath(Path(file).expanduser(), output.parent)}:{function}"
    if (name := recipe.strip().lower().replace("-", "_")) not in recipe_names():
        raise InputError(
            f"{recipe} is not a NeMo recipe. {suggestion(name, recipe_names())} "
            "For a recipe of your own, give file.py:function."
        )
    return name


def _knobs(recipe: str, task: str) -> list[str]:
    description = description_of(recipe, task)
    experts = ["ep"] if description and description["shape"]["experts"] else []
    return ["tp", "pp", "cp", "vp", *experts, "micro_batch_size", "precision"]


def _fewest_nodes(recipe: str, task: str, gpu: str, gpus_per_node: int) -> int:
    """Where the recipe's own settings should fit; else where they are at least valid."""
    if ":" in recipe:
        return 1
    workload, valid = {"recipe": recipe, "task": task}, []
    for nodes in (1 << power for power in range(_MOST_NODES.bit_length())):
        cluster = {"executor": "slurm", "nodes": nodes, "gpus_per_node": gpus_per_node, "gpu": gpu}
        study = read({"workload": workload, "cluster": cluster, "space": {}})
        if baseline := build_space(study).baseline():
            if (guess := estimate(baseline)) is None or guess.fits:
                return nodes
            valid.append(nodes)
    return min(valid, default=1)


def _about_cluster(found: Partition | None, nodes: int) -> list[str]:
    if not found:
        return ["sinfo showed no GPUs here, so set the partition and the GPUs under cluster."]
    lines = [f"From sinfo: partition {found.name}, {found.gpus_per_node} GPUs a node."]
    if not found.gpu:
        lines.append(f"Slurm does not name the GPU, so cluster.gpu is a guess: {_GUESSED_GPU}.")
    if nodes > found.nodes:
        lines.append(f"The recipe needs about {nodes} nodes, and the partition has {found.nodes}.")
    return lines


def _scalar(text: str) -> str:
    return (
        text if re.fullmatch(r"[\w./][\w./:-]*\w", text) else json.dumps(text, ensure_ascii=False)
    )
