"""A script's file → the script, with the files that it uses. Raises ValueError, with the fix."""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nemo_tune.script import sbatch
from nemo_tune.script.copies import (
    USUAL_PROGRAM,
    allocation_variables,
    decoded,
    encoded,
    job_variables,
    program_pattern,
)
from nemo_tune.script.rewriting import guarded_file, unguarded_line
from nemo_tune.script.walk import Route, Walk, walk

LIMIT_KB = 256
_OTHER_SHELL = re.compile(r"#!.*\b(t?csh|zsh|fish|python[\d.]*|perl)\b")
_ASKS_IF_IN_A_JOB = re.compile(r"-[znv] +\"?\$?\{?SLURM_JOB_?ID|SLURM_JOB_?ID[:+\w}\"-]* +[=!]=? ")
_USUAL_GPUS = 8
_MOST_MARKERS = 4


@dataclass(frozen=True)
class Script:
    texts: dict[str, str]  # by their paths: the script, and then those that it starts or sources
    arguments: tuple[str, ...]
    program: str  # a regular expression for its name
    folder: str  # where the script is submitted from
    variables: dict[str, str]  # that the study gives its jobs
    walk: Walk

    @property
    def path(self) -> str:
        return next(iter(self.texts))

    @property
    def options(self) -> sbatch.Options:
        return self.walk.options

    @property
    def nodes(self) -> int:
        return sbatch.nodes_of(self.options)

    @property
    def gpus_per_node(self) -> int | None:
        """Where it asks Slurm for none, or for whole nodes, its launcher tells."""
        ranks = self.walk_value("nproc.per.node")
        tasks = sbatch.tasks_per_node(self.options)
        asked = sbatch.gpus_per_node(self.options)
        if ranks:  # srun may start fewer tasks than the job has
            return min(ranks * tasks, asked or ranks)
        return asked or (tasks if tasks > 1 else None)

    def options_for(self, nodes: int, gpus: int) -> sbatch.Options:
        """Those of a job of this size. Its GPUs are written as they were, if it has as many."""
        has_as_many = self.gpus_per_node in (None, gpus)
        return sbatch.resized(self.options, nodes, None if has_as_many else gpus)

    def walk_value(self, option: str, walked: Walk | None = None) -> int | None:
        """The number that a launcher's option has, by a regular expression for its name."""
        words = " ".join((walked or self.walk).launchers)
        found = re.search(rf"(?:^| )--?(?:{option})[ =]?(\d+)\b", words)
        return int(found[1]) if found else None

    def walked(self, texts: Mapping[str, str] | None = None, nodes: int = 0, gpus: int = 0) -> Walk:
        """Another walk by the same route: of other texts, or in a job of another size."""
        options = sbatch.resized(self.options, nodes or self.nodes)
        gpus = gpus or sbatch.gpus_per_node(options) or _USUAL_GPUS
        job = allocation_variables(nodes or self.nodes, gpus, sbatch.tasks_per_node(options))
        job |= job_variables(options, self.path) | self.variables
        texts = texts or self.texts
        return walk(texts, self.arguments, self.program, self.folder, job, self.walk.route)

    def lines_with(self, pattern: str) -> Iterator[tuple[str, str]]:
        """The place of each line of code that has it, as file:line, and what matched."""
        for path, text in self.texts.items():
            for number, line in enumerate(text.splitlines(), 1):
                if not line.lstrip().startswith("#") and (found := re.search(pattern, line)):
                    yield f"{Path(path).name}:{number}", found[0]


def read_script(
    words: Sequence[str], program: str | None, folder: Path, variables: Mapping[str, str]
) -> Script:
    """`words` are the file and its arguments, and `folder` is where it is submitted from."""
    path = words[0]
    text = text_of(path)
    if shell := _OTHER_SHELL.match(text):
        raise ValueError(f"{path} is for {shell[1]}. Give a bash script.")
    checked = _checked(encoded(text))
    if checked.returncode:
        problem = decoded(checked.stderr).splitlines()[0].removeprefix("bash: ")
        raise ValueError(f"{path}: {problem[:300]}. Mend the script.")
    _require_guards(path, text)
    header = sbatch.header_of(text)
    if isinstance(header.get("chdir"), str):
        folder = folder / str(header["chdir"])
    start = Walk(Route(), options=header)
    script = Script(
        {path: text}, (*words[1:],), program_pattern(program), str(folder), {**variables}, start
    )
    script = replace(script, walk=_best_walk(script))
    if script.walk.way and script.options != header:  # only now is its job's size known
        script = replace(script, walk=script.walked())
    texts = {path: text} | {used: text_of(used) for used in script.walk.used}
    for used in script.walk.used:
        _require_guards(used, texts[used])
    return replace(script, texts=texts)


def _checked(code: bytes) -> subprocess.CompletedProcess[bytes]:
    in_english = os.environ | {"LC_ALL": "C"}
    command = ["bash", "-O", "extglob", "-n"]
    return subprocess.run(command, input=code, capture_output=True, env=in_english)


def _faulty_line(code: bytes) -> int | None:
    """Of the first error, or of a here-document that never ends, of which bash only warns."""
    lines = re.findall(rb"(?:bash:|here-document at) line (\d+)", _checked(code).stderr)
    return min(map(int, lines), default=None)


def _require_guards(path: str, text: str) -> None:
    """tree-sitter misreads some bash. A copy must not run unguarded, or die of our own error."""
    code = encoded(text)
    if line := unguarded_line(code):
        raise ValueError(f"{path}:{line}: cannot tell what this writes to. Write it more plainly.")
    line = _faulty_line(guarded_file(code, USUAL_PROGRAM, "", path))
    if line and not _faulty_line(code):  # a template or a list of flags need not be bash
        added_lines = 0 if text.startswith("#!") else 1
        line = min(line - added_lines, len(text.splitlines()))
        raise ValueError(
            f"{path}:{line}: nemo-tune misreads this line or one above it, so it cannot guard a "
            "trial. Write that part more plainly."
        )


def text_of(path: str) -> str:
    """Bash reads bytes, so only what Windows adds is taken off."""
    try:
        with open(path, "rb") as file:
            data = file.read(LIMIT_KB * 1024 + 1)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > LIMIT_KB * 1024:
        raise ValueError(f"{path} is over the limit of {LIMIT_KB} kB. Is it the right file?")
    if b"\0" in data:
        raise ValueError(f"{path} is not text that bash reads. Save it as plain UTF-8.")
    return decoded(data).removeprefix("\ufeff").replace("\r\n", "\n")


def _by_route(script: Script, route: Route) -> Walk:
    return replace(script, walk=replace(script.walk, route=route)).walked()


def _past_markers(script: Script, walked: Walk) -> Walk:
    """A script may stop at a file that it writes itself, such as one that says that it runs."""
    for marker in walked.touched[:_MOST_MARKERS] if walked.route.is_lenient else ():
        strict = _by_route(script, Route(walked.route.is_login, markers=(marker,)))
        if strict.program:
            return strict
    return walked


def _best_walk(script: Script) -> Walk:
    """The first that gets to the program, or else the script's as a job."""
    text = script.texts[script.path]
    may_submit = bool(re.search(r"^[^#\n]*\bsbatch\b", text, re.M))
    starts_outside = may_submit and (not script.options or _ASKS_IF_IN_A_JOB.search(text))
    places = [True, False] if starts_outside else [False, True]
    tried: list[Walk] = []
    for route in (Route(place, is_lenient) for is_lenient in (False, True) for place in places):
        walked = _by_route(script, route)
        if walked.refusal or (walked.program and bool(walked.way) == route.is_login):
            walked = _past_markers(script, walked)
            return replace(walked, last_words=tried[0].last_words if tried else "")
        if walked.is_stuck:  # any other route would take as long
            return walked
        tried.append(walked)
    used = dict.fromkeys(path for walked in tried for path in walked.used)
    first = tried[0] if tried[0].way or not tried[0].route.is_login else tried[1]
    return replace(first, used=tuple(used), way=min(first.way, 1))
