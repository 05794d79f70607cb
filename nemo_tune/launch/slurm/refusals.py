"""Why Slurm refuses a job, or would let it wait for ever, and which key of the study mends it."""

import re

from nemo_tune.errors import InputError, Unavailable
from nemo_tune.launch.slurm.output import elapsed_s
from nemo_tune.spec import Spec

_LIMIT = re.compile(r"Submit\w*Limit|MaxSubmit|temporarily un|Required node not available")
_OUTAGE = re.compile(
    r"timed out|Unable to contact|Zero Bytes|Connection re|connection failure|standby mode"
    r"|Unexpected message|[Cc]ommunication|Transport endpoint|No space left|quota exceeded"
    r"|I/O error|Protocol authentication"
)
_LIMITS = "`sacctmgr show qos` and `sacctmgr show assoc user=$USER` give the limits."
# What is wrong → the key to change, and how. Every refusal by a QOS or an account's limit ends in
# the same sentence, so only the word before it, such as QOSMaxWallDurationPerJobLimit, tells which.
_REFUSALS = (
    (r"sbatch: command not found", "executor", "Run this on a login node, or give cluster.ssh."),
    (r"[Tt]ime ?[Ll]imit is invalid|TimeLimit|MaxWall|Max\w*Minutes", "time",
     "Give a time limit within what is allowed."),
    (r"Grp\w*(Minutes|Wall)", "account", f"Its hours do not cover the job. {_LIMITS}"),
    (r"(Max|Grp|Min)Mem|Memory specification", "sbatch", f"Change mem. {_LIMITS}"),
    (r"QOSMin", "gpus_per_node", f"The job is too small: use whole nodes, or more. {_LIMITS}"),
    (r"(QOS|Assoc)(Max|Grp)|Max\w+PerAccount", "nodes", f"The job is too large. {_LIMITS}"),
    (r"Invalid ?(qos|QOS)|QOSNotAllowed", "sbatch", f"Give a qos that you may use. {_LIMITS}"),
    (r"[Aa]ccount(?!ing)", "account", "`sacctmgr show assoc user=$USER` lists your accounts."),
    (r"[Ii]nvalid partition|No partition", "partition", "`sinfo` lists the partitions."),
    (r"PartitionConfig", "partition",
     "Check cluster.time, nodes and gpus_per_node against `sinfo -o '%P %l %D %G'`."),
    (r"node configuration|[Nn]ode count|gres|MaxNode", "nodes",
     "Check nodes and gpus_per_node against `sinfo -o '%P %D %G'`."),
    (r"", "sbatch", "Check the cluster section against the cluster's rules."),
)  # fmt: skip
# The reasons for which a queued job never starts.
_NEVER_STARTS = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|MaxWall|PerJob|PerNode|QOSMin"
    r"|Invalid(Account|QOS)|NotAllowed"
)

# Those of a job that waits for more CPUs or memory than it may have.
_TOO_MUCH_OF_A_NODE = re.compile(r"(Max|Grp)(C[Pp][Uu]|Mem|Billing)|PartitionConfig|BadConstraints")


def may_start_with_less(reason: str) -> bool:
    return bool(_TOO_MUCH_OF_A_NODE.search(reason))


def is_over_limit(errors: str) -> bool:
    """sbatch surely took no job, and will take it later."""
    return bool(_LIMIT.search(errors))


def is_outage(errors: str) -> bool:
    return bool(_OUTAGE.search(errors))


def submit_error(spec: Spec, errors: str) -> Unavailable | InputError:
    said = "; ".join(line.removeprefix("sbatch: error: ") for line in errors.splitlines()[-3:])
    if is_over_limit(errors) or is_outage(errors) or not errors:
        return Unavailable(f"Slurm takes no job now ({said})")
    key, fix = next((key, fix) for pattern, key, fix in _REFUSALS if re.search(pattern, errors))
    return spec.error(("cluster", key), f"Slurm refuses the job: {said}. {fix}")


def require_startable(spec: Spec, reason: str) -> None:
    if _NEVER_STARTS.search(reason):
        raise submit_error(spec, f"it would wait for ever, for the reason {reason}")


def require_time_within(spec: Spec, limit_s: int, partitions: str) -> None:
    """`partitions` has a name and a time limit in each line. A star marks the default one."""
    named = spec.cluster.partition.split(",") if spec.cluster.partition else None
    rows = re.findall(r"^([^\s*]+)(\*?) (\S+)$", partitions, flags=re.M)
    limits = [limit for name, star, limit in rows if (name in named if named else star)]
    if limits and all(0 < elapsed_s(limit) < limit_s for limit in limits):
        most = max(limits, key=elapsed_s)
        problem = f"the partition allows {most}, and a job may ask for more. Set it within that."
        raise spec.error(("cluster", "time"), problem)
