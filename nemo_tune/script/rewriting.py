"""Bash → the same bash, whose commands and redirections go through the functions of guards.sh.

A walk also runs this file by its path, on code that the script makes as it goes:
rewriting.py PROGRAM_PATTERN [GUARDS ORIGINAL] < CODE. So it imports nothing of ours.
"""

import re
import shlex
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

Edit = tuple[int, int, bytes]  # the bytes from, and up to, and what stands there instead

# It follows the program's name in a copy, and only the guards take it off. So where they are passed
# by, Python finds no such file, and the user's real run does not start.
MARK = ".nemo-tune"

# These start no program and change no file, and some act on the function that they stand in.
_LEFT_ALONE = re.compile(
    rb"set|shift|return|exit|break|continue|read|mapfile|readarray|echo|printf|let|wait|true|false"
    rb"|:|(un)?alias|shopt|ulimit|umask|getopts|type|hash|popd|jobs|disown|caller|coproc|[{}]|-.*"
    rb"|for|select|case|function|done|fi|esac"
)
# Keywords that a command follows. tree-sitter may take a keyword for a command, as in `for x do`.
_LEADING_KEYWORDS = re.compile(rb"time|if|then|elif|else|while|until|do")
# The guard for the file after each operator.
_WRITES = dict.fromkeys((">", ">>", "&>", "&>>", ">|"), b"written") | {">&": b"joined"}
_REDIRECTIONS = _WRITES | {"<": b"seen"}
_WORDS = ("word", "string", "simple_expansion", "expansion", "concatenation")
_FILE_TESTS = re.compile(rb"-[defrswxLh]")
_PARSER = Parser(Language(tree_sitter_bash.language()))


def nodes_in(code: bytes) -> Iterator[Node]:
    """In the order of the text, each before its parts."""
    pending = [_PARSER.parse(code).root_node]
    while pending:
        node = pending.pop()
        yield node
        # In a here-document, tree-sitter takes a sum for a command.
        if node.type != "command_substitution" or not code.startswith(b"$((", node.start_byte):
            pending += reversed(node.children)


def edited(code: bytes, edits: Iterable[Edit]) -> bytes:
    """Insertions at one place keep their order."""
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        pieces += [code[done:start], new]
        done = max(done, end)
    return b"".join([*pieces, code[done:]])


def guarded_code(code: bytes, program: str, own_path: bytes = b"BASH_SOURCE") -> bytes:
    """`program` is a regular expression, and `own_path` the variable with the file's path."""
    code = _parsable(code)
    edits = [edit for node in nodes_in(code) for edit in _edits(node, own_path)]
    named = rf"(?<![\w.-])(?:{program})(?![\w.])".encode()
    return re.sub(named, rb"\g<0>" + MARK.encode(), edited(code, edits))


def guarded_file(code: bytes, program: str, guards: str, original: str) -> bytes:
    """A copy in which $0 and BASH_SOURCE name the original. Its lines keep their numbers, or are
    one further down where the original has no #! line."""
    own_path = f"nemo_tune_path_{zlib.crc32(original.encode())}"
    start = (
        f". {shlex.quote(guards)} || exit; {own_path}={shlex.quote(original)}; "
        f'[ "$BASH_SOURCE" != "$0" ] || nemo_tune_0=${own_path}; '
    )
    first, _, rest = code.partition(b"\n")
    is_bash = first.startswith(b"#!") and b"bash" in first
    body = guarded_code(rest if first.startswith(b"#!") else code, program, own_path.encode())
    return b"%s\n%s%s" % (first if is_bash else b"#!/bin/bash", start.encode(), body)


def unguarded_line(code: bytes) -> int | None:
    """Of a redirection in a stretch that tree-sitter cannot parse."""
    for node in nodes_in(_parsable(code)):
        if node.type in _WRITES and node.parent and node.parent.is_error:
            return node.start_point.row + 1
    return None


def _parsable(code: bytes) -> bytes:
    """The same code, where tree-sitter would read it otherwise than bash does."""
    code = re.sub(rb"(\bexec +[\w{}]+ *)<>", rb"\1>>", code)  # with <> scripts open a lock
    return edited(code, [(end, end, b";") for end in _missed_ends(code)])


def _missed_ends(code: bytes) -> Iterator[int]:
    """Of lines such as `A=1 B=2`, which tree-sitter may join to the next line's command."""
    for node in nodes_in(code):
        parts = [part for part in node.children if part.type != "comment"]
        for part, following in pairwise(parts if node.type == "command" else ()):
            between = code[part.end_byte : following.start_byte]
            if part.type == "variable_assignment" and re.match(rb"[ \t]*[#\n]", between):
                yield part.end_byte


def _edits(node: Node, own_path: bytes) -> Iterator[Edit]:
    parts = node.children
    if node.type == "command":
        yield from _command(node)
    elif node.type == "file_redirect" and (file := node.child_by_field_name("destination")):
        operator = next(part.type for part in parts if not part.is_named)
        is_descriptor = operator == ">&" and file.type == "number"
        if operator in _REDIRECTIONS and not (is_descriptor or file.type == "process_substitution"):
            yield from _through(_REDIRECTIONS[operator], file, file)
    elif node.type == "while_statement" and re.search(rb"\bsleep\b", node.text or b""):
        if body := node.child_by_field_name("body"):
            start = body.start_byte + len(b"do")
            yield start, start, b" nemo_tune_waits || break;"
    elif node.type == "test_operator" and _FILE_TESTS.fullmatch(node.text or b""):
        file = node.next_sibling
        while file and file.type == "binary_expression":  # as in -f a -a -f b
            file = file.children[0]
        if file and file.type in _WORDS:
            yield from _through(b"seen", file, file)
    elif node.type in ("simple_expansion", "expansion") and parts[1:] and parts[1].text == b"0":
        name = b"nemo_tune_0" if node.type == "expansion" else b"{nemo_tune_0}"
        yield parts[1].start_byte, parts[1].end_byte, name
    elif node.type == "variable_name" and node.text == b"BASH_SOURCE":
        yield node.start_byte, node.end_byte, own_path


def _command(node: Node) -> Iterator[Edit]:
    name = node.child_by_field_name("name")
    words = [name, *node.children_by_field_name("argument")] if name else []
    if name and name.prev_sibling and name.prev_sibling.end_byte == name.start_byte:
        del words[0]  # the end of a value, as in A="a"`b`
    while words and _LEADING_KEYWORDS.fullmatch(words[0].text or b""):
        del words[0]
    if not words or not words[0].text or _LEFT_ALONE.fullmatch(words[0].text):
        return
    first, *rest = words
    if first.type == "subshell" or (first.text in (b"exec", b"trap", b"eval") and not rest):
        return
    if first.text in (b"source", b".") and rest:
        yield from _through(b"sourced", rest[0], rest[0])
    elif first.text == b"eval":
        yield from _through(b"code", rest[0], rest[-1])
    elif first.text == b"trap":
        if rest[0].type in ("string", "raw_string"):
            yield from _through(b"code", rest[0], rest[0])
    else:
        yield first.start_byte, first.start_byte, b"nemo_tune_run "


def _through(guard: bytes, first: Node, last: Node) -> Iterator[Edit]:
    """The words from the first to the last become what that guard prints of them."""
    yield first.start_byte, first.start_byte, b'"$(nemo_tune_%s ' % guard
    yield last.end_byte, last.end_byte, b')"'


if __name__ == "__main__":
    rewrite = guarded_file if sys.argv[2:] else guarded_code
    sys.stdout.buffer.write(rewrite(sys.stdin.buffer.read(), *sys.argv[1:]))  # type: ignore[arg-type]
