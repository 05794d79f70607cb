"""YAML text → plain data, and the place in the file of every key."""

import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from nemo_tune.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 20_000  # counted after aliases are expanded

KeyPath = tuple[str | int, ...]


class Unquoted(str):
    """A scalar as it was typed. Its key decides its type, so the tag 25.10 keeps its zero."""


def typed(value: Any) -> Any:
    """Give unquoted scalars their YAML 1.2 types, where no key decides."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if re.fullmatch(r"[-+]?\d{1,30}(_\d{3})*", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", value):
        return float(value)
    return str(value)


@dataclass
class Document:
    """Data, with a place such as `study.yaml:14` for each key."""

    name: str
    data: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        """The place of this key, or of the nearest one above it that was written."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, self.name)

    def message(self, path: KeyPath, problem: str) -> str:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        return f"{self.place(path)}: {key.lstrip('.') or 'the study'}: {problem}"

    def error(self, path: KeyPath, problem: str) -> InputError:
        return InputError(self.message(path, problem))


def parse(text: str, name: str) -> Document:
    document = Document(name)
    # Text copied from a web page is indented with no-break spaces, which YAML takes for letters.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        _check_depth(text, name)
        root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = text.split("\n")[mark.line]
        fix = "Use spaces, not tabs." if "\t" in line else "Check its indentation and quotes."
        raise InputError(f"{name}:{mark.line + 1}: is not YAML: {error.problem}. {fix}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise InputError(f"{name}: is not YAML: {str(error).splitlines()[0]}.") from None
    if root is not None:
        document.data = _Converter(document).convert(root, ())
    return document


def _check_depth(text: str, name: str) -> None:
    """Refuse deep nesting before the recursive composer meets it."""
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1
            raise InputError(f"{name}:{line}: is nested over {MAX_DEPTH} deep. Flatten it.")


@dataclass
class _Converter:
    document: Document
    count: int = 0

    def convert(self, node: Node, path: KeyPath) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or len(path) > MAX_DEPTH:
            raise InputError(
                f"{self.document.name}: with its aliases expanded, it has over {MAX_VALUES:,} "
                f"values or is nested over {MAX_DEPTH} deep. Write fewer values or aliases."
            )
        if isinstance(node, MappingNode):
            return self._mapping(node, path)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._mark((*path, index), item)
            return [self.convert(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.style:
            return node.value
        if node.value in ("", "~", "null", "Null", "NULL"):
            return None
        if curly := re.fullmatch("[\u201c\u2018](.*)[\u201d\u2019]", node.value):
            return curly[1]
        return Unquoted(node.value)

    def _mapping(self, node: MappingNode, path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise self.document.error(path, "has a key that is not a word. Quote it.")
            if key == "<<":
                parents = self.convert(value_node, path)
                for parent in parents if isinstance(parents, list) else [parents]:
                    if not isinstance(parent, dict):
                        raise self.document.error(path, "<< must name a mapping.")
                    merged = parent | merged
                continue
            first = self.document.place((*path, key))
            self._mark((*path, key), key_node)
            if key in own:
                raise self.document.error((*path, key), f"is also given at {first}. Keep one.")
            own[key] = self.convert(value_node, (*path, key))
        return merged | own

    def _mark(self, path: KeyPath, node: Node) -> None:
        self.document.places[path] = f"{self.document.name}:{node.start_mark.line + 1}"
