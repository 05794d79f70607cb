"""Jobs as steps of one held allocation: the study's own, or the one that the driver runs in."""

import dataclasses
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from shlex import quote

from nemo_tune.errors import InputError, Unavailable
from nemo_tune.launch import slurm_output
from nemo_tune.launch.batch_script import DEFAULT_TIME_LIMIT_S, batch_script
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm import ENTER_FOLDER, SlurmLauncher

logger = logging.getLogger(__name__)

_UNSEEN_GRACE_S = 60  # for a step that Slurm does not list yet

# The allocation lasts while the driver rewrites `heartbeat`, or a step runs.
_HOLD = """\
idle_since=$SECONDS
while sleep 1; do
  beat=$(cat {heartbeat} 2>/dev/null)
  if [ "$beat" != "$last_beat" ]; then
    last_beat=$beat idle_since=$SECONDS
  elif ((SECONDS - idle_since >= {idle_s})); then
    steps=$(squeue -h -s -j "$SLURM_JOB_ID" -o %i) && ! grep -q '\\.[0-9]' <<<"$steps" && exit 0
    idle_since=$SECONDS
  fi
done"""
# The job's own sbatch script runs on the login node, where its srun becomes a step.
_START = """\
[ -s placed ] && exit 0
export SLURM_JOB_ID={job_id} SLURM_JOB_NODELIST={nodes} SLURM_OVERLAP=1
exec 9>&-
exec >>{log} 2>&1
setsid -f bash -c 'echo "$SLURM_JOB_ID $SLURM_JOB_NODELIST" >placed; exec bash job.sbatch'"""


@dataclasses.dataclass
class _Step:
    allocation: str
    nodes: tuple[str, ...]
    last_seen: float
    id: str | None = None


class HeldLauncher(Launcher):
    def __init__(self, site: Site, whole: Job) -> None:
        """`whole` names the allocation, and has its size."""
        self._site, self._slurm = site, SlurmLauncher(site)
        self._whole = dataclasses.replace(
            whole, time_limit_s=site.spec.cluster.time or 4 * DEFAULT_TIME_LIMIT_S
        )
        self._users = None if site.spec.cluster.ssh else os.environ.get("SLURM_JOB_ID")
        self._heartbeat = f"{site.folder(whole)}/heartbeat"
        self._steps: dict[str, _Step] = {}
        self._avoided: tuple[str, ...] = ()
        self.poll_s = self._slurm.poll_s

    def check(self, job: Job) -> str:
        if not self._users:
            return self._slurm.check(self._whole)
        if (nodes := len(self._allocation(())[1])) < job.nodes:
            problem = f"is {job.nodes}, and this allocation has {nodes}. Ask for more, or lower it."
            raise self._site.spec.error(("cluster", "nodes"), problem)
        cpus = self._slurm.query(f"squeue -h -j {quote(self._users)} -o %C").strip()
        if cpus.isdigit() and int(cpus) < nodes * job.tasks_per_node:
            logger.warning(
                f"This allocation has {cpus} CPUs for {nodes * job.tasks_per_node} tasks, which "
                "slows every step. Ask for it with --exclusive or --ntasks-per-node."
            )
        return "This allocation has the nodes that the study needs."

    def write(self, job: Job) -> None:
        self._slurm.write(job)

    def submit(self, job: Job) -> str:
        if job_id := self.find(job):
            return job_id
        job_id, nodes = self._allocation(job.avoid)
        busy = {node for step in self._steps.values() for node in step.nodes}
        healthy = [node for node in nodes if node not in job.avoid]
        if len(healthy) < job.nodes and not (self._users or busy or self._avoided == job.avoid):
            self._avoided = job.avoid  # once, since the cluster may have no other nodes
            self.close()
            raise Unavailable("the allocation is given back, for one without the failed node")
        free = [n for n in (healthy if len(healthy) >= job.nodes else nodes) if n not in busy]
        if len(free) < job.nodes:
            raise Unavailable("the allocation's nodes are all in use")
        placed = ",".join(free[: job.nodes])
        srun = [f"--job-name={job.name}", f"--nodes={job.nodes}", f"--nodelist={placed}"]
        srun += [f"--ntasks={job.gpus}", f"--ntasks-per-node={job.tasks_per_node}"]
        srun += ["--overcommit"] if self._users else []  # it may have asked for one task a node
        self._slurm.write_for_submission(job, batch_script(self._site, job, srun=srun))
        enter = ENTER_FOLDER.format(folder=self._site.folder(job))
        start = _START.format(job_id=job_id, nodes=placed, log=LOG)
        status, _, errors = self._slurm.run(f"{enter}\n{start}", with_secrets=True)
        if status:
            raise Unavailable(f"the step did not start ({errors})")
        self._steps[job.name] = _Step(job_id, tuple(free[: job.nodes]), time.monotonic())
        return job_id

    def find(self, job: Job) -> str | None:
        if words := self._site.host.read(f"{self._site.folder(job)}/placed").decode().split():
            step = _Step(words[0], tuple(words[1].split(",")), time.monotonic())
            return self._steps.setdefault(job.name, step).allocation
        return None

    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        if not jobs:
            return []
        ended = "\n".join(f"[ -s {self._site.folder(j)}/ended ] && echo {j.name}" for j in jobs)
        output = self._slurm.query(f"{self._beat()}\n{ended}\nsqueue --me -h -s -o '%j|%i|%M'")
        listed = {line.split("|")[0]: line.split("|")[1:] for line in output.splitlines()}
        has_ended = set(output.splitlines())
        statuses = [self._status(job, listed.get(job.name), job.name in has_ended) for job in jobs]
        for job, status in zip(jobs, statuses, strict=True):
            if status.state == "ended":
                step = self._steps[job.name]
                step.nodes = ()  # they are free again
        return statuses

    def read(self, job: Job, offset: int) -> bytes:
        return self._site.read_log(job, offset)

    def cancel(self, job: Job) -> None:
        if step_id := self._steps[job.name].id:
            self._slurm.query(f"scancel --quiet {step_id}")

    def close(self) -> None:
        if not self._users:
            self._slurm.cancel(self._whole)

    def _status(self, job: Job, listed: list[str] | None, has_ended: bool) -> Status:
        step = self._steps[job.name]
        if listed:
            step.id, step.last_seen = listed[0], time.monotonic()
            return Status("running", slurm_output.elapsed_s(listed[1]), nodes=step.nodes)
        if not has_ended and time.monotonic() - step.last_seen < _UNSEEN_GRACE_S:
            return Status("queued", note="starting or ending")
        status = self._slurm.ended(job, None)
        if status.exit_code != 0 and not self._users:
            job_id, whole = self._slurm.queue([self._whole.name]).get(self._whole.name, ("", None))
            is_gone = job_id != step.allocation or not whole or whole.note != "RUNNING"
            had_time = status.elapsed_s > (self._whole.time_limit_s or 0) / 2
            if is_gone and not had_time:
                return dataclasses.replace(status, cause="allocation_ended")
        return status

    def _allocation(self, avoid: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
        """The running allocation's id and nodes. Asks for one if there is none."""
        if self._users:
            _, line, errors = self._slurm.run(f"squeue -h -j {quote(self._users)} -o '%T %N'")
            if line.startswith("RUNNING"):
                return self._users, slurm_output.host_names(line.split()[1])
            if errors and "Invalid job id" not in errors:
                raise Unavailable(f"Slurm does not answer ({errors})")
            raise InputError(f"Your allocation {self._users} has ended. Leave it, or get another.")
        with suppress(Unavailable):
            self._slurm.run(self._beat())
        job_id, status = self._slurm.queue([self._whole.name]).get(self._whole.name, ("", None))
        self.held_gpus = self._whole.gpus if status and status.note == "RUNNING" else 0
        if status and self.held_gpus:
            return job_id, status.nodes
        if status and status.state != "ended":
            slurm_output.require_startable(self._site.spec, status)
        else:
            self._ask_for_allocation(avoid)
        raise Unavailable("the allocation is in the queue")

    def _ask_for_allocation(self, avoid: tuple[str, ...]) -> None:
        folder = f"{self._whole.folder}/{time.time_ns()}"
        job = dataclasses.replace(self._whole, folder=folder, avoid=avoid)
        idle_s = max(self._site.spec.cluster.hold_idle, int(3 * self.poll_s))
        setup = _HOLD.format(heartbeat=self._heartbeat, idle_s=idle_s)
        self._slurm.submit_script(job, batch_script(self._site, job, setup=setup))

    def _beat(self) -> str:
        return f"{{ echo {time.time_ns()} >{self._heartbeat}; }} 2>/dev/null"
