"""The files that run in a script's place: its guarded copies, and the guards."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from shlex import join, quote

from nemo_tune.script.rewriting import MARK, guarded_file
from nemo_tune.script.sbatch import Options

USUAL_PROGRAM = r"pretrain_[A-Za-z0-9_${}-]+\.py"
# Python that removes or moves files.
_REMOVES = r"rmtree|os\.(remove|unlink|rename|replace|rmdir)|\.(unlink|rename)\(|shutil\.move"


def program_pattern(name: str | None) -> str:
    """A regular expression that both Python and bash read."""
    return re.sub(r"[^\w-]", r"[\g<0>]", Path(name).name) if name else USUAL_PROGRAM


def guarded_copies(
    texts: Mapping[str, str],
    program: str,
    folder: str,
    study: str,
    way: object,
    markers: Sequence[str],
    more: str = "",
) -> dict[str, bytes]:
    """For a job's `folder` in the `study`'s. `texts` are by their paths, the script's own first.

    `way` is the number of the sbatch call that leads to the training. `markers` are files that
    the copy takes to be absent. `more` follows the guards.
    """
    values = {"folder": folder, "study": study, "program": program, "removes": _REMOVES, "way": way}
    guards = [
        "declare -F nemo_tune_run >/dev/null && return",
        *(f"nemo_tune_{name}={quote(str(value))}" for name, value in values.items()),
        f"nemo_tune_originals=({join(texts)})",
        f"nemo_tune_markers=({join(markers)})",
        Path(__file__).with_name("guards.sh").read_text(),
        more,
        '[ "$BASH_SOURCE" != "$0" ] || nemo_tune_run "$@"\n',
    ]
    copies = {
        f"copies/{number}.sh": guarded_file(encoded(text), program, f"{folder}/guards.sh", path)
        for number, (path, text) in enumerate(texts.items())
    }
    return {"guards.sh": encoded("\n".join(guards)), **copies}


def marked(arguments: Sequence[str], program: str) -> list[str]:
    """The script's own arguments may name the program too."""
    return [re.sub(rf"(?:{program})$", rf"\g<0>{MARK}", word) for word in arguments]


def job_variables(options: Options, path: str) -> dict[str, str]:
    """What Slurm would tell the real job, and does not tell a trial."""
    variables = {"SLURM_JOB_NAME": str(options.get("job-name") or Path(path).name)}
    if first := re.match(r"\d+", str(options.get("array"))):
        variables["SLURM_ARRAY_TASK_ID"] = first[0]
    pairs = (word.partition("=") for word in str(options.get("export")).split(","))
    return variables | {name: value for name, is_set, value in pairs if is_set}


def allocation_variables(nodes: int, gpus: int, tasks_per_node: int) -> dict[str, str]:
    """Those of a job of this size, for where Slurm runs none."""
    values = {
        **dict.fromkeys(("JOB_ID", "JOBID", "ARRAY_JOB_ID", "CPUS_PER_TASK", "CPUS_ON_NODE"), 1),
        **dict.fromkeys(("NNODES", "JOB_NUM_NODES"), nodes),
        **dict.fromkeys(("NODELIST", "JOB_NODELIST"), "localhost"),
        **dict.fromkeys(("GPUS_ON_NODE", "GPUS_PER_NODE"), gpus),
        **dict.fromkeys(("NTASKS", "NPROCS"), nodes * tasks_per_node),
        **dict.fromkeys(("NODEID", "PROCID", "LOCALID"), 0),
        "NTASKS_PER_NODE": tasks_per_node,
    }
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
