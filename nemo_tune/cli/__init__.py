"""The `nemo-tune` command."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from nemo_tune.cli.arguments import parser
from nemo_tune.errors import InputError, StudyError, Unavailable

DONE, NO_RESULT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
SLOWER = 1


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    status = DONE
    # Imports make a million objects and no garbage. By default Python would look every 700.
    gc.set_threshold(100_000)
    try:
        # Each command imports only what it needs.
        module = importlib.import_module(f"nemo_tune.cli.{arguments.module}")
        status = getattr(module, arguments.command)(arguments)
        sys.stdout.flush()
    except (InputError, StudyError, Unavailable) as error:
        print(f"{error}{'. Try again later.' * isinstance(error, Unavailable)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else NO_RESULT
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if not error.filename:  # then it is standard output, which Python would flush again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # as in `nemo-tune plan study.yaml | head`
            with suppress(OSError):
                print(
                    f"{error.filename or 'Cannot go on'}: {error.strerror or error}.",
                    file=sys.stderr,
                )
            return NO_RESULT
    return status
