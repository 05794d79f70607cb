"""YAML text → plain data, and the place in the file of every key."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import DuplicateKeyError, RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, NodeEvent

from nemo_tune.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 10_000  # counted after aliases are expanded
_TOO_DEEP = f"is nested over {MAX_DEPTH} deep. Flatten it."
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
        reader = YAML(pure=True)
        reader.Constructor = _AsTyped
        loaded = reader.load(text)
    except InputError:
        raise
    except DuplicateKeyError as error:  # its own message has the values, which may be secret
        place = f"{name}:{error.problem_mark.line + 1}"
        key = error.problem.split('"')[1]
        fix = "Write <<: [*a, *b]." if key == "<<" else "Keep one."
        raise InputError(f"{place}: {key} is given twice. {fix}") from None
    except RecursionError:
        raise _too_large(name) from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        has_tab = "\t" in "".join(text.split("\n")[mark.line : mark.line + 1])
        fix = "Use spaces, not tabs." if has_tab else "Check its indentation and quotes."
        raise InputError(f"{name}:{mark.line + 1}: is not YAML: {error.problem}. {fix}") from None
    except (YAMLError, ValueError, AssertionError) as error:
        raise InputError(f"{name}: is not YAML: {str(error).splitlines()[0]}.") from None
    document.data = _Places(document).plain(loaded, ())
    return document


def load_shallow(load: Callable[[str], Any], text: str, name: str) -> Any:
    """What a JSON or TOML reader makes of the text, within the limit on nesting."""
    try:
        data = load(text)
    except RecursionError:
        raise InputError(f"{name}: {_TOO_DEEP}") from None
    check_depth(data, name)
    return data


def check_depth(data: Any, name: str, depth: int = 1) -> None:
    if not isinstance(data, dict | list | tuple):
        return
    if depth > MAX_DEPTH:
        raise InputError(f"{name}: {_TOO_DEEP}")
    for item in data.values() if isinstance(data, dict) else data:
        check_depth(item, name, depth + 1)


def _check_events(text: str, name: str) -> None:
    """Refuse what is too deep or too long before the slow, recursive composer meets it."""
    count = 0
    enclosing: list[str | None] = []  # the anchor of each list and mapping that is open
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            enclosing.append(event.anchor)
        elif isinstance(event, CollectionEndEvent):
            enclosing.pop()
        elif isinstance(event, AliasEvent) and event.anchor in enclosing:
            raise _too_large(name)
        count += isinstance(event, NodeEvent)
        place = f"{name}:{event.start_mark.line + 1}"
        if len(enclosing) > MAX_DEPTH:
            raise InputError(f"{place}: {_TOO_DEEP}")
        if count > MAX_VALUES:
            raise InputError(f"{place}: has over {MAX_VALUES:,} values. Write fewer.")
        if getattr(event, "tag", None):
            raise InputError(f"{place}: a YAML tag, which starts with !, is not read. Use quotes.")


def _whole_characters(text: str) -> str:
    """JSON escapes an emoji as two halves, which YAML leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name}: with its aliases expanded, it has over {MAX_VALUES:,} values or is nested over "
        f"{MAX_DEPTH} deep. Write fewer values or aliases."
    )


class _AsTyped(RoundTripConstructor):
    """Leaves every scalar as text, where YAML would guess a type for it."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if not isinstance(node, ScalarNode):
            return super().construct_object(node, deep)
        # The round-trip reader marks with a bell where a folded line was broken.
        text = node.value.replace("\a", "") if node.style == ">" else node.value
        return _whole_characters(text) if node.style else Unquoted(text)


@dataclass
class _Places:
    """Copies what was loaded into plain data, and notes the line of each key and item."""

    document: Document
    count: int = 0

    def plain(self, value: Any, path: KeyPath) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or len(path) > MAX_DEPTH:
            raise _too_large(self.document.name)
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise self.document.error(path, "has a key that is not a word. Quote it.")
            return {str(key): self._child(value, str(key), path) for key in value}
        if isinstance(value, list):
            return [self._child(value, index, path) for index in range(len(value))]
        if not isinstance(value, Unquoted):
            return value
        if curly := re.fullmatch("[\u201c\u2018](.*)[\u201d\u2019]", value):
            return curly[1]
        return None if value in _NULLS else value

    def _child(self, parent: Any, key: str | int, path: KeyPath) -> Any:
        if position := (parent.lc.data or {}).get(key):  # a merged key has none
            self.document.places[(*path, key)] = f"{self.document.name}:{position[0] + 1}"
        return self.plain(parent[key], (*path, key))
