"""What of a file's code decides a job: not its comments, its layout or its messages."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from tree_sitter import Node

from nemo_tune.script.copies import decoded
from nemo_tune.script.rewriting import nodes_in


def code_of(name: str, data: bytes) -> object:
    """Plain data, for a digest."""
    if not name.endswith(".py"):
        return list(_words(next(nodes_in(data.replace(b"\r\n", b"\n")))))
    with suppress(SyntaxError, ValueError, RecursionError):
        return ast.unparse(ast.parse(data))
    return decoded(data)


def _words(root: Node) -> Iterator[str]:
    pending = [root]
    while pending:
        node = pending.pop()
        text = node.text or b""
        is_message = node.parent == root and node.type == "command" and text.startswith(b"echo ")
        if node.type == "comment" or is_message:
            continue
        if node.children and node.type not in ("string", "heredoc_body"):
            pending += reversed(node.children)
        else:
            lines = (line for line in decoded(text).splitlines() if not _is_comment(line))
            yield from (word for line in lines for word in line.split() if word != "\\")


def _is_comment(line: str) -> bool:
    """In a here-document that is itself a script."""
    return line.lstrip().startswith("#")
