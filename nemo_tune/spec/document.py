"""YAML text → plain data, and the place in the file of every key."""

import re
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, NodeEvent

from nemo_tune.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 10_000  # counted after aliases are expanded
_NULLS = ("", "~", "null", "Null", "NULL")

KeyPath = tuple[str | int, ...]

# A URL's password, and the value in a NAME=value that was typed where a name or a word belongs.
_SECRET = re.compile(
    r"(://[^\s/:@]*:)\S+(?=@)|((?:TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|KEY)[=:])\S+(?<![:'.,])",
    re.I,
)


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
    if value in (*_NULLS, "None"):
        return None
    if re.fullmatch(r"[-+]?\d{1,30}(_\d{3}){0,9}", value):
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
        text = f"{self.place(path)}: {key.lstrip('.') or 'the study'}: {problem}"
        return _SECRET.sub(r"\1\2***", text)

    def error(self, path: KeyPath, problem: str) -> InputError:
        return InputError(self.message(path, problem))


def parse(text: str, name: str) -> Document:
    document = Document(name)
    # Text copied from a web page is indented with no-break spaces, which YAML takes for letters.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        _check_events(text, name)
        root = YAML(typ="safe", pure=True).compose(text)
    except InputError:
        raise
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        has_tab = "\t" in "".join(text.split("\n")[mark.line : mark.line + 1])
        fix = "Use spaces, not tabs." if has_tab else "Check its indentation and quotes."
        raise InputError(f"{name}:{mark.line + 1}: is not YAML: {error.problem}. {fix}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise InputError(f"{name}: is not YAML: {str(error).splitlines()[0]}.") from None
    if root is not None:
        document.data = _Converter(document).convert(root, (), 0)
    return document


def _check_events(text: str, name: str) -> None:
    """Refuse what is too deep or too long before the slow, recursive composer meets it."""
    depth = count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        count += isinstance(event, NodeEvent)
        place = f"{name}:{event.start_mark.line + 1}"
        if depth > MAX_DEPTH:
            raise InputError(f"{place}: is nested over {MAX_DEPTH} deep. Flatten it.")
        if count > MAX_VALUES:
            raise InputError(f"{place}: has over {MAX_VALUES:,} values. Write fewer.")
        if getattr(event, "tag", None):
            raise InputError(f"{place}: a YAML tag, which starts with !, is not read. Use quotes.")


def _whole_characters(text: str) -> str:
    """JSON escapes an emoji as two halves, which YAML leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass
class _Converter:
    document: Document
    count: int = 0

    def convert(self, node: Node, path: KeyPath, depth: int) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self.document.name}: with its aliases expanded, it has over {MAX_VALUES:,} "
                f"values or is nested over {MAX_DEPTH} deep. Write fewer values or aliases."
            )
        if isinstance(node, MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self._mark((*path, index), item)
            return [self.convert(item, (*path, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and node.style:
            return _whole_characters(node.value)
        if node.value in _NULLS:
            return None
        if curly := re.fullmatch("[\u201c\u2018](.*)[\u201d\u2019]", node.value):
            return curly[1]
        return Unquoted(node.value)

    def _mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node.value, str):
                raise self.document.error(path, "has a key that is not a word. Quote it.")
            if (key := _whole_characters(key_node.value)) == "<<":
                parents = self.convert(value_node, path, depth)
                for parent in parents if isinstance(parents, list) else [parents]:
                    if not isinstance(parent, dict):
                        raise self.document.error(path, "<< must name a mapping.")
                    merged = parent | merged
                continue
            first = self.document.place((*path, key))
            self._mark((*path, key), key_node)
            if key in own:
                raise self.document.error((*path, key), f"is also given at {first}. Keep one.")
            own[key] = self.convert(value_node, (*path, key), depth)
        return merged | own

    def _mark(self, path: KeyPath, node: Node) -> None:
        self.document.places[path] = f"{self.document.name}:{node.start_mark.line + 1}"
