"""The frame of a worker's `main`, which runs once for each GPU with torchrun's variables set."""

import contextlib
import gc
import io
import json
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from .job import JobSpec
from .messages import SetupError, VoidError, is_first_rank, say

SETUP_FAULT, VOID = 2, 3  # exit statuses

_Job = TypeVar("_Job", bound=JobSpec)


def run_job(kind: type[_Job], arguments: Sequence[str], do: Callable[[_Job], None]) -> None:
    """Do the job in the file that the first argument names. Returns only if it went well."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # the frameworks do not flush their step lines
    job = kind.of(json.loads(Path(arguments[0]).read_text("utf-8")))
    try:
        do(job)
    except SetupError as error:
        if error.__cause__ and is_first_rank():
            traceback.print_exception(error.__cause__)
        say("error", str(error))
        raise SystemExit(SETUP_FAULT) from None
    except VoidError as error:
        if error.args:
            say("void", str(error))
        raise SystemExit(VOID) from None


@contextlib.contextmanager
def importing(what: str, fix: str) -> Iterator[None]:
    """For the import of a framework, which makes millions of objects, none of them garbage."""
    gc.disable()
    try:
        yield
    except ImportError as error:
        raise SetupError(f"{sys.executable} has no {what} ({error}). {fix}") from error
    finally:
        gc.enable()
