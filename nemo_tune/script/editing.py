"""Edits of a script's text. Each is only a proposal: a walk shows what it does."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nemo_tune.script.copies import decoded, encoded
from nemo_tune.script.rewriting import nodes_in

Texts = Mapping[str, str]  # by their paths, the script's own first

_SPACE = r"(?:[ \t]|\\+\n)+"
_BARE = r"""(?:\$\(\(.*?\)\)(?!\))|\$\([^()]*\)|\$\{[^{}]*\}|\\\$|[^\s"'\\();|&<>])+"""
_VALUE = rf"""(?!["']?--)(?:"[^"\n]*"|'[^'\n]*'|\\+"[^"\n]*\\"|{_BARE})"""
_GONE = "\0"  # stands where text was taken out, until the lines that it emptied are gone too
# How a value with signs such as | is written, for each number of times that bash reads it.
QUOTINGS = ("'{}'", "{}", '\\"{}\\"', '"{}"')


@dataclass(frozen=True)
class Change:
    path: str
    start: int
    end: int
    new: str


@dataclass(frozen=True)
class Site:
    """Where a flag or a variable stands with its values."""

    path: str
    start: int
    name_end: int
    values_start: int
    end: int

    def with_values(self, values: str) -> Change:
        return Change(self.path, self.values_start, self.end, values)

    def removed(self, text: str) -> Change:
        is_quoted = text[self.start - 1] in "\"'" and text[self.name_end] == text[self.start - 1]
        end = max(self.end, self.name_end + is_quoted)
        spaces = len(text[end:]) - len(text[end:].lstrip(" "))
        return Change(self.path, self.start - is_quoted, end + spaces, _GONE)


def sites_of(texts: Texts, name: str, values: int) -> list[Site]:
    """Outside comments. `values` is how many the name has at most."""
    given = rf"""(?:["']?(?:=|{_SPACE})({_VALUE}(?:{_SPACE}{_VALUE}){{,{max(values, 1) - 1}}}))?"""
    pattern = re.compile(
        rf"(?<![\w$-])(?<!\$\{{){re.escape(name)}(?![\w-])(){given if values else ''}"
    )
    sites = []
    for path, text in texts.items():
        comments = list(spans_of(text, "comment")) if name in text else []
        for found in pattern.finditer(text):
            if not any(start <= found.start() < end for start, end in comments):
                first = found.start(2) if values and found[2] else found.end()
                sites.append(Site(path, found.start(), found.start(1), first, found.end()))
    return sites


def spans_of(text: str, kind: str) -> Iterator[tuple[int, int]]:
    """Of the nodes of this kind. A `statement` is one at the top level."""
    code = encoded(text)
    for node in nodes_in(code):
        is_top = node.parent and not node.parent.parent and node.is_named
        if node.type == kind or (kind == "statement" and is_top and node.type != "comment"):
            yield len(decoded(code[: node.start_byte])), len(decoded(code[: node.end_byte]))


def spelled(words: Iterable[str], quoting: str) -> str:
    return " ".join(word if shlex.quote(word) == word else quoting.format(word) for word in words)


def applied(texts: Texts, changes: Sequence[Change]) -> dict[str, str]:
    """The files that the script uses keep their count of lines."""
    new = dict(texts)
    for change in sorted(changes, key=lambda change: (change.start, change.end), reverse=True):
        text = new[change.path]
        new[change.path] = text[: change.start] + change.new + text[change.end :]
    main = next(iter(new))
    new[main] = re.sub(rf"(?m)^[ \t]*{_GONE}+\\*\n(?![ \t]*$)", "", new[main])
    return {path: re.sub(rf"(?m) +{_GONE}+$|{_GONE}", "", text) for path, text in new.items()}


def with_lines(text: str, place: int, lines: Sequence[str]) -> str:
    """Before the line that holds this place."""
    start = text.rfind("\n", 0, place) + 1
    return text[:start] + "".join(f"{line}\n" for line in lines) + text[start:]


def as_one_script(before: Texts, after: Texts, folder: str) -> str:
    """The script, which first makes changed copies of the other files, and uses those."""
    main, new, copied = next(iter(before)), dict(after), {}
    while changed := [p for p in new if p != main and p not in copied and new[p] != before[p]]:
        for path in changed:
            file = Path(path)
            copied[path] = file.with_name(f"{file.stem}.tuned{file.suffix}")
            name = rf"(?m)^((?![ \t]*#).*(?<![\w.-])){re.escape(file.name)}(?![\w.-])"
            new = {p: re.sub(name, rf"\g<1>{copied[path].name}", text) for p, text in new.items()}
    lines = []
    for path, copy in copied.items():
        pairs = enumerate(zip(before[path].split("\n"), new[path].split("\n"), strict=True), 1)
        edits = [_sed_line(number, line) for number, (old, line) in pairs if old != line]
        source, target = (shlex.quote(_from(folder, file)) for file in (path, copy))
        lines.append(f"sed {' '.join(edits)} {source} >{target} && chmod +x {target} || exit")
    return with_lines(new[main], next(spans_of(new[main], "statement"))[0], lines)


def _sed_line(number: int, line: str) -> str:
    escaped = re.sub(r"[\\&/]", r"\\\g<0>", line)
    return "-e " + shlex.quote(f"{number}s/.*/{escaped}/")


def _from(folder: str, file: str | Path) -> str:
    path = PurePosixPath(file)
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def with_options(text: str, options: Mapping[str, object]) -> str:
    """With these values for sbatch's options, where it has them, and else in a new #SBATCH line."""
    short = {"nodes": "|-N ?", "ntasks": "|-n ?", "gpus": "|-G ?"}
    for name, value in options.items():
        option = rf"(?:--{name.replace('ntasks', 'n?tasks')}[= ]{short.get(name, '')})"
        pattern = rf"(?m)^((?:#SBATCH|[^#\n]*\bsbatch)(?: .*)? {option}){_VALUE}"
        text, found = re.subn(pattern, rf"\g<1>{value}", text)
        if not found:
            header = re.search(r"(?m)^#SBATCH", text) or re.search(r"(?m)^(?!#!)", text)
            text = with_lines(text, header.start() if header else 0, [f"#SBATCH --{name}={value}"])
    return text
