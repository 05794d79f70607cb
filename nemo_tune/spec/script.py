"""A study's script, and what it gives the `cluster` section."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from nemo_tune.script.editing import spans_of
from nemo_tune.script.reading import Script, read_script
from nemo_tune.spec.cluster import Cluster, slurm_word
from nemo_tune.spec.secrets import secrets_in
from nemo_tune.spec.values import parse_duration_s
from nemo_tune.spec.workload import Workload

_LITERAL = re.compile(r"[^$`\\(){}<>|&]{8,}")


def script_of(workload: Workload, cluster: Cluster, study_folder: Path) -> Script:
    """Raises ValueError, with the fix."""
    assert workload.script
    file = Path(workload.script[0])
    folder = study_folder if file.is_relative_to(study_folder) else file.parent
    if not cluster.ssh:
        folder = study_folder / cluster.sbatch.get("chdir", folder)
    return read_script(workload.script, workload.program, folder, cluster.public_env)


def cluster_of(script: Script, given: dict[str, Any]) -> dict[str, Any]:
    """The section as plain data, with the script's values for the keys that it leaves out."""
    options = script.options
    own: dict[str, Any] = {"nodes": script.nodes, "gpus_per_node": script.gpus_per_node}
    executor = given.get("executor") or ("slurm" if options or given.get("ssh") else "local")
    if str(executor).lower() == "slurm":
        for key in ("account", "partition"):
            with suppress(ValueError):  # the job then asks for it as the script does
                own[key] = key in options and slurm_word(str(options[key]))
        with suppress(ValueError):
            own["time"] = f"{parse_duration_s(options.get('time'))}s"
    own = {key: value for key, value in own.items() if value and given.get(key) is None}
    secrets = {name: value for value, name in _secrets(script).items()}
    return given | own | {"executor": executor, "env": (given.get("env") or {}) | secrets}


def without_secrets(text: str, script: Script) -> str:
    """With variables in their place, which a job gets as it does the study's other secrets."""
    for value, name in _secrets(script).items():
        variable = f"${{{name}}}"
        for start, end in reversed(list(spans_of(text, "raw_string"))):
            quoted = text[start:end].replace(value, f"'\"{variable}\"'")
            text = text[:start] + quoted + text[end:]
        text = text.replace(f"'{value}'", f'"{value}"').replace(value, variable)
    return text


def _secrets(script: Script) -> dict[str, str]:
    """Each one's value, and the variable that carries it."""
    text = re.sub(r"\$\{(\w+):?[-=]([^}]*)\}", r" \1=\2 ", "\n".join(script.texts.values()))
    found = (value.partition(",")[0] for value in secrets_in(text.split()))  # as in --export
    values = dict.fromkeys(value for value in found if _LITERAL.fullmatch(value))
    return {value: f"NEMO_TUNE_SECRET_{number}" for number, value in enumerate(values, 1)}
