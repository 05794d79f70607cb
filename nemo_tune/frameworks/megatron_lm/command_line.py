"""A Megatron-LM command line, in its parts. Every function here raises ValueError, with the fix."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.spec.secrets import is_secret, secrets_in

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_PYTHON = re.compile(r"python[\d.]*")
_TORCHRUN = ("torchrun", "ft_launcher")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_TORCHRUN_SWITCH = re.compile(
    r"-m|--(module|standalone|no.python|run.path|use.env|virtual.local.*)"
)
_REDIRECTION = re.compile(r"[12&]?>.*|\|&?|&")
# A path or a number that a shell was meant to fill in.
_VARIABLE = re.compile(r"[\w./:,=-]*(\$\{?[A-Za-z_]\w*\}?)[\w./:,${}-]*")


@dataclass(frozen=True)
class CommandLine:
    """`cd FOLDER && VARIABLES srun ... WRAPPER torchrun ... SCRIPT FLAGS > REDIRECTION`"""

    folder: str | None
    variables: dict[str, str] = field(hash=False)
    srun: tuple[str, ...]
    wrapper: tuple[str, ...]  # such as numactl
    torchrun: tuple[str, ...]  # with its options
    script: tuple[str, ...]  # with its Python, where there is no torchrun
    flags: tuple[str, ...]
    redirection: tuple[str, ...]

    def program(self, python: str) -> list[str]:
        """What runs in place of srun and torchrun: a job already has one task for each GPU."""
        if not self.torchrun:
            return [*self.wrapper, *self.script]
        first, *options = self.torchrun
        if _PYTHON.fullmatch(_base(first)):
            python, options = first, options[options.index("-m") + 2 :]
        elif "/" in first:
            python = str(PurePosixPath(first).with_name("python"))
        if {"--no-python", "--no_python"} & {*options}:
            return [*self.wrapper, *self.script]
        module = ["-m"] if {"-m", "--module"} & {*options} else []
        return [*self.wrapper, python, *module, *self.script]

    def for_shell(
        self, variables: Mapping[str, str], flags: Flags, nodes: int, gpus_per_node: int
    ) -> str:
        """The whole line again, with these in place of its own."""
        sizes = {"nnodes": nodes, "nproc_per_node": gpus_per_node, "nproc-per-node": gpus_per_node}
        return " ".join(
            [
                *([f"cd {shlex.quote(self.folder)} &&"] if self.folder else []),
                *(f"{name}={shlex.quote(value)}" for name, value in variables.items()),
                *map(_expanding, (*self.srun, *self.wrapper, *_resized(self.torchrun, sizes))),
                *(
                    w if _VARIABLE.fullmatch(w) else shlex.quote(w)
                    for w in (*self.script, *flags.words())
                ),
                *(w if _is_operator(w) else _expanding(w) for w in self.redirection),
            ]
        )


def parse(command: Iterable[str]) -> CommandLine:
    words = _mended(command)
    folder = None
    if words[:1] == ["cd"] and words[2:3] == ["&&"]:
        folder, words = words[1], words[3:]
    if joint := next((word for word in words if word in ("&&", "||", ";")), None):
        raise ValueError(f"has {joint}, and no shell runs it. Keep only the command that trains.")
    end = next((i for i, word in enumerate(words) if _REDIRECTION.fullmatch(word)), len(words))
    words, redirection = words[:end], words[end:]

    variables = _take_variables(words)
    srun = _take(words, _srun_length(words))
    variables |= _take_variables(words)
    start, end = _torchrun_span(words)
    wrapper, torchrun = _take(words, start), _take(words, end - start)
    # Options ahead of a Python file belong to a wrapper, such as numactl.
    file = next((i for i, word in enumerate(words) if word.endswith(".py")), 0)
    first_flag = next((i for i in range(file, len(words)) if words[i].startswith("--")), 0)
    if not (script := _take(words, first_flag)):
        raise ValueError(
            "is not a script followed by Megatron's flags. Write it as "
            "torchrun pretrain_gpt.py --num-layers ..., or use `nemo-tune init --from-script`."
        )
    if _base(script[0]) == "deepspeed":
        raise ValueError("runs DeepSpeed, whose flags are not Megatron-LM's. Remove `framework`.")
    _refuse_secrets(variables)
    if secrets_in(words):
        raise ValueError(
            "has a secret among its flags, and a command is stored. "
            "Have the program read it from a variable, and name that in cluster.secrets."
        )
    return CommandLine(
        folder, variables, srun, wrapper, torchrun, script, (*words,), (*redirection,)
    )


def _mended(command: Iterable[str]) -> list[str]:
    """Drop what a backslash at a line's end leaves behind, and keep each $(...) in one word."""
    words: list[str] = []
    for word in command:
        if words and "$(" in words[-1] and words[-1].count("(") > words[-1].count(")"):
            words[-1] += f" {word}"
        elif not word or word.strip():
            words.append(word.lstrip())
    return words


def _take(words: list[str], count: int) -> tuple[str, ...]:
    taken = tuple(words[:count])
    del words[:count]
    return taken


def _take_variables(words: list[str]) -> dict[str, str]:
    variables = {}
    if words[1:] and words[0] == "env" and not words[1].startswith("-"):
        del words[0]
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        variables[assignment[1]] = assignment[2]
        del words[0]
    return variables


def _srun_length(words: Sequence[str]) -> int:
    if not words or _base(words[0]) not in ("srun", "mpirun", "mpiexec"):
        return 0
    for place, name in enumerate(map(_base, words)):
        if name in (*_TORCHRUN, "env", "numactl", "singularity", "apptainer") or _PYTHON.fullmatch(
            name
        ):
            return place
    raise ValueError(f"has no python or torchrun after {words[0]}. Keep only what that runs.")


def _torchrun_span(words: Sequence[str]) -> tuple[int, int]:
    """Where torchrun begins, and where its options end."""
    names = [_base(word) for word in words]
    for place, name in enumerate(names):
        if name.endswith(".py"):
            break
        pythons = [i for i in range(place) if _PYTHON.fullmatch(names[i])]
        is_module = name in _TORCHRUN_MODULES and pythons and words[place - 1] == "-m"
        if is_module or name in _TORCHRUN:
            end = place + 1
            while end < len(words) and (option := words[end]).startswith(("-", "$")):
                is_whole = "=" in option or option[0] == "$" or _TORCHRUN_SWITCH.fullmatch(option)
                end += 1 if is_whole else 2
            return pythons[-1] if is_module else place, end
    return 0, 0


def _refuse_secrets(variables: Mapping[str, str]) -> None:
    for name in (name for name, value in variables.items() if is_secret(name, value)):
        raise ValueError(
            f"sets {name}, which looks like a secret, and a command is stored. "
            "Export it in your shell, and name it in cluster.secrets."
        )


def refuse_shell_variables(words: Iterable[str]) -> None:
    """For the words that a trial runs, which no shell sees."""
    for found in filter(None, map(_VARIABLE.fullmatch, words)):
        raise ValueError(f"has {found[1]}, and no shell fills it in. Write its value.")


def _resized(torchrun: Sequence[str], sizes: Mapping[str, int]) -> list[str]:
    """A size that is a variable, such as $SLURM_NNODES, follows the allocation by itself."""
    options = Flags(torchrun)
    for flag, values in list(options):
        if flag[2:] in sizes and values[:1] and values[0].isdigit():
            options.set(flag, sizes[flag[2:]], *values[1:])
    return options.words()


def _is_operator(word: str) -> bool:
    return bool(re.fullmatch(r"[\w./&>|-]+", word))


def _expanding(word: str) -> str:
    """Quoted so that the shell still fills in a launcher's variables."""
    if _VARIABLE.fullmatch(word):
        return word
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", word)) if "$" in word else shlex.quote(word)


def _base(word: str) -> str:
    return word.rpartition("/")[2]
