"""Submit, poll, read and cancel a job: on this machine, on Slurm, or from a table."""

from nemo_tune.launch.held import HeldLauncher
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.local import LocalLauncher
from nemo_tune.launch.replay import ReplayLauncher
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm import SlurmLauncher
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings

__all__ = ["LOG", "Job", "Launcher", "Site", "Status", "launcher_for"]


def launcher_for(site: Site, space: Space, uid: str) -> Launcher:
    spec = site.spec
    if space.rows is not None:
        return ReplayLauncher(spec, space.rows)
    if spec.cluster.executor == "local":
        return LocalLauncher(site)
    if not spec.cluster.hold:
        return SlurmLauncher(site)
    whole = space.candidate(Settings(nodes=spec.cluster.nodes))
    return HeldLauncher(site, Job(f"{spec.slug[:40]}-{uid}-hold", f"allocations/{uid}", whole))
