"""Bash's words, expanded without running anything.

What cannot be known stands in the text as a marked name, and passes through variables and quotes
like any other text.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase, translate

from simpleeval import DEFAULT_OPERATORS, InvalidExpression, SimpleEval
from tree_sitter import Node

# Characters of private use: to a parser they are letters, and no script holds them.
_UNSET, _UNKNOWN, _END = "\ue000", "\ue001", "\ue002"
_BREAK, _QUOTED = "\ue003", "\ue004"  # between two words; in a word that counts even if empty
GAP = re.compile(f"[{_UNSET}{_UNKNOWN}](\\w+){_END}")
UNSET = re.compile(f"{_UNSET}(\\w+){_END}")

_PARAMETER = re.compile(
    r"\$\{?(#(?=\w))?(\w+|[@*#?$!-])(?:\[([^]]*)\])?(:?[-=+?]|##?|%%?|//?|,,|\^\^)?"
)
_INNER = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_QUOTES = ("string", "raw_string", "ansi_c_string")
_OPERATORS = DEFAULT_OPERATORS | {ast.Div: operator.floordiv}
_LONGEST = 2**20  # of a word. A variable that doubles in a loop would fill the memory


def unknown(name: str) -> str:
    return f"{_UNKNOWN}{name}{_END}"


def is_unknown(text: str) -> bool:
    """A variable that is merely unset is known to be empty."""
    return _UNKNOWN in text


def source(node: Node, start: int = 0, end: int | None = None) -> str:
    return (node.text or b"")[start:end].decode()


@dataclass
class Expander:
    output_of: Callable[[Node], str]  # of a command substitution
    variables: dict[str, list[str]] = field(default_factory=dict)  # each is an array, as in bash

    def words(self, node: Node) -> list[str]:
        pieces = self._text(node, quoted=False).split(_BREAK)
        return [piece.replace(_QUOTED, "") for piece in pieces if piece]

    def value(self, node: Node) -> str:
        """As the right side of an assignment, which is not split."""
        return _joined(self._text(node, quoted=True))

    def arithmetic(self, expression: str) -> str:
        def number(name: re.Match[str]) -> str:
            return f"({' '.join(self.variables.get(name[1] or name[2], ['?']))})"

        expression = re.sub(r"\$\{?(\w+)\}?|\b([A-Za-z_]\w*)", number, expression)
        try:
            return str(int(SimpleEval(_OPERATORS, {}, {}).eval(" ".join(expression.split()))))
        except (InvalidExpression, SyntaxError, ArithmeticError, TypeError, ValueError):
            return unknown("ARITHMETIC")

    def _text(self, node: Node, quoted: bool) -> str:
        match node.type:
            case "raw_string" | "ansi_c_string":
                return _QUOTED + source(node).partition("'")[2][:-1]
            case "string":
                text = self._span(node, source(node).index('"') + 1, -1, True, '$`"\\')
                is_array = re.fullmatch(r'"\$(@|\{(\w+\[@\]|@)\})"', source(node))
                return text if is_array else _QUOTED + text
            case "heredoc_body":
                return self._span(node, 0, None, True, "$`\\")
            case "simple_expansion" | "expansion":
                return self._parameter(node, quoted)
            case "command_substitution":
                return _split(self.output_of(node), quoted)
            case "arithmetic_expansion":
                return self.arithmetic(source(node).strip("$[]"))
        return self._span(node, 0, None, quoted)

    def _span(
        self, node: Node, start: int, end: int | None, quoted: bool, escapes: str = ""
    ) -> str:
        """A part of a node, by bytes. A backslash protects `escapes`, or else anything."""

        def literal(text: str) -> str:
            return re.sub(
                r"\\(.)",
                lambda m: "" if m[1] == "\n" else m[1] if not escapes or m[1] in escapes else m[0],
                text,
                flags=re.S,
            )

        pieces = []
        for child in node.named_children:
            place = child.start_byte - node.start_byte
            if place >= start and child.type in (*_INNER, *_QUOTES, "concatenation"):
                # The parser counts the spaces ahead of a $ in quotes as part of the expansion.
                place += len(source(child)) - len(source(child).lstrip())
                pieces += [literal(source(node, start, place)), self._text(child, quoted)]
                start = child.end_byte - node.start_byte
        text = "".join([*pieces, literal(source(node, start, end))])
        return text if len(text) < _LONGEST else unknown("TOO_LONG")

    def _parameter(self, node: Node, quoted: bool) -> str:
        text = source(node).lstrip()
        if not (found := _PARAMETER.match(text)):
            return unknown("EXPANSION")
        counts, name, index, action = found.groups()
        if node.type == "expansion" and not action and text[found.end() :] != "}":
            return unknown(name)
        items = self._items(name, index)
        if counts:
            return str(len(items or () if index else "".join(items or ())))
        if action and node.type == "expansion":
            start = len(source(node).encode()) - len(text[found.end() :].encode())
            given = _split(self._span(node, start, -1, quoted=True), quoted)
            items = self._changed(name, items, action, given)
        if items is None:
            return "" if name in "@*" else f"{_UNSET}{'ARGUMENT_' * name.isdigit()}{name}{_END}"
        if quoted and "@" in (name, index):
            return _BREAK.join(_QUOTED + item for item in items)
        return _split(" ".join(items), quoted)

    def _items(self, name: str, index: str | None) -> list[str] | None:
        given = self.variables.get("@", [])
        if name in "#?$!-":
            return [str(len(given)) if name == "#" else unknown("SHELL_STATE")]
        if name.isdigit() and name != "0":
            return given[int(name) - 1 : int(name)] or None
        items = self.variables.get(name.replace("*", "@"))
        if items is None or {name, index} & {"@", "*"}:
            return items
        place = self.arithmetic(index or "0")
        return items[int(place) :][:1] or None if place.isdigit() else [unknown(name)]

    def _changed(
        self, name: str, items: list[str] | None, action: str, given: str
    ) -> list[str] | None:
        """What ${name<action>given} stands for."""
        value, plain = UNSET.sub("", " ".join(items or ())), _joined(given)
        is_set = bool(value) if action[0] == ":" else items is not None
        if action[-1] == "=" and not is_set:
            self.variables[name] = [plain]
        if action[-1] in "-=":
            return items if is_set else [plain]
        if action[-1] == "+":
            return [plain] if is_set else []
        if action[-1] == "?" or not items:
            return items
        return [
            unknown(name) if GAP.search(i + plain) else _edited(i, action, plain) for i in items
        ]


def _edited(value: str, action: str, pattern: str) -> str:
    if action in (",,", "^^"):
        return value.lower() if action == ",," else value.upper()
    if action[0] == "/":
        old, _, new = pattern.partition("/")
        return re.sub(translate(old)[:-2], lambda _: new, value, count=int(action == "/"))
    lengths = range(len(value), -1, -1) if action[1:] else range(len(value) + 1)
    for length in lengths:
        cut = length if action[0] == "#" else len(value) - length
        kept, removed = (value[cut:], value[:cut])[:: 1 if action[0] == "#" else -1]
        if fnmatchcase(removed, pattern):
            return kept
    return value


def _split(text: str, quoted: bool) -> str:
    return text if quoted else re.sub(r"\s+", _BREAK, text)


def _joined(text: str) -> str:
    return text.replace(_BREAK, " ").replace(_QUOTED, "")
