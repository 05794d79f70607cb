"""Which process has a study or a job in hand, and whether it still lives."""

import socket
import time
from contextlib import suppress
from typing import TypedDict

import psutil

RENEW_S = 20
EXPIRY_S = 300  # only a process on another host is judged by the clock


class Lease(TypedDict):
    host: str
    pid: int
    born: float  # seconds after the boot, which tell it from a later process with its id
    renewed: float


def own_lease() -> Lease:
    process = psutil.Process()
    host = socket.gethostname()
    return Lease(host=host, pid=process.pid, born=_born(process), renewed=time.time())


def is_live(lease: Lease | None) -> bool:
    if not lease:
        return False
    if lease["host"] != socket.gethostname():
        return time.time() - lease["renewed"] < EXPIRY_S
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(lease["pid"])
        is_same = abs(_born(process) - lease["born"]) < 0.5
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    return False


def _born(process: psutil.Process) -> float:
    """Counted from the boot, so that setting the clock does not change it."""
    return float(process.create_time() - psutil.boot_time())
