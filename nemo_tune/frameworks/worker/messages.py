"""What the worker tells the driver: lines of the job's log."""

import json
import os
import sys
from typing import Any


class SetupError(Exception):
    """A fault that no setting can mend. Says the cause and the fix."""


class VoidError(Exception):
    """The settings did not take effect. Says why, unless that has been said."""


def say(kind: str, content: Any) -> None:
    """One write, which starts a line, so that other ranks' output cannot cut into it."""
    text = " ".join(content.split()) if isinstance(content, str) else json.dumps(content)
    sys.stdout.write(f"\nnemo-tune {kind}: {text}\n")
    sys.stdout.flush()


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"
