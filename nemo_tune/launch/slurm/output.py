"""What squeue and sacct say of jobs."""

import re
from dataclasses import dataclass

from nemo_tune.launch.job import Status

SQUEUE_FORMAT = "%j|%i|%T|%M|%N|%r|%u|%o"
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


@dataclass(frozen=True)
class QueueLine:
    name: str
    id: str
    status: Status
    user: str = ""  # only squeue tells these two
    script: str = ""

    @property
    def is_active(self) -> bool:
        return self.status.state != "ended"


def rows_in(output: str) -> list[QueueLine]:
    lines = (line.strip().split("|", 7) for line in output.splitlines())
    return [
        QueueLine(cells[0], cells[1], _status(*cells[2:6]), *cells[6:])
        for cells in lines
        if len(cells) >= 6 and cells[2]
    ]


def _status(state: str, elapsed: str, nodes: str, reason: str) -> Status:
    word = state.split()[0].rstrip("+")  # sacct says "CANCELLED by 0"
    if word in _QUEUED:
        return Status("queued", note="" if reason == "None" else reason)
    if word not in _ENDED:
        return Status("running", elapsed_s(elapsed), nodes=host_names(nodes), note=word)
    note = f"Slurm's state is {state}"
    return Status("ended", elapsed_s(elapsed), _ENDED[word], nodes=host_names(nodes), note=note)


def elapsed_s(text: str) -> float:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not match:
        return 0.0  # Slurm says INVALID while clocks disagree
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def host_names(nodes: str) -> tuple[str, ...]:
    """`gpu[01-03,7],big` → each name."""
    if nodes in ("(null)", "None assigned", "n/a"):
        return ()
    names: list[str] = []
    for group in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodes):
        match = re.fullmatch(r"(.*?)\[([\d,-]+)\](.*)", group)
        if not match:
            names.append(group)
            continue
        for span in match[2].split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                names += host_names(f"{match[1]}{number:0{len(first)}}{match[3]}")
    return tuple(names)
