"""One driver for a study: a lock in its output folder, and a lease in its storage."""

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nemo_tune.errors import InputError
from nemo_tune.spec import Spec
from nemo_tune.storage.lease import Lease, is_live, own_lease


class Taken(InputError):
    """Another driver runs the study."""


def driver_file(spec: Spec, kind: str) -> Path:
    """The lock, stop request, progress or log of the study's driver."""
    return spec.output_folder / f"{spec.slug}.{kind}"


def refuse_if_taken(spec: Spec, lease: Lease | None) -> None:
    is_own = lease and (lease["host"], lease["pid"]) == (socket.gethostname(), os.getpid())
    if lease and not is_own and is_live(lease):
        raise _taken(spec, lease)


@contextmanager
def locked(spec: Spec, patience_s: float = 0.3) -> Iterator[None]:
    """The lock decides between drivers that start at one instant, and goes with its process."""
    path = driver_file(spec, "lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab+", buffering=0)
    except OSError as error:
        problem = f"{path.parent} cannot be written: {error.strerror}. Choose another folder."
        raise spec.error(("output",), problem) from None
    with file:
        deadline = time.monotonic() + patience_s  # the other driver may be writing its name
        while not _lock(file.fileno()):
            if time.monotonic() > deadline:
                raise _taken(spec, json.loads(path.read_bytes() or "{}"))
            time.sleep(0.05)
        with suppress(OSError):
            file.truncate(0)
            file.write(json.dumps(own_lease()).encode())
        yield


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some cluster file systems have no locks; the lease remains
        return not isinstance(error, BlockingIOError)
    return True


def _taken(spec: Spec, lease: Lease) -> Taken:
    return Taken(
        f"The study {spec.name} is already being run, by process {lease.get('pid')} on "
        f"{lease.get('host')}. See it with `nemo-tune status`, or end it with `nemo-tune stop`."
    )
