"""A job → its sbatch script, which nemo_run builds."""

import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch.job import LOG, Job
from nemo_tune.launch.site import Site
from nemo_tune.launch.task import working_folder
from nemo_tune.spec.cluster import slurm_word
from nemo_tune.spec.document import KeyPath

DEFAULT_TIME_LIMIT_S = 3600

# `started` lets only one job run in a folder, even if it was submitted twice. With `ended`, it
# also tells the job's fate on a cluster that has no accounting and has forgotten the job.
# nemo_run's script sets exitcode once its tasks have ended.
_RUN_ONCE = """\
(set -C; echo "$SLURM_JOB_ID $(date +%s) $SLURM_JOB_NODELIST" >{folder}/started) 2>&- || exit 0
trap 'echo "${exitcode:-killed} $(date +%s)" >{folder}/ended' EXIT"""
_RENDEZVOUS = """\
export MASTER_PORT={port}
export MASTER_ADDR=$(scontrol show node "$head_node" | sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')
[ -n "$MASTER_ADDR" ] || MASTER_ADDR=$head_node"""


def batch_script(
    site: Site,
    job: Job,
    *,
    setup: str = _RUN_ONCE,
    srun: Sequence[str] = (),
    retries: int = 0,
) -> bytes:
    """`setup` is bash that runs before the tasks, in which {folder} stands for the job's."""
    import nemo_run as run  # takes seconds
    from nemo_run.core.execution.slurm import SlurmBatchRequest, SlurmJobDetails

    class OneLog(SlurmJobDetails):
        stdout = srun_stdout = property(lambda self: Path(self.folder, LOG))

    cluster, folder = site.spec.cluster, _safe_folder(site, job)
    port = 20000 + zlib.crc32(job.name.encode()) % 10000
    options: dict[str, Any] = {"requeue" if retries else "no-requeue": True}
    options |= {
        name: value
        for name, value in cluster.sbatch.items()
        if value is not False and value is not None
    }
    executor = run.SlurmExecutor(
        account=cluster.account,
        partition=cluster.partition,
        job_name_prefix="-",  # never used, but without one the account must be given
        time=slurm_time(job.time_limit_s or cluster.time or DEFAULT_TIME_LIMIT_S),
        nodes=job.nodes,
        ntasks_per_node=job.tasks_per_node,
        gpus_per_node=gpus_per_node(site, job),
        container_image=cluster.image,
        container_mounts=_mounts(site, job) if cluster.image else [],
        container_env=["MASTER_ADDR", "MASTER_PORT", *sorted(cluster.secret_env())],
        additional_parameters=options,
        # nemo_run would end the tasks a minute after the first, even one that writes a profile.
        srun_args=["--open-mode=append", "--wait=0", *srun, *cluster.srun],
        setup_lines="\n".join(
            [setup.replace("{folder}", folder), _RENDEZVOUS.replace("{port}", str(port))]
        ),
        job_details=OneLog(job_name=job.name, folder=folder),
        tunnel=run.LocalTunnel(job_dir=str(PurePosixPath(folder).parent)),
        packager=run.Packager(),
    )
    executor.job_dir = folder
    request = SlurmBatchRequest(
        launch_cmd=["sbatch", "--parsable", "job.sbatch"],
        jobs=[job.name],
        command_groups=[["bash", f"{folder}/task.sh"]],
        executor=executor,
        max_retries=retries,
        extra_env={},
    )
    script: str = request.materialize()
    return f"{script}\n".replace("set -evx", "set -e", 1).encode()  # no trace in the job's log


def gpus_per_node(site: Site, job: Job) -> int | None:
    """What to ask Slurm for: nothing on CPU, or where the user asks in another way."""
    cluster = site.spec.cluster
    asks_otherwise = any(name == "gres" or name.startswith("gpus") for name in cluster.sbatch)
    return None if asks_otherwise or cluster.is_cpu else job.tasks_per_node


def slurm_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def mounted_paths(site: Site, job: Job) -> dict[str, KeyPath]:
    """The folders that the study names or implies, each with the key to change if it is unfit."""
    spec = site.spec
    workload, data = spec.workload, spec.workload.data
    uses_hub = workload.checkpoint or workload.tokenizer != "null" or data.source
    parent = lambda path: path and str(PurePosixPath(path).parent)  # noqa: E731
    named: list[tuple[str | None, KeyPath]] = [
        (site.root, ("output",)),
        (working_folder(site, job), ("workload",)),
        (None if spec.cluster.ssh else parent(workload.recipe_file), ("workload", "recipe")),
        (
            parent(workload.tokenizer)
            if workload.tokenizer.endswith(".model")
            else workload.tokenizer,
            ("workload", "tokenizer"),
        ),
        (workload.checkpoint, ("workload", "checkpoint")),
        (parent(data.source), ("workload", "data", "source")),
        *((parent(prefix), ("workload", "data", "files")) for prefix in data.files),
        (data.index_folder, ("workload", "data", "index_folder")),
        *((path, ("cluster", "nemo_home")) for path in site.caches.values() if uses_hub),
    ]
    if job.action == Action.TRAIN:
        named += [
            (getattr(spec.train, key), ("train", key))
            for key in ("start_from", "checkpoint_folder")
        ]
    return {path: key for path, key in named if path and path.startswith("/")}


def _mounts(site: Site, job: Job) -> list[str]:
    """Each folder at its own path, so that a path means the same in and out of the container."""
    mounts = list(site.spec.cluster.mounts)
    covered = [mount.split(":")[1] for mount in mounts]
    for path, key in sorted(mounted_paths(site, job).items()):
        if not any(PurePosixPath(path).is_relative_to(folder) for folder in covered):
            mounts.append(f"{_safe(site, path, key)}:{path}")
            covered.append(path)
    return mounts


def _safe_folder(site: Site, job: Job) -> str:
    key = ("cluster", "ssh", "job_folder") if site.spec.cluster.ssh else ("output",)
    if "/nemo_run" in site.root:
        raise site.spec.error(
            key, f"{site.root} holds /nemo_run, which nemo_run rewrites. Avoid it."
        )
    _safe(site, site.root, key)
    return site.folder(job)


def _safe(site: Site, path: str, key: KeyPath) -> str:
    try:
        if site.spec.cluster.image and (bad := next((c for c in ",:" if c in path), None)):
            raise ValueError(f"{path!r} holds {bad!r}, so it cannot be mounted. Avoid it.")
        return slurm_word(path)
    except ValueError as error:
        raise site.spec.error(key, str(error)) from None
