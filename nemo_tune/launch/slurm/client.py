"""Run Slurm's commands, and tell the study's own jobs from others with their names.

A copy of a study's folder has the same job names and, in its files, the same job ids. So a job is
the study's only if Slurm says that its script is in the study's folder.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from shlex import quote

from nemo_tune.errors import Unavailable
from nemo_tune.launch.job import Job
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm.output import SQUEUE_FORMAT, QueueLine, rows_in
from nemo_tune.launch.slurm.refusals import is_outage

# A driver may itself run in a job, whose variables must not shape the jobs that it submits.
# The others would change what Slurm's commands select or print.
_CLEAN_ENVIRONMENT = """\
for name in ${!SLURM_@} ${!SQUEUE_@} ${!SACCT_@} ${!SCANCEL_@}; do
  case $name in SLURM_CONF* | SLURM_JWT | SLURM_CLUSTERS) ;; *) unset "$name" ;; esac
done"""
# Where sbatch submits to another cluster, the other commands must ask that one.
_FOLLOW_SBATCH = """\
[ -n "$cluster" ] && for name in squeue sacct scancel sinfo scontrol; do
  eval "$name() { command $name --clusters=\\"\\$cluster\\" \\"\\$@\\"; }"
done"""
# True only if the file is surely not there, and not if its file system is out of reach.
_IS_GONE = """is_gone() { [ ! -e "$1" ] && LC_ALL=C ls -d "$1" 2>&1 | grep -q 'No such file'; }"""
_PLACE = """\
if [ {other} -ef {own} ] || [ {other} = "$(realpath -m {own})" ]; then echo here
elif is_gone {other}; then echo unknown
else echo elsewhere; fi"""


class SlurmClient:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.users = "--me"  # squeue's filter, which spares the controller a list of all jobs
        cluster = site.spec.cluster.other_cluster
        chosen = f"cluster={quote(cluster) if cluster else '$SBATCH_CLUSTERS'}"
        self._preamble = "\n".join([_CLEAN_ENVIRONMENT, chosen, _FOLLOW_SBATCH, _IS_GONE])

    def run(self, script: str, *, with_secrets: bool = False) -> tuple[int, str, str]:
        secrets = self._site.spec.cluster.secret_env() if with_secrets else {}
        return self._site.host.run(f"{self._preamble}\n{script}", secrets)

    def query(self, script: str) -> str:
        status, output, errors = self.run(script)
        if status:
            raise _no_answer(errors)
        return output

    @cached_property
    def user(self) -> str:
        return self.query("id -un").strip()

    @cached_property
    def config(self) -> dict[str, str]:
        """Slurm's settings. Empty where there is no Slurm, or it keeps them to itself."""
        status, output, errors = self.run("scontrol show config")
        if status and is_outage(errors):
            raise _no_answer(errors)
        return dict(re.findall(r"^(\w+) += (.*)$", output, flags=re.M))

    def rows(self, jobs: Sequence[Job], *, of_anyone: bool = False) -> list[QueueLine]:
        """Asked by name, squeue does not fail for a job that it has forgotten, as it does by id."""
        users, names = "" if of_anyone else self.users, ",".join(job.name for job in jobs)
        return rows_in(self.query(f"squeue {users} -ah -t all -n {names} -o '{SQUEUE_FORMAT}'"))

    def own_rows(self, job: Job, rows: Sequence[QueueLine]) -> list[QueueLine]:
        """Those from the study's folder, or else the user's from no known place."""
        places = {
            row: self.place_of(row.script.rpartition(f"/{job.folder}/")[0])
            for row in rows
            if row.name == job.name
        }
        own = [row for row, place in places.items() if place == "here"]
        return own or [r for r in places if places[r] == "unknown" and r.user == self.user]

    def place_of(self, root: str) -> str:
        """`here` if that folder is the study's, and `elsewhere` if it is another. It is `unknown`
        if the folder has moved, or if a site's wrapper around sbatch hid the script's path."""
        if root == self._site.root:
            return "here"
        if not root:
            return "unknown"
        return self.query(_PLACE.format(other=quote(root), own=quote(self._site.root))).strip()

    def note_owner(self, user: str) -> None:
        """From now on list that user's jobs too."""
        if user != self.user:
            self.users = ""

    def cancel(self, target: str, user: str) -> None:
        """`target` is a job's or a step's id."""
        status, _, errors = self.run(f"scancel --quiet {target}")
        if "Invalid job id" in errors:  # a step that has just ended, despite --quiet
            return
        if status and user != self.user:
            raise Unavailable(f"job {target} is {user}'s, and only {user} can cancel it")
        if status:
            raise _no_answer(errors)

    def down(self, nodes: Sequence[str]) -> tuple[str, ...]:
        _, down, _ = self.run(f"sinfo -hN -t down,drain,fail -n {','.join(nodes)} -o %N")
        return tuple(node for node in nodes if node in down.split())


def _no_answer(errors: str) -> Unavailable:
    last_line = errors.rpartition("\n")[2]
    return Unavailable(f"Slurm does not answer ({last_line})")
