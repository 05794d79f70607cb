"""Jobs on Slurm. nemo_run builds each script; Slurm's own commands submit, watch and cancel it."""

import dataclasses
import re
from collections.abc import Sequence
from shlex import join, quote, split

from nemo_tune.errors import InputError, Unavailable
from nemo_tune.launch import slurm_output
from nemo_tune.launch.batch_script import batch_script, mounted_paths
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.site import Site
from nemo_tune.launch.task import task_files

_RANKS = (
    "export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID",
    "export GROUP_RANK=$SLURM_NODEID NODE_RANK=$SLURM_NODEID",
)
# A driver may itself run in a job, whose variables must not shape the jobs that it submits.
# The others would change what Slurm's commands select or print.
CLEAN_ENVIRONMENT = """\
for name in ${!SLURM_@} ${!SQUEUE_@} ${!SACCT_@} ${!SCANCEL_@}; do
  case $name in SLURM_CONF* | SLURM_JWT | SLURM_CLUSTERS) ;; *) unset "$name" ;; esac
done"""
# The lock makes a new driver wait for a submission that a killed one left under way.
ENTER_FOLDER = "cd {folder} 2>/dev/null || exit 0\nexec 9>>lock; flock 9 2>/dev/null"
# Only active jobs are asked for, since Slurm lists one that it refused as having failed.
_FIND = """\
[ -s job_id ] && exec cut -d';' -f1 job_id
if [ -e submitting ]; then
  ids=$(squeue --me -h -n {name} -o %i) || [ -s started ] || exit
  [ -n "$ids" ] && exec echo $ids
fi
if [ -s started ]; then exec cut -d' ' -f1 started; fi"""
_SUBMIT = """\
touch submitting || exit
id=$(sbatch --parsable {options} job.sbatch | tail -n 1; exit ${{PIPESTATUS[0]}}) || exit
echo "$id" >job_id
echo "${{id%%;*}}\""""


class SlurmLauncher(Launcher):
    queues_jobs = True

    def __init__(self, site: Site) -> None:
        self.site = site
        self.poll_s = site.spec.cluster.poll or 2.0
        self._ids: dict[str, str] = {}

    def check(self, job: Job) -> str:
        spec, script = self.site.spec, batch_script(self.site, job)
        test = f"sbatch --test-only {join(_directives(script))}"
        status, _, errors = self.run(f"printf %s {quote(script.decode())} | {test}")
        if status:
            raise slurm_output.submit_error(spec, errors)
        # sbatch takes a job that is too long, and lets it wait for ever.
        if job.time_limit_s and not {"qos", "reservation"} & spec.cluster.sbatch.keys():
            partitions = self.query("sinfo -h -a -o '%P %l'")
            slurm_output.require_time_within(spec, job.time_limit_s, partitions)
        return "Slurm would take the job: its account, partition, size and time."

    def submit(self, job: Job) -> str:
        return self.submit_script(job, batch_script(self.site, job))

    def submit_script(self, job: Job, script: bytes, options: Sequence[str] = ()) -> str:
        self.write_for_submission(job, script)
        own = self.site.spec.cluster.sbatch.get("exclude")
        exclude = [f"--exclude={','.join(filter(None, [own, *job.avoid]))}"] if job.avoid else []
        submit = _SUBMIT.format(options=join([*_directives(script), *exclude, *options]))
        status, output, errors = self.run(f"{self._find_script(job)}\n{submit}", with_secrets=True)
        if not status and output.split():
            return self._ids.setdefault(job.name, output.split()[0])
        if slurm_output.is_over_limit(errors):  # so the next try need not look for it
            self.run(f"rm -f {self.site.folder(job)}/submitting")
        error = slurm_output.submit_error(self.site.spec, errors)
        if job.avoid and isinstance(error, InputError):  # too few nodes are left without those
            return self.submit_script(dataclasses.replace(job, avoid=()), script, options)
        raise error

    def write(self, job: Job, script: bytes | None = None) -> None:
        script = script or batch_script(self.site, job)
        self.site.write(job, task_files(self.site, job, _RANKS) | {"job.sbatch": script})

    def write_for_submission(self, job: Job, script: bytes) -> None:
        self.write(job, script)
        if self.site.spec.cluster.image:  # a container cannot mount a folder that is not there yet
            made_by_jobs = ("nemo_home", "index_folder", "checkpoint_folder")
            paths = [
                p for p, key in mounted_paths(self.site, job).items() if key[-1] in made_by_jobs
            ]
            if paths:
                self.run(f"mkdir -p {join(paths)}")

    def find(self, job: Job) -> str | None:
        words = self.query(self._find_script(job)).split()
        return self._ids.setdefault(job.name, words[0]) if words else None

    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        if not jobs:
            return []
        statuses = {name: s for name, (_, s) in self.queue([job.name for job in jobs]).items()}
        if forgotten := [job for job in jobs if job.name not in statuses]:
            ids = ",".join(self._ids[job.name] for job in forgotten)
            _, lines, _ = self.run(f"sacct -nXP -j {ids} -o {slurm_output.SACCT_FORMAT}")
            # sacct lags, and many clusters have none. The job's own files are enough.
            statuses |= {n: s for n, (_, s) in _by_name(lines).items() if s.state == "ended"}
        for status in statuses.values():
            slurm_output.require_startable(self.site.spec, status)
        return [
            told
            if (told := statuses.get(job.name)) and told.state != "ended"
            else self.ended(job, told)
            for job in jobs
        ]

    def read(self, job: Job, offset: int) -> bytes:
        return self.site.read_log(job, offset)

    def cancel(self, job: Job) -> None:
        self.query(f"scancel --quiet --user=$(id -un) --name={job.name}")

    def queue(self, names: Sequence[str]) -> dict[str, tuple[str, Status]]:
        """Asked by name, squeue does not fail for a job that it has forgotten."""
        form = quote(slurm_output.SQUEUE_FORMAT)
        return _by_name(self.query(f"squeue --me -h -t all -n {','.join(names)} -o {form}"))

    def ended(self, job: Job, told: Status | None) -> Status:
        """Complete what Slurm told of a job's end, if anything, from the job's folder."""
        script = (
            f"cd {self.site.folder(job)} || exit 0\n"
            f'echo "$(cat started)"; echo "$(cat ended)"; stat -c %Y {LOG}; true'
        )
        started, ended, written = [*map(str.split, self.query(script).split("\n")), [], [], []][:3]
        exit_code = int(ended[0]) if ended and ended[0].isdigit() else None
        if told is None:
            last_seen = ended[1:] or written
            elapsed_s = int(last_seen[0]) - int(started[1]) if started and last_seen else 0
            told = Status("ended", max(0, elapsed_s), "lost" if exit_code is None else None)
        nodes = slurm_output.host_names(started[2]) if started[2:] else told.nodes
        if told.cause == "node_failure" and nodes[1:]:
            _, down, _ = self.run(f"sinfo -hN -t down,drain,fail -n {','.join(nodes)} -o %N")
            nodes = tuple(node for node in nodes if node in down.split()) or nodes
        self.site.fetch_diff(job)
        failed = nodes if told.cause == "node_failure" else ()
        return dataclasses.replace(told, nodes=nodes, exit_code=exit_code, failed_nodes=failed)

    def run(self, script: str, *, with_secrets: bool = False) -> tuple[int, str, str]:
        secrets = self.site.spec.cluster.secret_env() if with_secrets else {}
        return self.site.host.run(f"{CLEAN_ENVIRONMENT}\n{script}", secrets)

    def query(self, script: str) -> str:
        status, output, errors = self.run(script)
        if status:
            last_line = errors.rpartition("\n")[2]
            raise Unavailable(f"Slurm does not answer ({last_line})")
        return output

    def _find_script(self, job: Job) -> str:
        enter = ENTER_FOLDER.format(folder=quote(self.site.folder(job)))
        return f"{enter}\n{_FIND.format(name=job.name)}"


def _directives(script: bytes) -> list[str]:
    """To repeat on sbatch's command line, since the user's SBATCH_ variables beat a script's."""
    return split(" ".join(re.findall(r"^#SBATCH (.*)", script.decode(), flags=re.M)))


def _by_name(lines: str) -> dict[str, tuple[str, Status]]:
    """Of two jobs with one name, the one that counts is active, or ran longer, or is later."""
    found = filter(None, map(slurm_output.job_line, lines.splitlines()))
    ordered = sorted(found, key=lambda job: (job[2].state != "ended", job[2].elapsed_s, job[1]))
    return {name: (job_id, status) for name, job_id, status in ordered}
