"""A job → its sbatch script, which nemo_run builds."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from nemo_tune.launch.container import container_flags, mounts_of, safe_path
from nemo_tune.launch.job import LOG, Job
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm.resources import Allowed, gpus_per_node, segment, whole_node_options
from nemo_tune.launch.slurm.script_batch import script_batch

DEFAULT_TIME_LIMIT_S = 3600

# `started` lets only one job run in a folder, even if it was submitted twice. With `ended`, it
# also tells the job's fate on a cluster that has no accounting and has forgotten the job.
# nemo_run's script sets exitcode once its tasks have ended.
_RUN_ONCE = """\
(set -C; echo "$SLURM_JOB_ID $(date +%s) $SLURM_JOB_NODELIST" >{folder}/started) 2>&- || exit 0
trap 'echo "${exitcode:-killed} $(date +%s)" >{folder}/ended' EXIT"""
# A job that has failed for good cancels the rest of its chain. One that Slurm ends, at its time
# limit for instance, does not: the next goes on from the last checkpoint.
_GIVE_UP = """\
give_up() {{
  (( ${{exitcode:-0}} && ${{SLURM_RESTART_COUNT:-0}} >= {retries} )) || return
  [ "$(squeue -h -j "$SLURM_JOB_ID" -o %T)" = RUNNING ] || return
  for name in {followers}; do scancel --user="$(id -un)" --name="$name"; done
}}
trap give_up EXIT"""
_RENDEZVOUS = """\
export MASTER_PORT={port}
export MASTER_ADDR=$(scontrol show node "$head_node" | sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')
[ -n "$MASTER_ADDR" ] || MASTER_ADDR=$head_node"""


def batch_script(
    site: Site, job: Job, allowed: Allowed, *, setup: str | None = None, srun: Sequence[str] = ()
) -> bytes:
    """`setup` is bash that runs before the tasks, in which {folder} stands for the job's."""
    if site.spec.workload.script:
        time = slurm_time(job.time_limit_s or site.spec.cluster.time or DEFAULT_TIME_LIMIT_S)
        once = _RUN_ONCE.replace("{folder}", _safe_folder(site, job))
        return script_batch(site, job, time, allowed.has_gres, once)
    import nemo_run as run  # takes seconds
    from nemo_run.core.execution.slurm import SlurmBatchRequest, SlurmJobDetails

    class OneLog(SlurmJobDetails):
        stdout = srun_stdout = property(lambda self: Path(self.folder, LOG))

    cluster, folder = site.spec.cluster, _safe_folder(site, job)
    port = 20000 + zlib.crc32(job.name.encode()) % 10000
    has_pyxis = site.image.runtime and site.image.runtime.is_in_srun
    image = site.image.for_jobs() if has_pyxis and not job.imports_image else None
    retries = job.link.retries if job.link else 0
    if job.link:
        setup = _GIVE_UP.format(retries=retries, followers=" ".join(job.link.followers))
    options: dict[str, Any] = {
        "requeue" if retries else "no-requeue": True,
        "segment": segment(site, job) if allowed.has_segments else None,
        **whole_node_options(site, job, allowed),
        **cluster.sbatch,
    }
    given = {k: v for k, v in options.items() if v is not False and v is not None}
    setup = (setup or _RUN_ONCE).replace("{folder}", folder)
    # nemo_run would end the tasks a minute after the first, even one that writes a profile.
    srun = ["--open-mode=append", "--wait=0", *srun, *cluster.srun]
    if image:
        srun += container_flags(site.spec)
    elif job.imports_image:
        srun = _without_container_flags(srun)
    executor = run.SlurmExecutor(
        account=cluster.account,
        partition=cluster.partition,
        job_name_prefix="-",  # never used, but without one the account must be given
        time=slurm_time(job.time_limit_s or cluster.time or DEFAULT_TIME_LIMIT_S),
        nodes=job.nodes,
        ntasks_per_node=job.tasks_per_node,
        gpus_per_node=gpus_per_node(site, job, allowed),
        container_image=image,
        container_mounts=mounts_of(site, job) if image else [],
        container_env=["MASTER_ADDR", "MASTER_PORT", *sorted(cluster.secret_env())],
        additional_parameters=given,
        srun_args=srun,
        setup_lines=f"{setup}\n{_RENDEZVOUS.replace('{port}', str(port))}",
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


def _without_container_flags(words: Sequence[str]) -> list[str]:
    flags = re.split(r" (?=-)", " ".join(words))  # each with its value
    return " ".join(f for f in flags if not re.match(r"--(no-)?container", f)).split()


def slurm_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _safe_folder(site: Site, job: Job) -> str:
    key = ("cluster", "ssh", "job_folder") if site.spec.cluster.ssh else ("output",)
    if "/nemo_run" in site.root:
        problem = f"{site.root} holds /nemo_run, which nemo_run rewrites. Avoid it."
        raise site.spec.error(key, problem)
    safe_path(site, site.root, key)
    return site.folder(job)
