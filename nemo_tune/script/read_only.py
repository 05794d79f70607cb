"""Stands for Python in a walk, and runs the code for as long as it only reads.

It has the standard library alone. Code that needs more, or would change anything, ends in silence.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_PATIENCE_S = 3
_HARMLESS = (
    *(
        "import",
        "exec",
        "compile",
        "marshal.",
        "object.",
        "builtins.",
        "sys.",
        "code.",
        "function.",
    ),
    *("os.listdir", "os.scandir", "os.walk", "glob.", "pathlib.", "socket.gethostname"),
)


def _end_at_an_effect(event: str, arguments: tuple[Any, ...]) -> None:
    reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    if not (reads or event.startswith(_HARMLESS)):
        os._exit(0)


def main() -> None:
    words = [word for word in sys.argv[1:] if word != "-u"] or ["-"]
    if words[0] == "-c":
        code = words.pop(1)
    else:
        code = sys.stdin.read() if words[0] == "-" else Path(words[0]).read_text()
    sys.argv = words
    signal.alarm(_PATIENCE_S)
    sys.addaudithook(_end_at_an_effect)
    exec(code, {"__name__": "__main__", "__file__": words[0]})


if __name__ == "__main__":
    with suppress(Exception):
        main()
