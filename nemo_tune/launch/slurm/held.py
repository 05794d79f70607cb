"""Jobs as steps of one held allocation: the study's own, or the one that the driver runs in."""

import dataclasses
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from shlex import quote

from nemo_tune.digest import digest
from nemo_tune.errors import InputError, Unavailable
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S, batch_script
from nemo_tune.launch.slurm.launcher import ENTER_FOLDER, SlurmLauncher
from nemo_tune.launch.slurm.output import QueueLine, elapsed_s, host_names
from nemo_tune.launch.slurm.resources import linked_nodes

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
    steps=$(squeue -h -s -j "$SLURM_JOB_ID" -o %i) && ! grep -q '\\.[0-9]' <<<"$steps" && break
    idle_since=$SECONDS
  fi
done
{remove_container}
exit 0"""
# By default pyxis leaves a named container on its nodes, unpacked, after the job has ended.
_REMOVE_CONTAINER = (
    "timeout 20 srun --jobid={job_id} --overlap --nodes={nodes} --ntasks={nodes} "
    "--ntasks-per-node=1 enroot remove --force pyxis_{name} >/dev/null 2>&1"
)
# The job's own sbatch script runs on the login node, where its srun becomes a step.
_START = """\
[ -s placed ] && exit 0
export SLURM_JOB_ID={job_id} SLURM_JOB_NODELIST={nodes} SLURM_OVERLAP=1
exec 9>&-
exec >>{log} 2>&1
setsid -f bash -c 'echo {job_id} {nodes} {user} {root} >placed; exec bash job.sbatch'"""


@dataclasses.dataclass
class _Step:
    allocation: str
    nodes: tuple[str, ...]
    user: str
    last_seen: float
    is_own: bool = True  # False: this study's folder is a copy, and the step is the original's
    id: str | None = None
    has_ended: bool = False


class HeldLauncher(Launcher):
    def __init__(self, site: Site, whole: Job) -> None:
        """`whole` names the allocation, and has its size."""
        self._site, self._slurm = site, SlurmLauncher(site)
        self._client, self._folders = self._slurm.client, self._slurm.folders
        self._whole = dataclasses.replace(
            whole, time_limit_s=site.spec.cluster.time or 4 * DEFAULT_TIME_LIMIT_S
        )
        # The id of the user's own allocation, if the driver runs in one.
        self._given = None if site.spec.cluster.ssh else os.environ.get("SLURM_JOB_ID")
        self._heartbeat = f"{site.folder(whole)}/heartbeat"
        self._steps: dict[str, _Step] = {}
        self._avoided: set[str] = set()
        self.poll_s = self._slurm.poll_s

    def check(self, job: Job) -> str:
        if not self._given:
            return self._slurm.check(self._whole)
        nodes = len(self._given_nodes())
        if nodes < job.nodes:
            problem = f"is {job.nodes}, and this allocation has {nodes}. Ask for more, or lower it."
            raise self._site.spec.error(("cluster", "nodes"), problem)
        cpus = self._client.query(f"squeue -h -j {quote(self._given)} -o %C").strip()
        if cpus.isdigit() and int(cpus) < nodes * job.tasks_per_node:
            logger.warning(
                f"This allocation has {cpus} CPUs for {nodes * job.tasks_per_node} tasks, which "
                "slows every step. Ask for it with --exclusive or --ntasks-per-node."
            )
        return "This allocation has the nodes that the study needs."

    def write(self, job: Job) -> None:
        self._slurm.write(job)

    def submit(self, job: Job) -> str:
        if job_id := self._placed(job):
            return job_id
        job_id, nodes = self._allocation(job.avoid)
        placed = self._place(job, nodes)
        srun = [f"--job-name={job.name}", f"--nodes={job.nodes}", f"--nodelist={','.join(placed)}"]
        srun += [f"--ntasks={job.gpus}", f"--ntasks-per-node={job.tasks_per_node}"]
        srun += ["--overcommit"] if self._given else []  # it may have asked for one task a node
        if name := self._container(job_id):
            srun.append(f"--container-name={name}")
        script = batch_script(self._site, job, self._slurm.allowed, srun=srun)
        self._slurm.write_for_submission(job, script)
        enter, user = ENTER_FOLDER.format(folder=self._site.folder(job)), self._client.user
        start = _START.format(
            job_id=job_id, nodes=",".join(placed), log=LOG, user=user, root=self._site.root
        )
        status, _, errors = self._client.run(f"{enter}\n{start}", with_secrets=True)
        if status:
            raise Unavailable(f"the step did not start ({errors})")
        self._steps[job.name] = _Step(job_id, placed, user, self.now())
        return job_id

    def find(self, job: Job) -> str | None:
        if job_id := self._placed(job):
            return job_id
        # Its folder may have been deleted while it runs.
        row = self._allocation_row()
        if row and (row.id, job.name) in self._listed():
            self._steps[job.name] = _Step(row.id, row.status.nodes, row.user, self.now())
            return row.id
        return None

    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        if not jobs:
            return []
        tests = [f"[ -e {self._site.folder(job)}/ended ] && echo {job.name}" for job in jobs]
        ended = self._client.query("\n".join([self._beat(), *tests, "true"])).split()
        listed, deleted = self._listed(), self._folders.look(jobs)
        statuses = []
        for job in jobs:
            step = self._steps[job.name]
            found = listed.get((step.allocation, job.name))
            if found and step.is_own:
                step.id, ran_s = found
                step.last_seen = self.now()
                statuses.append(Status("running", ran_s, nodes=step.nodes))
                if job in deleted:  # nobody could read its log
                    self.cancel(job)
            elif self._may_appear(step) and job.name not in ended and job not in deleted:
                statuses.append(Status("queued", note="starting or ending"))
            else:
                statuses.append(self._ending(job, step))
                step.has_ended = True
        return statuses

    def read(self, job: Job, offset: int) -> bytes:
        return self._site.read_log(job, offset)

    def cancel(self, job: Job) -> None:
        step = self._steps[job.name]
        if step.id:
            self._client.cancel(step.id, step.user)

    def import_allowance_s(self, job: Job) -> float:
        return self._slurm.import_allowance_s(job)

    def close(self) -> None:
        if self._given:
            with suppress(InputError):  # it has ended
                self._client.run(self._remove_container(self._given, len(self._given_nodes())))
        elif row := self._allocation_row():
            if row.status.note == "RUNNING":
                self._client.run(self._remove_container(row.id, len(row.status.nodes)))
            self._client.cancel(row.id, row.user)

    def _placed(self, job: Job) -> str | None:
        """The id of the allocation that the job's folder says it was started in."""
        words = self._site.host.read(f"{self._site.folder(job)}/placed").decode().split()
        if words and job.name not in self._steps:
            user, *_, root = words[2:] or (self._client.user, self._site.root)
            self._client.note_owner(user)
            nodes, is_own = tuple(words[1].split(",")), self._client.place_of(root) != "elsewhere"
            self._steps[job.name] = _Step(words[0], nodes, user, self.now(), is_own)
        return words[0] if words else None

    def _place(self, job: Job, nodes: tuple[str, ...]) -> tuple[str, ...]:
        """Free nodes of the allocation, with as few as can be of those to avoid."""
        busy = {node for step in self._steps.values() if not step.has_ended for node in step.nodes}
        bad = set(job.avoid) - set(job.doubted)
        if len(set(nodes) - bad) < job.nodes and not (self._given or self._avoided == bad):
            if not busy:
                self._avoided = bad  # once, since the cluster may have no other nodes
                self.close()
            raise Unavailable("the allocation is given back, for one without the bad node")
        size = linked_nodes(self._site, job)
        groups = [nodes[first : first + size] for first in range(0, len(nodes), size)]

        def without(left_out: set[str]) -> list[str]:
            return [node for group in groups if left_out.isdisjoint(group) for node in group]

        choices = (set(job.avoid), bad)
        avoided = next((some for some in choices if len(without(some)) >= job.nodes), set())
        free = without(avoided | busy)
        if len(free) < job.nodes:
            raise Unavailable("the allocation's nodes are all in use")
        return tuple(free[: job.nodes])

    def _listed(self) -> dict[tuple[str, str], tuple[str, float]]:
        """A running step's allocation and name → its id, and the seconds that it has run."""
        output = self._client.query(f"squeue {self._client.users} -ah -s -o '%i|%M|%j'")
        rows = (line.split("|", 2) for line in output.splitlines() if line.count("|") > 1)
        return {(step.split(".")[0], name): (step, elapsed_s(ran)) for step, ran, name in rows}

    def _may_appear(self, step: _Step) -> bool:
        return step.is_own and self.now() - step.last_seen < _UNSEEN_GRACE_S

    def _ending(self, job: Job, step: _Step) -> Status:
        status = self._folders.ending(job, Status("ended", nodes=step.nodes))
        if self._given or status.failed_nodes or not step.is_own:
            return status
        rows = self._client.rows([self._whole])
        if any(row.id == step.allocation and row.status.note == "RUNNING" for row in rows):
            return status
        if failed := self._client.down(step.nodes):
            return dataclasses.replace(status, cause="node_failure", failed_nodes=failed)
        # A trial that had most of an allocation would not finish in the next one either.
        had_time = status.elapsed_s > (self._whole.time_limit_s or 0) / 2
        return status if had_time else dataclasses.replace(status, cause="allocation_ended")

    def _given_nodes(self) -> tuple[str, ...]:
        _, line, errors = self._client.run(f"squeue -h -j {quote(self._given or '')} -o '%T %N'")
        if line.startswith("RUNNING"):
            return host_names(line.split()[1])
        if errors and "Invalid job id" not in errors:
            raise Unavailable(f"Slurm does not answer ({errors})")
        raise InputError(f"Your allocation {self._given} has ended. Leave it, or get another.")

    def _allocation(self, avoid: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
        """The running allocation's id and nodes. Asks for one if there is none."""
        if self._given:
            return self._given, self._given_nodes()
        self._client.run(self._beat())
        row = self._allocation_row()
        self.held_gpus = self._whole.gpus if row and row.status.note == "RUNNING" else 0
        if row and self.held_gpus:
            return row.id, row.status.nodes
        if row and self._slurm.learn_from_queue(self._whole, row):
            self._client.cancel(row.id, row.user)
        elif row:
            self._slurm.require_startable(row)
        else:
            self._ask_for_allocation(avoid)
        raise Unavailable("the allocation is in the queue")

    def _allocation_row(self) -> QueueLine | None:
        """Another user's is of no use, since only its owner can start steps in it."""
        rows = self._client.own_rows(self._whole, self._client.rows([self._whole]))
        return next((row for row in rows if row.is_active and row.user == self._client.user), None)

    def _ask_for_allocation(self, avoid: tuple[str, ...]) -> None:
        folder = f"{self._whole.folder}/{time.time_ns()}"
        setup = _HOLD.format(
            heartbeat=self._heartbeat,
            idle_s=max(self._site.spec.cluster.hold_idle, int(3 * self.poll_s)),
            remove_container=self._remove_container("$SLURM_JOB_ID", self._whole.nodes),
        )
        self._slurm.submit(dataclasses.replace(self._whole, folder=folder, avoid=avoid), setup)

    def _container(self, allocation: str) -> str | None:
        """With a name, the container is unpacked once on each node, and later steps reuse it."""
        spec, runtime = self._site.spec, self._site.image.runtime
        is_named = any(word.startswith("--container-name") for word in spec.cluster.srun)
        if not (runtime and runtime.is_in_srun) or is_named:
            return None
        return f"nemo-tune-{digest(spec.cluster.image)}-{allocation}"

    def _remove_container(self, allocation: str, nodes: int) -> str:
        name = self._container(allocation)
        return _REMOVE_CONTAINER.format(job_id=allocation, nodes=nodes, name=name) if name else ":"

    def _beat(self) -> str:
        return f"{{ echo {time.time_ns()} >{self._heartbeat}; }} 2>/dev/null"
