"""Why a job has no result: what shows it, whose fault it is, and what to do."""

import re
from dataclasses import dataclass

from nemo_tune.outcomes import Blame, Outcome


@dataclass(frozen=True)
class Cause:
    name: str
    blame: Blame
    summary: str
    advice: str
    outcome: Outcome = Outcome.FAILED
    is_fatal: bool = False  # the job can only hang or waste time after it
    is_proof: bool = False  # once is enough to give the settings up


# In order of precedence: a job that runs out of memory and then hangs ran out of memory.
CAUSES = {
    cause.name: cause
    for cause in (
        Cause("void", Blame.SETTINGS, "the settings did not take effect",
              "Remove the override or recipe code that undoes them.",
              Outcome.VOID, is_fatal=True, is_proof=True),
        Cause("out_of_memory", Blame.SETTINGS, "out of GPU memory",
              "Allow more parallelism, more recompute or a smaller micro batch.",
              Outcome.OOM, is_fatal=True, is_proof=True),
        Cause("host_memory", Blame.SETTINGS, "out of host memory",
              "Ask for all of the node's memory: cluster.sbatch: {mem: 0}.",
              is_fatal=True, is_proof=True),
        Cause("hardware", Blame.CLUSTER, "a GPU failed",
              "Report the node to the cluster's administrators.", is_fatal=True),
        Cause("gpu_abort", Blame.CLUSTER, "a GPU's runtime aborted the job",
              "Report the node. If it recurs on other nodes, leave these settings out.",
              is_fatal=True),
        Cause("node_failure", Blame.CLUSTER, "a node failed",
              "If it recurs, report the node to the cluster's administrators."),
        Cause("preemption", Blame.CLUSTER, "the job was preempted",
              "If it recurs, use a partition or QOS that is not preempted."),
        Cause("allocation_ended", Blame.CLUSTER, "the held allocation ended under the trial",
              "Raise cluster.time, so that one allocation holds the whole study."),
        Cause("disk_full", Blame.CLUSTER, "the disk is full", "Free some space, or move output."),
        Cause("file_system", Blame.CLUSTER, "the file system failed",
              "If it recurs, report it to the cluster's administrators."),
        Cause("cache_race", Blame.CLUSTER, "the ranks raced on a cache of compiled code",
              "If it recurs, put TRITON_CACHE_DIR, TORCHINDUCTOR_CACHE_DIR and "
              "TORCH_EXTENSIONS_DIR on each node's own disk, in cluster.env."),
        Cause("numerics", Blame.SETTINGS, "the loss or a gradient is not finite",
              "Try BF16, another FP8 recipe or a lower learning rate.",
              is_fatal=True, is_proof=True),
        Cause("no_training", Blame.SETTINGS, "the gradient is 0 and the loss does not fall",
              "Leave these settings out. If all do so, check the data and what is frozen.",
              is_fatal=True, is_proof=True),
        Cause("collective_timeout", Blame.CLUSTER, "a collective timed out",
              "If it recurs, check the network with NCCL_DEBUG=INFO in cluster.env.",
              is_fatal=True),
        Cause("time_limit", Blame.SETTINGS, "the job reached its time limit",
              "Raise cluster.time, or choose an earlier window in objective.steps.",
              Outcome.INCOMPLETE),
        Cause("image", Blame.SETUP, "the container did not start",
              "Check cluster.image, cluster.mounts and the registry's credentials."),
        Cause("model_access", Blame.SETUP, "the model is gated",
              "Accept its licence on huggingface.co, and export HF_TOKEN before running "
              "nemo-tune."),
        Cause("driver", Blame.SETUP, "the job's software does not suit the GPU or its driver",
              "Use an image or packages that were built for them, or have the driver updated."),
        Cause("setup", Blame.SETUP, "the job is not set up right",
              "Mend what the line names, and run the study again."),
        Cause("tp_overlap", Blame.SETTINGS, "TP overlap could not start",
              "Add --mpi=pmix to cluster.srun, set UB_SKIPMC=1 in cluster.env, or switch it off.",
              is_proof=True),
        Cause("refused", Blame.SETTINGS, "the framework refused the settings",
              "Rule them out with a constraint, or take the value out of the space.",
              is_proof=True),
        Cause("network", Blame.CLUSTER, "the ranks could not reach each other",
              "If it recurs, check the network with NCCL_DEBUG=INFO in cluster.env."),
        Cause("silence", Blame.CLUSTER, "the job went silent",
              "If its steps or its start-up really take that long, raise cluster.max_silence."),
        Cause("lost", Blame.CLUSTER, "the job was ended from outside",
              "Ask the cluster's administrators, if it was not you."),
        Cause("crash", Blame.SETTINGS, "the job crashed", "Read the log."),
        Cause("short_log", Blame.SETTINGS, "the log does not cover the window",
              "Make the job run {steps} steps and log their times, or change objective.steps.",
              Outcome.INCOMPLETE),
    )
}  # fmt: skip


@dataclass(frozen=True)
class Fault:
    cause: Cause
    line: str = ""  # the one that shows it

    def __str__(self) -> str:
        line = re.sub(r"^nemo-tune (error|void): ", "", self.line)
        if not line or line.startswith(self.cause.summary):
            return line or self.cause.summary
        return f"{self.cause.summary}: {line}"


def fault(name: str, line: str = "") -> Fault:
    return Fault(CAUSES[name], line)


def gravest(*faults: Fault | None) -> Fault | None:
    order = list(CAUSES)
    return min(filter(None, faults), key=lambda f: order.index(f.cause.name), default=None)


def signature(line: str) -> str:
    """An error line without what differs between jobs: prefixes, times, ids and addresses."""
    if error := re.search(r"\b[A-Z]\w*(Error|Exception)\b", line):
        line = line[error.start() :]
    return re.sub(
        r"^\W*(rank|default)?\d+\W+|\S*(\d{4}|\d\d:\d\d|0x)\S*|\b(node|rank|task) ?\d+", "", line
    )
