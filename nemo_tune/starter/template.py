"""A short, commented study for a recipe or a Hugging Face config."""

import json
import re
from pathlib import Path
from typing import Any

from nemo_tune.errors import InputError, suggestion
from nemo_tune.estimate import MemoryParts, estimate
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.bridge.architectures import stand_in_notes
from nemo_tune.launch.host import Host
from nemo_tune.launch.runtimes import installed
from nemo_tune.search.experience import studies_beside
from nemo_tune.space.settings import Settings, spell
from nemo_tune.spec import Spec, read
from nemo_tune.spec.gpus import GPU_NAMES, Gpu, table_name, vendor_of
from nemo_tune.starter.files import gpu_to_write, next_step, save_study
from nemo_tune.starter.sinfo import Partition, gpu_partition
from nemo_tune.starter.workload import (
    IMAGES,
    StepSizes,
    as_seen_from,
    first_sizes,
    name_of,
    workload_of,
)

_MOST_NODES = 1024
_MOST_GIVEN_NODES = 100_000
_REMARKS = {"etp": "null is the same as tp", "recompute_layers": "under full recompute"}
_SIZE_KEYS = ("seq_length", "global_batch_size")
_RESIZE = "  # model: {layers: 8}  # changes the recipe's shape\n"

_TEMPLATE = """\
name: {name}
workload:
{source}
  task: {task}  # pretrain, lora or sft
{sizes}  # tokens: 2T  # the long run's length, for its days and cost
{resize}  # Jobs use mock data and random weights. To fine-tune real ones, with task lora or sft:
  # checkpoint: ORG/MODEL  # a Hugging Face name or folder
  # data: {{source: squad, packed: true}}

cluster:
  executor: slurm
  # account: my-account
  {partition}
  nodes: {nodes}
  gpus_per_node: {gpus_per_node}
  {gpu}
  # time: "4:00:00"  # the longest that one job may run; each asks only for what it should need
  {no_image}image: {image}
  # python: /path/to/venv/bin/python  # with no image: a Python that has {title}

space:  # each a list, one value, or auto
{space}

# constraints:  # true keeps a candidate
#   - tp * cp <= gpus_per_node

search:
  budget: {{trials: 20}}  # also gpu_hours and hours
{learn_from}"""


def write_study(
    source: str | None,
    output: Path,
    framework: str | None = None,
    given_gpu: str | None = None,
    nodes: int | None = None,
) -> list[str]:
    """`source` is a recipe, a config.json, its folder or a hub name. Returns the lines to print."""
    if given_gpu and not table_name(given_gpu):
        fix = suggestion(given_gpu, GPU_NAMES)
        raise InputError(f"--gpu: {given_gpu} is not a known GPU. {fix}")
    if nodes is not None and not 1 <= nodes <= _MOST_GIVEN_NODES:
        raise InputError(f"--nodes: must be from 1 to {_MOST_GIVEN_NODES:,}, not {nodes}.")
    workload = workload_of(source, framework)
    found = gpu_partition()
    if found and given_gpu and found.slurm_name and found.gpu != table_name(given_gpu):
        found = None  # the study is for other nodes than those
    gpu_name = given_gpu or (found.slurm_name if found else "")
    gpu, about_gpu = gpu_to_write(gpu_name)
    gpus_per_node = found.gpus_per_node if found else Gpu.model_validate(gpu).usual_per_node
    cluster = {"executor": "slurm", "gpus_per_node": gpus_per_node, "gpu": gpu}
    nodes = nodes or _fewest_nodes(workload, cluster)
    spec, sizes = _study(workload, cluster, nodes)
    tuned = framework_of(spec)
    scenario = tuned.scenario()
    runtimes = installed(Host()) if found else []
    why_no_image = None
    if vendor_of(gpu_name) == "amd":
        why_no_image = "NVIDIA's image does not run on AMD's GPUs"
    elif found and not runtimes:
        why_no_image = "This cluster has neither pyxis nor Apptainer"
    source_keys = as_seen_from(output.parent, workload)
    task = source_keys.pop("task")
    space = tuned.default_space(scenario)
    earlier = studies_beside(output.parent)
    text = _TEMPLATE.format(
        name=_scalar(name_of(workload)),
        source="\n".join(f"  {key}: {_scalar(value)}" for key, value in source_keys.items()),
        task=task,
        sizes=_size_lines(sizes),
        resize="" if "model" in workload else _RESIZE,
        partition=f"partition: {_scalar(found.name)}" if found else "# partition: batch",
        nodes=nodes,
        gpus_per_node=gpus_per_node,
        gpu=_gpu_line(gpu, gpu_name),
        no_image="# " if why_no_image else "",
        image=IMAGES[workload.get("framework", "nemo")],
        title=tuned.title,
        space="\n".join(map(_knob_line, space, space.values())),
        learn_from=f"  learn_from: [{', '.join(map(_scalar, earlier))}]\n" if earlier else "",
    )
    lines = [save_study(text, output), *_about_cluster(found, nodes, given_gpu)]
    if sizes:
        lines.append(
            f"A step has {sizes.global_batch_size} sequences of {sizes.seq_length:,} tokens: "
            f"{sizes.why}. Set those of your run."
        )
    if "model" in workload and workload.get("framework") == "bridge":
        lines += stand_in_notes(spec)
    if found:
        lines += about_gpu
    if why_no_image:
        lines.append(f"{why_no_image}, so set cluster.python to {tuned.title}'s Python.")
    elif runtimes:
        lines.append(f"The image will run in {runtimes[0].title}.")
    if earlier:
        lines.append(f"It learns from the studies beside it: {', '.join(earlier)}.")
    return [*lines, next_step(output)]


def _study(
    workload: dict[str, str], cluster: dict[str, Any], nodes: int
) -> tuple[Spec, StepSizes | None]:
    study: dict[str, Any] = {"cluster": cluster | {"nodes": nodes}, "space": {}}
    scenario = framework_of(read(study | {"workload": workload})).scenario()
    sizes = first_sizes(workload.get("recipe", ""), scenario)
    stated = {key: getattr(sizes, key) for key in _SIZE_KEYS if sizes}
    return read(study | {"workload": workload | stated}), sizes


def _size_lines(sizes: StepSizes | None) -> str:
    if not sizes:
        return "  # seq_length: 4096\n  # global_batch_size: 128\n"
    lines = [f"# These two are {sizes.why}.", *(f"{k}: {getattr(sizes, k)}" for k in _SIZE_KEYS)]
    return "".join(f"  {line}\n" for line in lines)


def _gpu_line(gpu: str | None, slurm_name: str) -> str:
    if not slurm_name:
        return f"gpu: {gpu}  # a guess: name yours, such as a100, b200 or cpu"
    if not gpu:
        return f"# gpu: {{name: {_scalar(slurm_name)}, memory_gb: ..., bf16_tflops: ...}}"
    return f"gpu: {gpu}"


def _knob_line(knob: str, given: Any) -> str:
    values = f"[{', '.join(map(spell, given))}]" if isinstance(given, list) else spell(given)
    return f"  {knob}: {values}" + (f"  # {_REMARKS[knob]}" if knob in _REMARKS else "")


def _fewest_nodes(workload: dict[str, str], cluster: dict[str, Any]) -> int:
    """Where the recipe's own settings should fit; else where they are at least valid."""
    valid = []
    for nodes in (1 << power for power in range(_MOST_NODES.bit_length())):
        space = build_space(_study(workload, cluster, nodes)[0])
        if not space.scenario.shape:
            break
        if "model" in workload:  # no settings are its own: its state may take half of the memory
            spread = estimate(space.candidate(Settings(tp=1, pp=1, cp=1, ep=1, fsdp=True)))
            if not spread or _state_gb(spread.memory) <= spread.capacity_gb / 2:
                return nodes
        elif baseline := space.baseline():
            guess = estimate(baseline)
            if guess is None or guess.fits:
                return nodes
            valid.append(nodes)
    return min(valid, default=1)


def _state_gb(memory: MemoryParts) -> float:
    return memory.weights + memory.gradients + memory.optimizer


def _about_cluster(found: Partition | None, nodes: int, given_gpu: str | None) -> list[str]:
    if not found and given_gpu:
        return [f"No partition of {given_gpu} was chosen. Set yours, and check gpus_per_node."]
    if not found:
        return ["sinfo showed no GPUs here, so set the partition and the GPUs under cluster."]
    gpus = f"{found.gpus_per_node} {found.gpu or found.slurm_name}".strip()
    lines = [f"From sinfo: partition {found.name}, {gpus} GPUs a node.", *found.doubts]
    if nodes > found.nodes:
        lines.append(f"The study asks for {nodes} nodes, and the partition has {found.nodes}.")
    return lines


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[\w./][\w./:-]*\w", text)
    return text if is_plain else json.dumps(text, ensure_ascii=False)
