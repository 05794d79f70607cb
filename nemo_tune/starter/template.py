"""A short, commented study for a recipe or a Hugging Face config."""

import json
import re
from pathlib import Path
from typing import Any

from nemo_tune.estimate import MemoryParts, estimate
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.search.experience import studies_beside
from nemo_tune.space.settings import Settings, spell
from nemo_tune.spec import Spec, read
from nemo_tune.starter.files import next_step, save_study
from nemo_tune.starter.sinfo import Partition, gpu_partition, runs_containers
from nemo_tune.starter.workload import IMAGES, as_seen_from, name_of, workload_of

_GUESSED_GPU = "h100"
_MOST_NODES = 1024
_REMARKS = {
    "switches": "the overlaps and FP8 recipe that NVIDIA gives each layout; or recipe",
    "etp": "null is the same as tp",
    "recompute_layers": "under full recompute",
}

_TEMPLATE = """\
name: {name}
workload:
{source}
  task: {task}  # pretrain, lora or sft
  # seq_length: {seq_length}
  # global_batch_size: {global_batch_size}
  # tokens: 2T  # the long run's length, for its days and cost
{resize}  # Jobs use mock data and random weights. To fine-tune real ones, with task lora or sft:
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
  {no_image}image: {image}
  # python: /path/to/venv/bin/python  # with no image: a Python that has {title}
  sbatch: {{exclusive: true, mem: 0}}  # whole nodes, with all their memory

space:  # each a list, one value, or auto
{space}

# constraints:  # true keeps a candidate
#   - tp * cp <= gpus_per_node

search:
  budget: {{trials: 20}}  # also gpu_hours and hours
{learn_from}"""


def write_study(source: str | None, output: Path, framework: str | None = None) -> list[str]:
    """`source` is a recipe, or a config.json or its folder. Returns the lines to print."""
    workload = workload_of(source, framework)
    found = gpu_partition()
    gpus_per_node = found.gpus_per_node if found else 8
    gpu = (found and found.gpu) or _GUESSED_GPU
    cluster = {"executor": "slurm", "gpus_per_node": gpus_per_node, "gpu": gpu}
    nodes = _fewest_nodes(workload, cluster)
    tuned = framework_of(_study(workload, cluster, nodes))
    scenario = tuned.scenario()
    has_image = not found or runs_containers()
    earlier = studies_beside(output.parent)
    text = _TEMPLATE.format(
        name=_scalar(name_of(workload)),
        source="\n".join(
            f"  {key}: {_scalar(value)}"
            for key, value in as_seen_from(output.parent, workload).items()
            if key != "task"
        ),
        task=workload["task"],
        seq_length=scenario.seq_length or 4096,
        global_batch_size=scenario.defaults.get("global_batch_size") or 128,
        resize="  # model: {layers: 8}  # changes the recipe's shape\n" * ("model" not in workload),
        partition=f"partition: {_scalar(found.name)}" if found else "# partition: batch",
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        gpu=gpu
        if found and found.gpu
        else f"{gpu}  # a guess: name yours, such as a100, b200 or cpu",
        no_image="" if has_image else "# ",
        image=IMAGES[workload.get("framework", "nemo")],
        title=tuned.title,
        space="\n".join(map(_knob_line, tuned.default_space(scenario).items())),
        learn_from=f"  learn_from: [{', '.join(map(_scalar, earlier))}]\n" * bool(earlier),
    )
    lines = [save_study(text, output), *_about_cluster(found, nodes)]
    if not has_image:
        lines.append(
            f"srun has no --container-image here, so set cluster.python to {tuned.title}'s Python."
        )
    if earlier:
        lines.append(f"It learns from the studies beside it: {', '.join(earlier)}.")
    return [*lines, next_step(output)]


def _study(workload: dict[str, str], cluster: dict[str, Any], nodes: int) -> Spec:
    return read({"workload": workload, "cluster": cluster | {"nodes": nodes}, "space": {}})


def _knob_line(item: tuple[str, Any]) -> str:
    knob, given = item
    values = f"[{', '.join(map(spell, given))}]" if isinstance(given, list) else spell(given)
    return f"  {knob}: {values}" + (f"  # {_REMARKS[knob]}" if knob in _REMARKS else "")


def _fewest_nodes(workload: dict[str, str], cluster: dict[str, Any]) -> int:
    """Where the recipe's own settings should fit; else where they are at least valid."""
    valid = []
    for nodes in (1 << power for power in range(_MOST_NODES.bit_length())):
        space = build_space(_study(workload, cluster, nodes))
        if not space.scenario.shape:
            break
        if "model" in workload:  # no settings are its own: its state may take half of the memory
            spread = estimate(space.candidate(Settings(tp=1, pp=1, cp=1, ep=1, fsdp=True)))
            if not spread or _state_gb(spread.memory) <= spread.capacity_gb / 2:
                return nodes
        elif baseline := space.baseline():
            if (guess := estimate(baseline)) is None or guess.fits:
                return nodes
            valid.append(nodes)
    return min(valid, default=1)


def _state_gb(memory: MemoryParts) -> float:
    return memory.weights + memory.gradients + memory.optimizer


def _about_cluster(found: Partition | None, nodes: int) -> list[str]:
    if not found:
        return ["sinfo showed no GPUs here, so set the partition and the GPUs under cluster."]
    lines = [
        f"From sinfo: partition {found.name}, {found.gpus_per_node} GPUs a node.",
        *found.doubts,
    ]
    if not found.gpu:
        lines.append(f"Slurm does not name the GPU, so cluster.gpu is a guess: {_GUESSED_GPU}.")
    if nodes > found.nodes:
        lines.append(f"The model needs about {nodes} nodes, and the partition has {found.nodes}.")
    return lines


def _scalar(text: str) -> str:
    return (
        text if re.fullmatch(r"[\w./][\w./:-]*\w", text) else json.dumps(text, ensure_ascii=False)
    )
