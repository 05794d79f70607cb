"""Submit, poll, read and cancel a job: on this machine, on Slurm, or from a table."""

import math
from dataclasses import replace

from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.local import LocalLauncher
from nemo_tune.launch.replay import ReplayLauncher
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm.held import HeldLauncher
from nemo_tune.launch.slurm.launcher import SlurmLauncher
from nemo_tune.launch.task import LINKED_RANKS, linked_ranks
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings

__all__ = ["LOG", "Job", "Launcher", "Site", "Status", "launcher_for", "study_notes"]


_LAUNCHERS: dict[str, type[Launcher]] = {
    "local": LocalLauncher,
    "slurm": SlurmLauncher,
    "replay": ReplayLauncher,
}


def launcher_for(site: Site, space: Space, uid: str | None = None) -> Launcher:
    """`uid` names the study's held allocation. Without it, each job queues by itself."""
    spec = site.spec
    if space.rows is not None:
        return ReplayLauncher(spec, space.rows)
    if spec.cluster.executor == "local":
        return LocalLauncher(site)
    if not (spec.cluster.hold and uid):
        return SlurmLauncher(site)
    return HeldLauncher(site, _allocation(site, space, uid))


def _allocation(site: Site, space: Space, uid: str) -> Job:
    cluster = site.spec.cluster
    whole = space.candidate(Settings(nodes=cluster.nodes))
    job = Job(site.spec.job_name(f"{uid}-hold"), f"allocations/{uid}", whole)
    if not (cluster.gpu and cluster.gpu.link_domain):
        return job
    # Its segments must suit the HybridEP groups of every trial.
    by_experts = {
        tuple(map(each.resolved.get, ("moe_dispatcher", "deepep", "ep", "etp"))): each
        for each in space.valid
    }
    groups = [linked_ranks(site, replace(job, candidate=each)) for each in by_experts.values()]
    return replace(job, variables={LINKED_RANKS: str(math.lcm(*groups))})


def study_notes(space: Space) -> list[str]:
    """What the user should know before the study runs: the space's notes, and the launcher's."""
    return [*space.notes(), *_LAUNCHERS[space.spec.cluster.executor].notes(space.spec)]
