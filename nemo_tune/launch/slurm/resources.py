"""What a job asks of Slurm beside its nodes and its time, as far as the cluster allows it."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from nemo_tune.launch.job import Job
from nemo_tune.launch.site import Site
from nemo_tune.launch.task import linked_ranks


class Share(IntEnum):
    """What a job takes of a node, when it takes all of its GPUs."""

    DEFAULT = 0
    ALL_CPUS = 1
    ALL_CPUS_AND_MEMORY = 2


@dataclass(frozen=True)
class Allowed:
    """What a cluster lets a job ask for."""

    has_gres: bool = True  # Slurm counts its GPUs
    has_segments: bool = True  # from Slurm 24.05 on
    only_whole_nodes: bool = False
    node_gpus: int | None = None  # of the partition's largest node, if Slurm tells
    share: Share = Share.ALL_CPUS_AND_MEMORY


def gpus_per_node(site: Site, job: Job, allowed: Allowed) -> int | None:
    """What to ask Slurm for: nothing on CPU, or where the user asks in another way."""
    cluster = site.spec.cluster
    asks_otherwise = any(name == "gres" or name.startswith("gpus") for name in cluster.sbatch)
    if asks_otherwise or cluster.is_cpu or not allowed.has_gres:
        return None
    return cluster.gpus_per_node if allowed.only_whole_nodes else job.tasks_per_node


def whole_node_options(site: Site, job: Job, allowed: Allowed) -> dict[str, Any]:
    """By default Slurm gives a task one CPU, which its data loaders and NCCL's threads share."""
    cluster = site.spec.cluster
    node_gpus = allowed.node_gpus or (cluster.gpu.usual_per_node if cluster.gpu else 8)
    shares_nodes = cluster.sbatch.get("exclusive") is False or cluster.sbatch.get("oversubscribe")
    if site.spec.workload.script:  # it says what it takes
        return {}
    if cluster.is_cpu or shares_nodes or job.tasks_per_node < node_gpus:
        return {}
    options: dict[str, Any] = {}
    if allowed.share >= Share.ALL_CPUS and "exclusive" not in cluster.sbatch:
        options["exclusive"] = True
    names_memory = {"mem", "mem-per-cpu", "mem-per-gpu"} & cluster.sbatch.keys()
    if allowed.share == Share.ALL_CPUS_AND_MEMORY and not names_memory:
        options["mem"] = 0
    return options


def node_gpus_in(sinfo: str, partitions: str | None) -> int | None:
    """`sinfo` has a partition and its nodes' GRES in each line. A star marks the default one."""
    counts = [
        sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?![\w.:-])", gres)))
        for name, star, gres in re.findall(r"^([^\s*]+)(\*?) (\S+)$", sinfo, flags=re.M)
        if (name in partitions.split(",") if partitions else star)
    ]
    return max(counts, default=0) or None


def segment(site: Site, job: Job) -> int | None:
    """Where NVLink spans a rack: the job's nodes come in equal groups, each within one rack."""
    cluster = site.spec.cluster
    if not (cluster.gpu and cluster.gpu.link_domain):
        return None
    rack = cluster.gpu.link_domain // cluster.gpus_per_node
    sizes = [size for size in range(2, rack + 1) if job.nodes % size == 0]
    group = linked_nodes(site, job)
    return max([size for size in sizes if size % group == 0] or sizes, default=None)


def linked_nodes(site: Site, job: Job) -> int:
    """The fewest nodes that hold whole HybridEP groups, which must not straddle racks."""
    return math.lcm(linked_ranks(site, job), job.tasks_per_node) // job.tasks_per_node
