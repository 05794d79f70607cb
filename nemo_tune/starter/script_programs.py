"""The few programs whose answer follows from their words, so that none needs to run."""

import operator
import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from nemo_tune.starter.script_words import GAP, UNSET, is_unknown

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def printed_by(words: Sequence[str], folder: str, given: str | None) -> str | None:
    """None for any other program. `given` is its standard input."""
    match [words[0], *(word for word in words[1:] if not word.startswith("-"))]:
        case ["echo", *_]:
            return " ".join(word for word in words[1:] if word not in ("-e", "-n"))
        case ["pwd"]:
            return folder
        case ["cat"]:
            return given
        case ["dirname", path]:
            return os.path.dirname(path) or "."
        case ["basename", path]:
            return os.path.basename(path)
        case ["realpath" | "readlink", path]:
            return whole_path(folder, path)
    return None


def whole_path(folder: str, name: str) -> str:
    is_whole = GAP.match(name)  # it starts with a variable, which is most likely a whole path
    return name if is_whole else os.path.normpath(Path(folder, os.path.expanduser(name)))


def holds(words: Sequence[str]) -> bool | None:
    """A test, from the words between its brackets. None if it cannot be known."""
    for joints, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        if place := next((i for i, word in enumerate(words) if word in joints), 0):
            sides = holds(words[:place]), holds(words[place + 1 :])
            return decisive if decisive in sides else None if None in sides else not decisive
    if words and words[0] == "!":
        return None if (status := holds(words[1:])) is None else not status
    if any(map(is_unknown, words)):
        return None
    match [UNSET.sub("", word) for word in words]:
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case ["-d" | "-e" | "-f", path] if path.startswith("/"):
            return os.path.exists(path)
        case [left, "=" | "==" | "!=" as sign, right]:
            return fnmatchcase(left, right) == (sign != "!=")
        case [left, sign, right] if sign in _COMPARISONS and left.isdecimal() and right.isdecimal():
            return _COMPARISONS[sign](int(left), int(right))
    return None
