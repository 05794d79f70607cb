"""Run a local job's tasks, apart from the driver, which may die and come back.

Usage, in the job's folder: supervisor.py TASKS TIME_LIMIT_S. The job ends when a file named
`cancel` appears, or when its folder is moved or deleted: no driver could reach it then.
It needs only the standard library, so that it starts at once.
"""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_GRACE_S = 3


def main(count: int, time_limit_s: float) -> None:
    began, script = time.time(), Path("task.sh").absolute()
    Path("started").write_text(f"{os.getpid()} {began}")
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(_free_port()),
        "GROUP_RANK": "0",
        "NODE_RANK": "0",
    }
    tasks = [
        subprocess.Popen(
            ["bash", "task.sh"],
            env={**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            process_group=0,
        )
        for rank in range(count)
    ]
    signal.signal(signal.SIGTERM, lambda *_: Path("cancel").touch())
    try:
        ending = _watch(tasks, script, began + time_limit_s)
    finally:
        _end(tasks)
    Path("ended").write_text(f"{ending} {time.time()}")


def _free_port() -> int:
    """Below those that the system hands out, since rank 0 binds it only after its imports."""
    while True:
        port = random.randrange(20000, 30000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def _watch(tasks: list[subprocess.Popen[bytes]], script: Path, deadline: float) -> str:
    """The exit status, or the word for why there is none."""
    while True:
        codes = [task.poll() for task in tasks]
        if failed := next(filter(None, codes), None):
            time.sleep(0.2 * (None in codes))  # the others may be about to print the cause
            return str(failed if failed > 0 else 128 - failed)
        if None not in codes:
            return "0"
        if Path("cancel").exists() or not script.exists():
            return "lost"
        if time.time() > deadline:
            return "time_limit"
        time.sleep(0.03)


def _end(tasks: list[subprocess.Popen[bytes]]) -> None:
    for sent in (signal.SIGTERM, signal.SIGKILL):
        for task in tasks:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(task.pid, sent)
        deadline = time.monotonic() + _GRACE_S
        while any(task.poll() is None for task in tasks) and time.monotonic() < deadline:
            time.sleep(0.02)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
