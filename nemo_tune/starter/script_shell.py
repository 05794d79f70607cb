"""The commands that a bash script would run. It is only read: nothing in it is run."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from nemo_tune.errors import InputError
from nemo_tune.spec.secrets import is_secret
from nemo_tune.spec.text import read_text
from nemo_tune.starter.script_programs import holds, printed_by, whole_path
from nemo_tune.starter.script_words import GAP, Expander, is_unknown, source, unknown

_MAX_FILE_MB = 1
_MAX_STATEMENTS = 50_000
_MAX_DEPTH = 8  # of functions and files that call one another
_EXPRESSIONS = ("binary_expression", "unary_expression", "parenthesized_expression")


@dataclass(frozen=True)
class Invocation:
    """A program that the script would start."""

    words: list[str]
    exported: dict[str, str]
    folder: str
    place: str  # the file and line


@dataclass
class Findings:
    runs: list[Invocation] = field(default_factory=list)
    doubts: dict[str, None] = field(default_factory=dict)  # places and causes, never values
    secrets: set[str] = field(default_factory=set)  # variables
    statements: int = 0


def read_script(path: Path) -> str:
    text = read_text(path, _MAX_FILE_MB).replace("\N{NO-BREAK SPACE}", " ")
    return re.sub(r"\\[ \t]+\n", "\\\\\n", text)  # a space after a backslash is never meant


def runs_of(path: Path, text: str, variables: dict[str, str]) -> Findings:
    """`variables` are those that the script starts with. It starts in its own folder."""
    known = variables | {"0": str(path), "BASH_SOURCE": str(path), "PWD": str(path.parent)}
    shell = _Shell(Findings(), path.name, {name: [value] for name, value in known.items()})
    shell.read(text)
    return shell.findings


@dataclass
class _Shell:
    """A statement's status is True, False, or None where only running it could tell."""

    findings: Findings
    file: str
    variables: dict[str, list[str]]
    exported: set[str] = field(default_factory=set)
    functions: dict[str, Node] = field(default_factory=dict)
    outer: Sequence[str] = ()  # the words that started this shell, such as srun's
    depth: int = 0
    printed: list[str] = field(default_factory=list)
    given: str | None = None  # the here-document on standard input

    def __post_init__(self) -> None:
        self._expand = Expander(self._output_of, self.variables)

    @property
    def _folder(self) -> str:
        return "".join(self.variables.get("PWD", ()))

    def read(self, text: str) -> bool | None:
        return self._run(
            Parser(Language(tree_sitter_bash.language())).parse(text.encode()).root_node
        )

    def _run(self, node: Node) -> bool | None:
        self.findings.statements += 1
        if self.findings.statements > _MAX_STATEMENTS or self.depth > _MAX_DEPTH:
            self.findings.doubts[f"{self.file}: it loops or calls itself too often to follow"] = (
                None
            )
            return None
        children = [child for child in node.named_children if child.type != "comment"]
        match node.type:
            case "command":
                return self._command(node, children)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command":
                self._declare(node, children)
            case "unset_command":
                for name in map(source, children):
                    self.variables.pop(name, None)
            case "function_definition":
                self.functions[source(children[0])] = children[1]
            case "test_command":
                if node.parent and re.search(r"\s-[def]\s", source(node)):
                    self._doubt(node.parent, "it asks for a file, as this machine has them now")
                return holds([*self._operands(node)][1:-1])
            case "compound_statement" if source(node).startswith("(("):
                result = self._expand.arithmetic(source(node))
                return None if is_unknown(result) else result != "0"
            case "negated_command":
                return None if (status := self._run(children[0])) is None else not status
            case "list":
                return self._list(node, children[0], children[-1])
            case "if_statement":
                self._if(node)
            case "case_statement":
                self._case(node, children[0], children[1:])
            case "for_statement":
                values = node.children_by_field_name("value")
                for value in [word for each in values for word in self._expand.words(each)]:
                    self.variables[source(children[0])] = [value]
                    self._run(children[-1])
            case "while_statement" | "c_style_for_statement":
                self._doubt(node, "its loop was not followed")
            case "redirected_statement":
                return self._redirected(children)
            case "subshell":
                return self._child()._run_all(children)
            case _:
                if node.type == "ERROR":
                    self._doubt(node, "it is not understood as bash", always=True)
                return self._run_all(children)
        return True

    def _run_all(self, nodes: Sequence[Node]) -> bool | None:
        return [True, *map(self._run, nodes)][-1]

    def _child(self, **changes: object) -> "_Shell":
        copies = {"variables": dict(self.variables), "exported": set(self.exported)}
        return dataclasses.replace(self, **copies | changes)  # type: ignore[arg-type]

    def _place(self, node: Node) -> str:
        return f"{self.file} line {node.start_point.row + 1}"

    def _doubt(self, node: Node, cause: str, always: bool = False) -> None:
        """Most statements that set nothing and start nothing only check or print."""
        if always or re.search(r"\w\+?=|srun|torchrun|python", source(node)):
            self.findings.doubts[f"{self._place(node)}: {cause}"] = None

    # Variables

    def _assign(self, node: Node) -> None:
        name = source(node.children[0]).partition("[")[0]
        value, adds = node.child_by_field_name("value"), node.children[1].type == "+="
        earlier = self.variables.get(name, []) if adds else []
        if value and value.type == "array":
            parts = (part for part in value.named_children if part.type != "comment")
            self.variables[name] = [*earlier, *(w for p in parts for w in self._expand.words(p))]
        elif node.children[0].type == "subscript":
            self._doubt(node, "an array's single item was not set")
        else:
            text = self._expand.value(value) if value else ""
            self._set(name, "".join(earlier[:1]) + text)

    def _set(self, name: str, value: str) -> None:
        """A value that is wholly unknown goes by its variable's name. A secret is never held."""
        if is_secret(name, GAP.sub("", value)):
            self.findings.secrets.add(name)
        if name in self.findings.secrets or (GAP.fullmatch(value) and is_unknown(value)):
            value = unknown(name)
        self.variables[name] = [value]

    def _declare(self, node: Node, children: Sequence[Node]) -> None:
        exports = source(node).startswith("export") or "-x" in map(source, children)
        for child in children:
            if child.type == "variable_assignment":
                self._assign(child)
                name = source(child.children[0])
            else:
                name, equals, value = self._expand.value(child).partition("=")
                if equals:
                    self._set(name, value)
            if exports:
                self.exported.add(name)

    def _output_of(self, node: Node) -> str:
        shell = self._child(findings=Findings(statements=self.findings.statements), printed=[])
        shell._run_all(node.named_children)
        self.findings.statements = shell.findings.statements
        is_known = shell.printed and not shell.findings.runs
        return "\n".join(shell.printed).rstrip("\n") if is_known else unknown("COMMAND_OUTPUT")

    # Conditions

    def _operands(self, node: Node) -> Iterator[str]:
        """In their order. The parser groups a test's operators wrongly."""
        for child in node.children:
            if child.type in _EXPRESSIONS:
                yield from self._operands(child)
            else:
                yield self._expand.value(child)

    def _list(self, node: Node, first: Node, second: Node) -> bool | None:
        goes_on, status = node.children[1].type == "&&", self._run(first)
        if status is None:  # programs are taken to succeed
            if first.type == "test_command":
                self._doubt(second, "its condition cannot be known, and was taken as true")
            return self._run(second) if goes_on else None
        return self._run(second) if status == goes_on else status

    def _if(self, node: Node) -> None:
        for clause in (node, *(c for c in node.children if c.type.endswith("_clause"))):
            parts = [c for c in clause.children if not c.type.endswith("_clause")]
            then = next((i for i, part in enumerate(parts) if part.type == "then"), 0)
            status = self._run_all([p for p in parts[:then] if p.is_named and p.type != "comment"])
            if status is None:
                self._doubt(clause, "its condition cannot be known, and was taken as true")
            if status is not False:
                self._run_all([part for part in parts[then:] if part.is_named])
                return

    def _case(self, node: Node, subject: Node, items: Sequence[Node]) -> None:
        value = self._expand.value(subject)
        if GAP.search(value):
            self._doubt(node, f"it chooses by {GAP.findall(value)[0]}, which was taken as empty")
        for item in items:
            patterns = item.children_by_field_name("value")
            if any(fnmatchcase(GAP.sub("", value), self._expand.value(p)) for p in patterns):
                self._run_all([child for child in item.named_children if child not in patterns])
                return

    # Commands

    def _redirected(self, children: Sequence[Node]) -> bool | None:
        parts = [part for child in children[1:] for part in child.named_children]
        body = next((part for part in parts if part.type == "heredoc_body"), None)
        self.given = self._expand.value(body) if body else None
        status, self.given = self._run(children[0]), None
        return status

    def _command(self, node: Node, children: Sequence[Node]) -> bool | None:
        own = [child for child in children if child.type == "variable_assignment"]
        parts = [c for c in children if c not in own and not c.type.endswith("_redirect")]
        words = [word for part in parts for word in self._expand.words(_unwrapped(part))]
        while words[:1] in (["exec"], ["time"], ["nohup"], ["command"], ["builtin"]):
            del words[0]
        shell = self._child() if own else self
        for assignment in own:
            shell._assign(assignment)
            shell.exported.add(source(assignment.children[0]))
        return shell._start(node, words) if words else True

    def _start(self, node: Node, words: list[str]) -> bool | None:
        name, *given = words
        plain = [word for word in given if not word.startswith("-")]
        if name in self.functions:
            self.variables["@"], callers = given, self.variables.get("@", [])
            self._nested(lambda: self._run(self.functions[name]))
            self.variables["@"] = callers
        elif name == "eval":
            self._nested(lambda: self.read(" ".join(given)))
        elif name in ("source", ".") and plain:
            self._read_file(node, plain[0], self)
        elif name in ("cd", "pushd") and plain:
            self.variables["PWD"] = [whole_path(self._folder, plain[0])]
        elif name == "test":
            return holds(given)
        elif name == "read" and plain and self.given is not None:
            self._set(plain[-1], self.given.strip())
        elif name == "expr":
            self.printed.append(self._expand.arithmetic(" ".join(given)))
        elif (output := printed_by(words, self._folder, self.given)) is not None:
            self.printed.append(output)
        elif name in ("true", "false", ":"):
            return name != "false"
        else:
            self._start_program(node, words)
            return None
        return True

    def _start_program(self, node: Node, words: list[str]) -> None:
        for place, word in enumerate(words):
            if os.path.basename(word) in ("sh", "bash"):
                rest = words[place + 1 :]
                first = next((i for i, w in enumerate(rest) if not w.startswith("-")), len(rest))
                is_text = any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in rest[:first])
                text = rest[first] if is_text and rest[first:] else self.given
                rest = rest[first:]
            elif word.endswith(".sh") and not word.startswith("-"):
                text, rest = None, words[place:]
            else:
                continue
            shell = self._child(
                outer=[*self.outer, *words[:place]], depth=self.depth + 1, given=None
            )
            if text is not None:
                shell.file = f"{self._place(node)}, inner"
                shell.read(text)
            elif rest:
                shell.variables |= {"@": rest[1:], "0": rest[:1], "BASH_SOURCE": rest[:1]}
                self._read_file(node, rest[0], shell)
            return
        exported = {n: " ".join(v) for n, v in self.variables.items() if n in self.exported}
        run = Invocation([*self.outer, *words], exported, self._folder, self._place(node))
        self.findings.runs.append(run)

    def _read_file(self, node: Node, name: str, shell: "_Shell") -> None:
        path = Path(whole_path(self._folder, name))
        if path.name == "activate" or path.name.startswith((".", "conda")):
            self._doubt(node, "it sets up a shell. Give cluster.python or cluster.env", always=True)
            return
        try:
            text = read_script(path) if os.path.isfile(path) else None
        except InputError:
            text = None
        if text is None:
            self._doubt(node, "the file that it reads or runs was not found", always=True)
            return
        shell.file, caller = path.name, shell.file
        shell._nested(lambda: shell.read(text))
        shell.file = caller

    def _nested(self, run: Callable[[], object]) -> None:
        self.depth += 1
        run()
        self.depth -= 1


def _unwrapped(node: Node) -> Node:
    return node.children[0] if node.type == "command_name" else node
