"""What the folders of Slurm's jobs tell, where Slurm itself says too little or has forgotten."""

import dataclasses
import re
from collections.abc import Sequence
from shlex import quote

from nemo_tune.launch.job import LOG, Job, Status
from nemo_tune.launch.site import Site
from nemo_tune.launch.slurm.client import SlurmClient
from nemo_tune.launch.slurm.output import host_names

# Some file systems report no blocks at all, and so none free.
_IS_FULL = "stat -f -c '%b %a' {root} 2>/dev/null | grep -q '^[1-9][0-9]* 0$'"
_TASK_DIED = r"srun: error: [^ ]+: tasks? "
_NODE_FAILED = r"Node failure on ([^ ]+)"
_WAS_CANCELLED = r"srun: forcing job termination|CANCELLED AT [^ ]+ \*\*\*"
# One line each. Of srun's reports the first is the cause, and the later ones follow from it.
_READ = f"""\
echo "$(cat started)"
[ -e ended ] && [ ! -s ended ] && echo unwritten || echo "$(cat ended)"
echo "$(stat -c %Y {LOG})"
echo "$(tail -c 100000 {LOG} | grep -aoE -m1 '{_NODE_FAILED}')"
[ "$(cut -d' ' -f1 ended)" -gt 128 ] && grep -aoE -m1 '{_TASK_DIED}|{_WAS_CANCELLED}' {LOG}"""


class JobFolders:
    def __init__(self, site: Site, client: SlurmClient) -> None:
        self._site, self._client = site, client
        self._met_full_disk: set[str] = set()

    def look(self, jobs: Sequence[Job]) -> list[Job]:
        """Returns the jobs whose folder is gone. Notes a full disk, which loses lines of a log."""
        lines = [f"{_IS_FULL.format(root=quote(self._site.root))} && echo full"]
        lines += [
            f"is_gone {quote(self._site.folder(job))}/task.sh && echo {number}"
            for number, job in enumerate(jobs)
        ]
        said = self._client.query("\n".join([*lines, "true"])).split()
        if "full" in said:
            self._met_full_disk.update(job.name for job in jobs)
        return [job for number, job in enumerate(jobs) if str(number) in said]

    def ending(self, job: Job, told: Status) -> Status:
        """Complete what Slurm told of a job's end. It has an exit code only if the job's script
        recorded one, and without that it always has a cause."""
        output = self._client.query(f"cd {quote(self._site.folder(job))} || exit 0\n{_READ}\ntrue")
        *files, node_failure, first_report = [*output.split("\n"), *[""] * 5][:5]
        started, ended, written = map(str.split, files)
        exit_code = int(ended[0]) if ended and ended[0].isdigit() else None
        nodes = host_names(started[2]) if started[2:] else told.nodes
        last_seen = ended[1:] or written
        elapsed_s = int(last_seen[0]) - int(started[1]) if started[1:] and last_seen else 0
        status = dataclasses.replace(
            told, elapsed_s=told.elapsed_s or max(0, elapsed_s), exit_code=exit_code, nodes=nodes
        )
        self._site.fetch_diff(job)
        if node_failure or told.cause == "node_failure":  # srun may exit 0 after one
            named = host_names(node_failure.rpartition(" ")[2])
            failed = self._client.down(nodes) or named or nodes
            return dataclasses.replace(status, cause="node_failure", failed_nodes=failed)
        if told.cause:
            return status
        if ended == ["unwritten"] or job.name in self._met_full_disk:
            return dataclasses.replace(status, cause="disk_full", note="its log is not whole")
        # A signal ended srun, and no task had died before.
        is_signalled = (exit_code or 0) > 128 and not re.match(_TASK_DIED, first_report)
        return dataclasses.replace(
            status, cause="lost" if exit_code is None or is_signalled else None
        )
