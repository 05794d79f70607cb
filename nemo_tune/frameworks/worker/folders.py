"""Folders that several jobs share."""

import contextlib
import fcntl
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

WHOLE_FILE = "whole.json"


@contextlib.contextmanager
def whole(output: Path) -> Iterator[Path]:
    """An empty folder, which gets the list of its files only once they are all written."""
    (output / WHOLE_FILE).unlink(missing_ok=True)
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True, exist_ok=True)
    yield output
    files = sorted(path for path in output.rglob("*") if path.is_file())
    sizes = {str(path.relative_to(output)): path.stat().st_size for path in files}
    partial = output / f"{WHOLE_FILE}.partial"
    partial.write_text(json.dumps(sizes, indent=1))
    partial.replace(output / WHOLE_FILE)


@contextlib.contextmanager
def one_job_at_a_time(index: Path) -> Iterator[None]:
    """Megatron writes its index files in place, so another trial could read half of one."""
    index.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only folder, or no locks there
            fcntl.flock(stack.enter_context((index / "lock").open("a")), fcntl.LOCK_EX)
        yield
