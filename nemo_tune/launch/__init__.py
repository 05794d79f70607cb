"""Submit, poll, read and cancel a job: on this machine, on Slurm, or from a table."""

from nemo_tune.launch.batch_script import batch_script
from nemo_tune.launch.held import HeldLauncher
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.local import LocalLauncher
from nemo_tune.launch.replay import ReplayLauncher
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm import SlurmLauncher
from nemo_tune.launch.task import task_files
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings

__all__ = ["LOG", "Job", "Launcher", "Site", "Status", "launcher_for", "write_scripts"]


def launcher_for(site: Site, space: Space, uid: str | None = None) -> Launcher:
    """`uid` names the study's held allocation. Without it, each job queues by itself."""
    spec = site.spec
    if space.rows is not None:
        return ReplayLauncher(spec, space.rows)
    if spec.cluster.executor == "local":
        return LocalLauncher(site)
    if not (spec.cluster.hold and uid):
        return SlurmLauncher(site)
    whole = space.candidate(Settings(nodes=spec.cluster.nodes))
    return HeldLauncher(site, Job(spec.job_name(f"{uid}-hold"), f"allocations/{uid}", whole))


def write_scripts(site: Site, job: Job, script: bytes | None = None) -> None:
    """The job's folder, as it would be at submission."""
    files = task_files(site, job)
    if site.spec.cluster.executor == "slurm":
        files["job.sbatch"] = script or batch_script(site, job)
    site.write(job, files)
