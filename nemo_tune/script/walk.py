"""A walk: bash runs the guarded script on this machine, and starts only commands that read.

It shows which files the script uses, what it submits, and what its program would get. It lacks the
site's modules and containers, so only a job's word counts for a trial.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import join, quote

from nemo_tune.script import copies, rewriting, sbatch
from nemo_tune.script.copies import decoded

_PATIENCE_S = 20
_MARKER_BYTES = 200
_READ_ONLY_PYTHON = [sys.executable, "-BIS", str(Path(__file__).with_name("read_only.py"))]
_NOT_INHERITED = re.compile(r"SLURM_.*|BASH_(FUNC_.*|ENV)|NEMO_TUNE_.*|SHELLOPTS|WORLD_SIZE")


@dataclass(frozen=True)
class Route:
    """How bash gets from the script's first line to its program."""

    is_login: bool = False  # the script starts on the login node, and submits the job
    is_lenient: bool = False  # only past an `exit` or an error, such as a folder that is not here
    markers: tuple[str, ...] = ()  # only without these files, which the real run has left


@dataclass(frozen=True)
class Walk:
    route: Route
    used: tuple[str, ...] = ()  # the scripts that it starts or sources
    options: sbatch.Options = field(default_factory=dict)  # of its job
    way: int = 0  # which of its sbatch calls submits that job, from 1
    launchers: tuple[str, ...] = ()  # the words of srun, torchrun and their like
    program: str | None = None  # its path. None if the walk did not get there
    flags: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    touched: tuple[str, ...] = ()  # the small files that it writes, and that exist
    is_stuck: bool = False
    refusal: str = ""  # the guards'
    last_words: str = ""


def walk(
    texts: Mapping[str, str],
    arguments: Sequence[str],
    program: str,
    folder: str,
    variables: Mapping[str, str],
    route: Route,
) -> Walk:
    """`texts` are scripts by their paths, the one to run first. `variables` are its job's."""
    main = next(iter(texts))
    with tempfile.TemporaryDirectory(prefix="nemo-tune-") as name:
        place = Path(name).resolve()
        (place / "copies").mkdir()
        more = [
            f"nemo_tune_rewriter=({join([sys.executable, '-P', rewriting.__file__, program])})",
            f"nemo_tune_python=({join(_READ_ONLY_PYTHON)})",
            f"nemo_tune_lenient={'1' * route.is_lenient} nemo_tune_main={quote(main)}",
            Path(__file__).with_name("walk.sh").read_text(),
        ]
        files = copies.guarded_copies(
            texts, program, str(place), name, "any", route.markers, "\n".join(more)
        )
        for file, data in files.items():
            (place / file).write_bytes(data)
        given = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
        given |= {**variables, "SLURM_SUBMIT_DIR": folder, "NEMO_TUNE_BATCH": "1", "TMPDIR": name}
        if route.is_login:
            given["NEMO_TUNE_LOGIN"] = given.pop("SLURM_JOB_ID")
            del given["SLURM_JOBID"]
        command = ["bash", f"{place}/copies/0.sh", *copies.marked(arguments, program)]
        ended = _run(command, folder if os.path.isdir(folder) else name, given, place / "job.log")
        return replace(_findings(place, texts[main], route), is_stuck=not ended)


def _run(command: list[str], folder: str, variables: Mapping[str, str], log: Path) -> bool:
    """Whether it ended in time. Nothing that it starts outlives it."""
    with log.open("ab") as output:
        bash = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        bash.wait(_PATIENCE_S)
        return True
    except subprocess.TimeoutExpired:
        return False
    finally:
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)
        bash.wait()


def _touched(shadows: Path) -> Iterator[str]:
    for folder, _, names in os.walk(shadows):
        for name in sorted(names):
            real = "/" / Path(folder, name).relative_to(shadows)
            if os.path.isfile(real) and os.path.getsize(real) < _MARKER_BYTES:
                yield str(real)


def _findings(place: Path, script: str, route: Route) -> Walk:
    def text(name: str) -> str:
        with suppress(FileNotFoundError), (place / name).open("rb") as file:
            return decoded(file.read(2**24))
        return ""

    def words(name: str) -> list[str]:
        return text(name).split("\0")[:-1]

    options = sbatch.header_of(text("submitted").replace("\r", "") or script)
    folder, program, *flags = words("arguments") or ("", None)
    said = text("job.log").replace(rewriting.MARK, "")
    refusal = re.search(r"^nemo-tune error: (.*)", said, re.M)
    own_lines = [line for line in said.splitlines() if not line.startswith("nemo-tune")]
    return Walk(
        route,
        used=tuple(
            dict.fromkeys(path for path in words("used") if not path.startswith(f"{place}/"))
        ),
        options=options | sbatch.options_in(words("options")),
        way=text("calls").count("\n"),
        launchers=tuple(words("launchers")),
        program=program and os.path.join(folder or "", program),
        flags=tuple(flag.replace(str(place), "") for flag in flags),
        variables=dict(pair.partition("=")[::2] for pair in words("variables")),
        touched=tuple(_touched(place / "files")),
        refusal=refusal[1] if refusal else "",
        last_words=own_lines[-1][:300] if own_lines else "",
    )
