"""What Slurm's commands say, and what it means."""

import re

from nemo_tune.errors import InputError, Unavailable
from nemo_tune.launch.job import Status
from nemo_tune.spec import Spec

SQUEUE_FORMAT = "%j|%i|%T|%M|%N|%r"
SACCT_FORMAT = "JobName,JobID,State,Elapsed,NodeList,ExitCode"

_QUEUED = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_ENDED = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": "lost",
    "REVOKED": "lost",
    "SPECIAL_EXIT": "lost",
    "DEADLINE": "time_limit",
    "TIMEOUT": "time_limit",
    "PREEMPTED": "preemption",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "OUT_OF_MEMORY": "host_memory",
}
_LIMIT = re.compile(r"Submit\w*Limit|MaxSubmit|temporarily un|Required node not available")
_OUTAGE = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection re|connection failure|standby mode"
    r"|Unexpected message|[Cc]ommunication|Transport endpoint|No space left|quota exceeded"
    r"|I/O error|Protocol authentication"
)
# What is wrong → the key to change, and how.
_REFUSALS = (
    (r"sbatch: command not found", "executor", "Run this on a login node, or give cluster.ssh."),
    (r"[Aa]ccount", "account", "`sacctmgr show assoc user=$USER` lists your accounts."),
    (r"[Tt]ime ?[Ll]imit is invalid|TimeLimit|MaxWall", "time", "Give a time within the limit."),
    (r"[Ii]nvalid partition|No partition", "partition", "`sinfo` lists the partitions."),
    (r"PartitionConfig", "partition",
     "Check cluster.time, nodes and gpus_per_node against `sinfo -o '%P %l %D %G'`."),
    (r"node configuration|[Nn]ode count|gres|MaxNode|MaxGRES", "nodes",
     "Check nodes and gpus_per_node against `sinfo -o '%P %D %G'`."),
    (r"", "sbatch", "Check the cluster section against the cluster's rules."),
)  # fmt: skip
# Reasons for which a job would wait for ever.
_NEVER_STARTS = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|MaxWall|PerJob|Invalid(Account|QOS)|NotAllowed"
)


def job_line(line: str) -> tuple[str, str, Status] | None:
    """A line of squeue or sacct → the job's name, id and status."""
    if len(cells := line.strip().split("|")) != 6 or not cells[2]:
        return None
    name, job_id, state, elapsed, nodes, last = cells
    word = state.split()[0].rstrip("+")  # sacct says "CANCELLED by 0"
    if word in _QUEUED:
        return name, job_id, Status("queued", note="" if last == "None" else last)
    if word not in _ENDED:
        return (
            name,
            job_id,
            Status("running", elapsed_s(elapsed), nodes=host_names(nodes), note=word),
        )
    note = f"Slurm's state is {state}"
    return (
        name,
        job_id,
        Status("ended", elapsed_s(elapsed), _ENDED[word], None, host_names(nodes), note),
    )


def elapsed_s(text: str) -> float:
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return 0.0  # Slurm says INVALID while clocks disagree
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def host_names(nodes: str) -> tuple[str, ...]:
    """`gpu[01-03,7],big` → each name."""
    if nodes in ("(null)", "None assigned", "n/a"):
        return ()
    names: list[str] = []
    for group in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodes):
        if not (match := re.fullmatch(r"(.*?)\[([\d,-]+)\](.*)", group)):
            names.append(group)
            continue
        for span in match[2].split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                names += host_names(f"{match[1]}{number:0{len(first)}}{match[3]}")
    return tuple(names)


def is_over_limit(errors: str) -> bool:
    """sbatch surely took no job, and will take it later."""
    return bool(_LIMIT.search(errors))


def submit_error(spec: Spec, errors: str) -> Unavailable | InputError:
    said = "; ".join(line.removeprefix("sbatch: error: ") for line in errors.splitlines()[-3:])
    if is_over_limit(errors) or _OUTAGE.search(errors) or not errors:
        return Unavailable(f"Slurm takes no job now ({said})")
    key, fix = next((key, fix) for pattern, key, fix in _REFUSALS if re.search(pattern, errors))
    return spec.error(("cluster", key), f"Slurm refuses the job: {said}. {fix}")


def require_startable(spec: Spec, status: Status) -> None:
    if status.state == "queued" and _NEVER_STARTS.search(status.note):
        raise submit_error(spec, f"it would wait for ever, for the reason {status.note}")


def require_time_within(spec: Spec, limit_s: int, partitions: str) -> None:
    """`partitions` has a name and a time limit in each line. A star marks the default one."""
    named = spec.cluster.partition.split(",") if spec.cluster.partition else None
    rows = re.findall(r"^([^\s*]+)(\*?) (\S+)$", partitions, flags=re.M)
    limits = [limit for name, star, limit in rows if (name in named if named else star)]
    if limits and all(0 < elapsed_s(limit) < limit_s for limit in limits):
        most = max(limits, key=elapsed_s)
        problem = f"the partition allows {most}, and a job may ask for more. Set it within that."
        raise spec.error(("cluster", "time"), problem)
