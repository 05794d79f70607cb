"""What this machine's Slurm says of its GPU partitions."""

import re
import subprocess
from dataclasses import dataclass, field

from nemo_tune.spec.gpus import GPU_NAMES, Gpu, table_name

_PATIENCE_S = 10
# The partition, its count of nodes, the GPUs' type and count, and the nodes' features.
_GPU_LINE = re.compile(
    r"([^|]+)\|up\|([1-9]\d*)\|(?:[^|]*?,)??gpu:(?:([^:,(|]+):)?([1-9]\d*)(?![\w.:-])[^|]*\|(.*)"
)
_MIG_SLICE = re.compile(r"(?<![a-z\d])\dg\.\d+gb")  # as in 3g.40gb
# A word that names a GPU's model, whether or not the table has it.
_MODEL = re.compile(
    r"g?[abhklpv][1-9]\d?0{1,3}[a-z]?|[alt][24]|mi\d{2,3}[ax]?|rubin|(rtx|gaudi|gfx)\w*|pvc"
)
_MEMORY = re.compile(r"([1-9]\d|1[0-8]\d)gb")  # a larger figure is the node's own memory
_CHECK = "`nemo-tune check --job` tells which GPU a job gets."


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    nodes: int
    gpus_per_node: int
    gpu: str | None  # its name in our table
    slurm_name: str = field(default="", compare=False)  # empty where Slurm names no GPU
    doubts: tuple[str, ...] = field(default=(), compare=False)  # sentences for the user


@dataclass(frozen=True)
class _Nodes:
    """A line of sinfo: nodes of one partition that are alike."""

    partition: str  # with a star if it is the default one
    count: int
    gpus_per_node: int
    gpu_type: str
    features: str

    @property
    def is_sliced(self) -> bool:
        return bool(_MIG_SLICE.search(self.gpu_type))

    @property
    def words(self) -> list[str]:
        return _words(self.gpu_type) + _words(self.features)

    @property
    def slurm_name(self) -> str:
        """Administrators add words of their own, as in gpu_a100, and may give the model or its
        variant as a feature. These are the words that tell one GPU from another."""
        model = next(filter(_MODEL.fullmatch, self.words), None)
        if self.is_sliced or not model:
            return self.gpu_type
        variants = [word for word in ("nvl", "pcie", "40gb") if word in self.words]
        if model == "l40s":  # it has only one form
            variants = []
        sizes = filter(_MEMORY.fullmatch, _words(self.gpu_type))
        return "-".join(dict.fromkeys([model, *variants, *sizes]))

    @property
    def gpu(self) -> str | None:
        return table_name(self.slurm_name)

    @property
    def kind(self) -> str:
        return "MIG slices" if self.is_sliced else self.gpu or self.slurm_name or "other GPUs"


def gpu_partition() -> Partition | None:
    """None where there is no Slurm, or it does not answer, or it has no GPUs."""
    return best_partition(_answer("sinfo", "--noheader", "--format=%P|%a|%D|%G|%f"))


def best_partition(sinfo: str) -> Partition | None:
    """Whole GPUs before MIG slices. Then the default partition, or else the one with the most."""
    lines = list(filter(None, map(_nodes_in, sinfo.splitlines())))
    if not lines:
        return None

    def count_like(nodes: _Nodes) -> int:
        same = (nodes.partition, nodes.gpus_per_node, nodes.kind)
        return sum(n.count for n in lines if (n.partition, n.gpus_per_node, n.kind) == same)

    def merit(nodes: _Nodes) -> tuple[bool, bool, int]:
        gpus = count_like(nodes) * nodes.gpus_per_node
        return not nodes.is_sliced, nodes.partition.endswith("*"), gpus

    best = max(lines, key=merit)
    doubts = _gpu_doubts(best)
    if others := {nodes.kind for nodes in lines if nodes.partition == best.partition} - {best.kind}:
        doubts.append(
            f"The partition also has {' and '.join(sorted(others))}. "
            "Keep the trials on one kind, by a constraint or a gres under cluster.sbatch."
        )
    return Partition(
        best.partition.removesuffix("*"),
        best.partition.endswith("*"),
        count_like(best),
        best.gpus_per_node,
        best.gpu,
        best.slurm_name,
        tuple(doubts),
    )


def _nodes_in(line: str) -> _Nodes | None:
    if not (found := _GPU_LINE.fullmatch(line.strip())):
        return None
    partition, count, gpu_type, gpus, features = found.groups("")
    return _Nodes(partition, int(count), int(gpus), gpu_type.lower(), features.lower())


def _words(text: str) -> list[str]:
    """With each size of memory spelled as 40gb: 40G, vram40gb, and the 40 of a100_40."""
    text = re.sub(r"(?<=00)[_-]?(\d\d)(gb?)?(?![a-z\d])", r" \1gb", text)
    text = re.sub(r"(?<=00)(nvl|pcie|sxm)", r" \1", text)
    words = re.split(r"[\s,_-]+", text)
    return [re.sub(r"^(?:v?ram|mem)?(\d+)gb?$", r"\1gb", word) for word in words]


def _gpu_doubts(nodes: _Nodes) -> list[str]:
    if nodes.is_sliced:
        return [
            "These are MIG slices, not whole GPUs, and one job cannot train across them. "
            "Choose a partition with whole GPUs."
        ]
    if not nodes.gpu:
        return []
    memory_gb = Gpu.model_validate(nodes.gpu).memory_gb
    sizes = list(filter(_MEMORY.fullmatch, nodes.words))
    if sizes and not any(table_name(f"{nodes.gpu} {size}") for size in sizes):
        return [f"Slurm says {sizes[0]}, and cluster.gpu: {nodes.gpu} has {memory_gb:g}. {_CHECK}"]
    variants = [name for name in GPU_NAMES if name.startswith(f"{nodes.gpu}-")]
    if sizes:
        variants = [name for name in variants if Gpu.model_validate(name).memory_gb == memory_gb]
    if any(word.startswith(("sxm", "hbm3")) for word in nodes.words):
        variants = [name for name in variants if not re.search("pcie|nvl", name)]
    if not variants:
        return []
    return [f"Slurm says only {nodes.gpu}, which may be {' or '.join(variants)}. {_CHECK}"]


def _answer(*command: str) -> str:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE_S,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
