"""A script's flags, which can be read and changed while all the others stay as they were typed."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase


class Flags:
    """As in argparse, a flag's values run up to the next flag, and the last of its kind counts."""

    def __init__(self, words: Iterable[str]) -> None:
        self.groups: list[list[str]] = []  # each is a flag with its values
        for word in words:
            if word.startswith("--") or not self.groups:
                self.groups.append([])
            self.groups[-1].append(word)

    def __contains__(self, flag: str) -> bool:
        return any(_name(group) == flag for group in self.groups)

    def __iter__(self) -> Iterator[tuple[str, list[str]]]:
        for first, *rest in self.groups:
            flag, equals, value = first.partition("=")
            yield flag, [value, *rest] if equals else rest

    def words(self) -> list[str]:
        return [word for group in self.groups for word in group]

    def set(self, flag: str, *values: object) -> None:
        """In the flag's own place and form, if it has one."""
        names = [_name(group) for group in self.groups]
        place = names.index(flag) if flag in names else len(names)
        is_joined = flag in names and "=" in self.groups[place][0] and len(values) == 1
        self.remove(flag)
        group = [f"{flag}={values[0]}"] if is_joined else [flag, *map(str, values)]
        self.groups.insert(place, group)

    def set_default(self, flag: str, *values: object) -> None:
        if flag not in self:
            self.set(flag, *values)

    def remove(self, *patterns: str) -> None:
        """Each is a flag, or a pattern such as --fp8-*."""
        self.groups = [
            group
            for group in self.groups
            if not any(fnmatchcase(_name(group), pattern) for pattern in patterns)
        ]


def _name(group: list[str]) -> str:
    return group[0].partition("=")[0]
