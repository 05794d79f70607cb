"""The errors that a user is meant to read. The CLI prints them without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, flag or argument is wrong, and nothing was launched. Says the cause and the fix."""


class StudyError(RuntimeError):
    """The study ran, and cannot give what was asked of it."""


class Unavailable(RuntimeError):
    """Slurm, the network, the disk or the database cannot serve now. Wait and try again."""


def suggestion(word: str, known: Iterable[str], most_listed: int = 30) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]}?"
    more = ", ..." if len(names) > most_listed else "."
    return f"Choose from: {', '.join(names[:most_listed])}{more}"
