"""Jobs on Slurm. nemo_run builds each script; Slurm's own commands submit, watch and cancel it."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from functools import cached_property
from shlex import join, quote, split

from nemo_tune.digest import digest
from nemo_tune.errors import InputError, Unavailable
from nemo_tune.launch.container import make_mounted_folders
from nemo_tune.launch.job import Job, Launcher, Status
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm import refusals
from nemo_tune.launch.slurm.batch_script import batch_script
from nemo_tune.launch.slurm.client import SlurmClient
from nemo_tune.launch.slurm.job_folders import JobFolders
from nemo_tune.launch.slurm.output import SACCT_FORMAT, QueueLine, rows_in
from nemo_tune.launch.slurm.resources import Allowed, Share, node_gpus_in, whole_node_options
from nemo_tune.launch.task import task_files

logger = logging.getLogger(__name__)

_RANKS = (
    "export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID",
    "export GROUP_RANK=$SLURM_NODEID NODE_RANK=$SLURM_NODEID",
)
_INVALID_ACCOUNT_GRACE_S = 120
# The lock makes a new driver wait for a submission that a killed one left under way.
ENTER_FOLDER = "cd {folder} 2>/dev/null || exit 0\nexec 9>>lock; flock 9 2>/dev/null"
# Only active jobs are asked for, since Slurm lists one that it refused as having failed.
_FIND = """\
[ -s job_id ] && exec cut -d';' -f1 job_id
if [ -e submitting ]; then
  rows=$(squeue --me -ah -n {name} -o '%i %o') || [ -s started ] || exit
  row=$(grep -m1 -F ' '{script} <<<"$rows") && exec echo "${{row%% *}}"
fi
if [ -s started ]; then exec cut -d' ' -f1 started; fi"""
_SUBMIT = """\
touch submitting || exit
id=$(sbatch --parsable {options} {script} | tail -n 1; exit ${{PIPESTATUS[0]}}) || exit
echo "$id" >job_id
echo "${{id%%;*}}\""""
_OTHER_USER = "cd {folder} && [ ! -O job_id ] && [ ! -e ended ] && stat -c %U job_id; true"


class SlurmLauncher(Launcher):
    queues_jobs = True

    def __init__(self, site: Site) -> None:
        self.site, self.client = site, SlurmClient(site)
        self.folders = JobFolders(site, self.client)
        self.poll_s = site.spec.cluster.poll or 2.0
        self._ids: dict[str, str] = {}
        self._shares: dict[str, Share] = {}  # with which each job was submitted
        self._invalid_since: dict[str, float] = {}
        # It records a smaller share, for later drivers and for chains that run with none.
        cluster = site.spec.cluster
        self._share_file = (
            f"node-share-{digest([cluster.account, cluster.partition, cluster.sbatch])}"
        )

    @cached_property
    def allowed(self) -> Allowed:
        """As far as Slurm's settings tell. The rest is learnt from its refusals."""
        _, gres, _ = self.client.run("sinfo -h -a -o '%P %G'")
        recorded = self.site.host.read(f"{self.site.root}/{self._share_file}").decode().strip()
        return Allowed(
            has_gres="gpu" in self.client.config.get("GresTypes", "gpu"),
            node_gpus=node_gpus_in(gres, self.site.spec.cluster.partition),
            share=Share.__members__.get(recorded, Share.ALL_CPUS_AND_MEMORY),
        )

    def check(self, job: Job) -> str:
        spec = self.site.spec
        status, errors = self._test(job, self.allowed)
        if status and self._learn(job, errors):
            return self.check(job)
        if status:
            raise refusals.submit_error(spec, errors)
        # sbatch takes a job that is too long, and lets it wait for ever.
        if job.time_limit_s and not {"qos", "reservation"} & spec.cluster.sbatch.keys():
            partitions = self.client.query("sinfo -h -a -o '%P %l'")
            refusals.require_time_within(spec, job.time_limit_s, partitions)
        return "Slurm would take the job: its account, partition, size and time."

    def submit(self, job: Job, setup: str | None = None) -> str:
        """`setup` is bash that the job runs before its tasks, in place of the usual."""
        script = batch_script(self.site, job, self.allowed, setup=setup)
        self.write_for_submission(job, script)
        if self.allowed.share < Share.ALL_CPUS_AND_MEMORY:
            self.site.host.write(
                self.site.root, {self._share_file: self.allowed.share.name.encode()}
            )
        options = _directives(script)
        if job.avoid:
            own = [word.partition("=")[2] for word in options if word.startswith("--exclude=")]
            options.append(f"--exclude={','.join([*own[-1:], *job.avoid])}")
        if job.after:
            options.append(f"--dependency=afterany:{job.after}")
        submit = _SUBMIT.format(options=join(options), script=self._script_path(job))
        status, output, errors = self.client.run(
            f"{self._find_script(job)}\n{submit}", with_secrets=True
        )
        if not status and output.split():
            self._shares[job.name] = self.allowed.share
            return self._ids.setdefault(job.name, output.split()[0])
        if refusals.is_over_limit(errors):  # so the next try need not look for it
            self.client.run(f"rm -f {self.site.folder(job)}/submitting")
        if self._learn(job, errors):
            return self.submit(job, setup)
        error = refusals.submit_error(self.site.spec, errors)
        if job.avoid and isinstance(error, InputError):  # too few nodes are left without those
            worse_half = job.avoid[: len(job.avoid) // 2]
            return self.submit(dataclasses.replace(job, avoid=worse_half), setup)
        raise error

    def write(self, job: Job) -> None:
        script = {"job.sbatch": batch_script(self.site, job, self.allowed)}
        self.site.write(job, script | task_files(self.site, job, _RANKS))

    def write_for_submission(self, job: Job, script: bytes) -> None:
        """What the job runs is written once. Only what it asks of Slurm may change."""
        files = {} if self.site.is_written(job) else task_files(self.site, job, _RANKS)
        self.site.write(job, {"job.sbatch": script, **files})
        make_mounted_folders(self.site, job)

    def find(self, job: Job) -> str | None:
        """The queue also knows a job whose folder was deleted, or that another user submitted."""
        recorded = self.client.query(self._find_script(job)).split()
        rows = self.client.own_rows(job, self.client.rows([job], of_anyone=True))
        if active := next((row for row in rows if row.is_active), None):
            self.client.note_owner(active.user)
            return self._ids.setdefault(job.name, active.id)
        if recorded and not rows and "jobs" in self.client.config.get("PrivateData", ""):
            folder = quote(self.site.folder(job))
            if user := self.client.query(_OTHER_USER.format(folder=folder)).strip():
                raise Unavailable(
                    f"job {recorded[0]} is {user}'s, and Slurm hides it until it ends"
                )
        return self._ids.setdefault(job.name, recorded[0]) if recorded else None

    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        if not jobs:
            return []
        rows = self.queue(jobs)
        if forgotten := [job for job in jobs if job.name not in rows]:
            ids = ",".join(self._ids[job.name] for job in forgotten)
            _, output, _ = self.client.run(f"sacct -nXP -j {ids} -o {SACCT_FORMAT}")
            # sacct lags, and many clusters have none. The job's own files are enough.
            rows = {row.name: row for row in rows_in(output) if not row.is_active} | rows
        deleted = self.folders.look(jobs)
        return [self._status(job, rows.get(job.name), job in deleted) for job in jobs]

    def read(self, job: Job, offset: int) -> bytes:
        return self.site.read_log(job, offset)

    def cancel(self, job: Job) -> None:
        for row in self.client.own_rows(job, self.client.rows([job])):
            if row.is_active:
                self.client.cancel(row.id, row.user)

    def active(self, jobs: Sequence[Job]) -> list[str]:
        return [row.id for row in self.client.rows(jobs, of_anyone=True) if row.is_active]

    def import_allowance_s(self, job: Job) -> float:
        return self.site.image.import_allowance_s

    def queue(self, jobs: Sequence[Job]) -> dict[str, QueueLine]:
        """By name. If one was submitted twice, the row that counts is the active one, or else the
        one that has been followed."""
        rows, found = self.client.rows(jobs), {}
        for job in jobs:
            if own := self.client.own_rows(job, rows):
                followed = self._ids.get(job.name)
                found[job.name] = row = max(own, key=lambda r: (r.is_active, r.id == followed))
                self._ids[job.name] = row.id
        return found

    def require_startable(self, row: QueueLine) -> None:
        """Before 24.11, a job that will start may show InvalidAccount: for a moment, or all the
        while it waits if the cluster has no accounting."""
        if row.status.note == "InvalidAccount":
            waited_s = self.now() - self._invalid_since.setdefault(row.id, self.now())
            has_accounts = "slurmdbd" in self.client.config.get("AccountingStorageType", "")
            if waited_s < _INVALID_ACCOUNT_GRACE_S or not has_accounts:
                return
        if row.status.state == "queued":
            refusals.require_startable(self.site.spec, row.status.note)

    def learn_from_queue(self, job: Job, row: QueueLine) -> bool:
        """Whether the job waits for something that we added, and should be submitted without."""
        if row.status.state != "queued":
            return False
        if not refusals.may_start_with_less(row.status.note):
            return self._learn_option(job, row.status.note)
        if self._shares.get(job.name, Share.DEFAULT) > self.allowed.share:
            return True  # it was queued before we knew better
        smaller = self._smaller_shares(job)
        return bool(smaller) and self._settle_for(smaller[0], row.status.note)

    def _status(self, job: Job, row: QueueLine | None, is_deleted: bool) -> Status:
        if not (row and row.is_active):
            return self.folders.ending(job, row.status if row else Status("ended"))
        if is_deleted:  # nobody could read its log
            self.client.cancel(row.id, row.user)
        elif self.learn_from_queue(job, row):
            self.client.cancel(row.id, row.user)
            self.client.run(f"rm -f {self.site.folder(job)}/{{job_id,submitting}}")
            self._ids[job.name] = self.submit(job)
        else:
            self.require_startable(row)
        return row.status

    def _learn(self, job: Job, refusal: str) -> bool:
        """Whether Slurm refused something that we added, and that the next try does without."""
        if self._learn_option(job, refusal):
            return True
        smaller = self._smaller_shares(job)
        if not smaller or refusals.is_over_limit(refusal) or refusals.is_outage(refusal):
            return False
        # A site's own rules refuse in their own words, so only a try tells if the share is why.
        if not self._test(job, self.allowed)[0]:
            return False
        taken = next((allowed for allowed in smaller if not self._test(job, allowed)[0]), None)
        return taken is not None and self._settle_for(taken, refusal.rpartition("error: ")[2])

    def _smaller_shares(self, job: Job) -> list[Allowed]:
        """Those with which this job would ask for less, the largest first."""
        asked = whole_node_options(self.site, job, self.allowed)
        shares = [share for share in reversed(Share) if share < self.allowed.share]
        smaller = [dataclasses.replace(self.allowed, share=share) for share in shares]
        return [each for each in smaller if whole_node_options(self.site, job, each) != asked]

    def _settle_for(self, allowed: Allowed, why: str) -> bool:
        self.allowed = allowed
        what, key = ("memory", "mem") if allowed.share else ("CPUs", "cpus-per-task")
        logger.warning(
            f"Slurm gives no job all of a node's {what} ({why}), so jobs get its default. "
            f"For more, set {key} in cluster.sbatch."
        )
        return True

    def _test(self, job: Job, allowed: Allowed) -> tuple[int, str]:
        """The status and the errors of a submission that queues nothing."""
        script = batch_script(self.site, job, allowed)
        test = f"sbatch --test-only {join(_directives(script))}"
        status, _, errors = self.client.run(f"printf %s {quote(script.decode())} | {test}")
        return status, errors

    def _learn_option(self, job: Job, refusal: str) -> bool:
        before = self.allowed
        if "unrecognized option '--segment" in refusal:
            self.allowed = dataclasses.replace(before, has_segments=False)
        elif "QOSMin" in refusal and not job.candidate:
            self.allowed = dataclasses.replace(before, only_whole_nodes=True)
        return self.allowed != before

    def _find_script(self, job: Job) -> str:
        enter = ENTER_FOLDER.format(folder=quote(self.site.folder(job)))
        return f"{enter}\n{_FIND.format(name=job.name, script=self._script_path(job))}"

    def _script_path(self, job: Job) -> str:
        return quote(f"{self.site.folder(job)}/job.sbatch")


def _directives(script: bytes) -> list[str]:
    """To repeat on sbatch's command line, since the user's SBATCH_ variables beat a script's."""
    return split(" ".join(re.findall(r"^#SBATCH (.*)", script.decode(), flags=re.M)))
