"""What this machine's Slurm says of its GPU partitions."""

import re
import subprocess
from dataclasses import dataclass, field

from nemo_tune.spec.gpus import GPU_NAMES, Gpu, table_name

_PATIENCE_S = 10
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?![\w.:-])")
_MIG_SLICE = re.compile(r"(?<![a-z\d])\dg\.(\d+)gb", re.IGNORECASE)  # as in 3g.40gb
_VARIANTS = ("40gb", "pcie")
_MEMORY_TOLERANCE = 0.1
_CHECK = "`nemo-tune check --job` tells which GPU a job gets."


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    nodes: int
    gpus_per_node: int
    gpu: str | None  # its name in our table, where Slurm gives one
    doubts: tuple[str, ...] = field(default=(), compare=False)  # sentences for the user


@dataclass(frozen=True)
class _Nodes:
    """A line of sinfo: nodes of one partition that are alike."""

    partition: str  # with a star if it is the default one
    count: int
    gpus_per_node: int
    words: tuple[str, ...]  # of the GPU's type, and then of the nodes' features
    slices_gb: tuple[int, ...]  # the sizes of their MIG slices

    @property
    def gpu(self) -> str | None:
        """Administrators add words of their own, as in h100_80gb_pcie or gpu_a100, and may give
        the variant as a feature by itself."""
        variants = [word for word in self.words if word in _VARIANTS]
        spellings = (s for w in self.words for s in (*(f"{w}-{v}" for v in variants), w))
        return next((n for n in map(table_name, spellings) if n not in (None, "cpu")), None)


def gpu_partition() -> Partition | None:
    """None where there is no Slurm, or it does not answer, or it has no GPUs."""
    return best_partition(_answer("sinfo", "--noheader", "--format=%P|%a|%D|%G|%f"))


def runs_containers() -> bool:
    """Whether srun has the pyxis plugin."""
    return "--container-image" in _answer("srun", "--help")


def best_partition(sinfo: str) -> Partition | None:
    """Whole GPUs before MIG slices. Then the default partition, or else the one with the most."""
    lines = list(filter(None, map(_nodes_in, sinfo.splitlines())))
    kinds: dict[object, list[_Nodes]] = {}
    for nodes in lines:
        kind = (nodes.partition, nodes.gpus_per_node, nodes.gpu, bool(nodes.slices_gb))
        kinds.setdefault(kind, []).append(nodes)

    def merit(alike: list[_Nodes]) -> tuple[bool, bool, int]:
        gpus = sum(nodes.count * nodes.gpus_per_node for nodes in alike)
        return not alike[0].slices_gb, alike[0].partition.endswith("*"), gpus

    if not (best := max(kinds.values(), key=merit, default=None)):
        return None
    first = best[0]
    others = [nodes for nodes in lines if nodes.partition == first.partition and nodes not in best]
    return Partition(
        first.partition.removesuffix("*"),
        first.partition.endswith("*"),
        sum(nodes.count for nodes in best),
        first.gpus_per_node,
        first.gpu,
        tuple(filter(None, [_gpu_doubt(first), _mixture_doubt(first, others)])),
    )


def _nodes_in(line: str) -> _Nodes | None:
    if len(fields := line.strip().split("|", 4)) < 5:
        return None
    name, state, count, resources, features = fields
    gpus = _GPUS.search(resources)
    if not (state == "up" and count.isdigit() and int(count) and gpus and int(gpus[2])):
        return None
    words = re.split(r"[\s,_-]+", f"{gpus[1] or ''},{features}".lower())
    words = [re.sub(r"^(?:v?ram|mem)?(\d+)gb?$", r"\1gb", word) for word in words]
    slices_gb = tuple(map(int, _MIG_SLICE.findall(resources)))
    return _Nodes(name, int(count), int(gpus[2]), tuple(words), slices_gb)


def _gpu_doubt(nodes: _Nodes) -> str | None:
    if nodes.slices_gb:
        return (
            f"These are MIG slices of {max(nodes.slices_gb)} GB or less, not whole GPUs, and one "
            "job cannot train across them. Choose a partition with whole GPUs."
        )
    if not nodes.gpu:
        return None
    memory_gb = Gpu.model_validate(nodes.gpu).memory_gb
    # A larger figure is the node's own memory.
    told_gb = [int(w[:-2]) for w in nodes.words if re.fullmatch(r"(\d\d|1[0-8]\d)gb", w)]
    is_confirmed = any(abs(gb / memory_gb - 1) < _MEMORY_TOLERANCE for gb in told_gb)
    if told_gb and not is_confirmed:
        return (
            f"Slurm says {told_gb[0]} GB, and cluster.gpu: {nodes.gpu} has {memory_gb:g}. {_CHECK}"
        )
    is_settled = {"40gb": is_confirmed, "pcie": bool(re.search("sxm|hbm3", " ".join(nodes.words)))}
    for variant in _VARIANTS:
        if f"{nodes.gpu}-{variant}" in GPU_NAMES and not is_settled[variant]:
            return f"Slurm says only {nodes.gpu}, which may be {nodes.gpu}-{variant}. {_CHECK}"
    return None


def _mixture_doubt(chosen: _Nodes, others: list[_Nodes]) -> str | None:
    kinds = {"MIG slices" if nodes.slices_gb else nodes.gpu or "other GPUs" for nodes in others}
    kinds -= {"MIG slices" if chosen.slices_gb else chosen.gpu or "other GPUs"}
    if not kinds:
        return None
    return (
        f"The partition also has {' and '.join(sorted(kinds))}. "
        "Keep the trials on one kind, by a constraint or a gres under cluster.sbatch."
    )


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
