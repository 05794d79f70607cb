"""What this machine's Slurm says of its GPU partitions."""

import re
import subprocess
from dataclasses import dataclass

from nemo_tune.spec.gpus import table_name

_PATIENCE_S = 10
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)(?![\w.:-])")


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    nodes: int
    gpus_per_node: int
    gpu: str | None  # its name in our table, where Slurm gives one


def gpu_partition() -> Partition | None:
    """None where there is no Slurm, or it does not answer, or it has no GPUs."""
    return best_partition(_answer("sinfo", "--noheader", "--format=%P|%a|%D|%G|%f"))


def runs_containers() -> bool:
    """Whether srun has the pyxis plugin."""
    return "--container-image" in _answer("srun", "--help")


def best_partition(sinfo: str) -> Partition | None:
    """The default partition if it has GPUs, else the one with the most."""
    nodes: dict[tuple[str, int, str | None], int] = {}
    for line in sinfo.splitlines():
        if len(fields := line.strip().split("|", 4)) < 5:
            continue
        name, state, count, resources, features = fields
        if state == "up" and count.isdigit() and (gpus := _GPUS.search(resources)):
            names = [gpus[1] or "", *features.split(",")]
            kind = (name, int(gpus[2]), next(filter(None, map(_gpu_named, names)), None))
            nodes[kind] = nodes.get(kind, 0) + int(count)
    partitions = [
        Partition(name.removesuffix("*"), name.endswith("*"), count, gpus_per_node, gpu)
        for (name, gpus_per_node, gpu), count in nodes.items()
        if count and gpus_per_node
    ]
    return max(partitions, key=lambda p: (p.is_default, p.nodes * p.gpus_per_node), default=None)


def _gpu_named(text: str) -> str | None:
    """Administrators add words of their own, as in h100_80gb_pcie or gpu_a100."""
    words = re.split(r"[\s_-]+", text.lower())
    variants = [word for word in words if word in ("40gb", "pcie")]
    spellings = [f"{word}-{variant}" for word in words for variant in variants] + words
    return next((name for name in map(table_name, spellings) if name not in (None, "cpu")), None)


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
