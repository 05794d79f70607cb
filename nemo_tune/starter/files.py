"""What every way to write a first study file shares."""

import shlex
from pathlib import Path

from nemo_tune.errors import InputError
from nemo_tune.spec.gpus import table_name
from nemo_tune.starter.schema import schema_text

SCHEMA_FILE = "study.schema.json"
_GUESSED_GPU = "h100"


def gpu_to_write(named: str | None) -> tuple[str | None, list[str]]:
    """cluster.gpu, and what to say of it. A GPU that the table lacks gets no other's figures."""
    if not named:
        return _GUESSED_GPU, [f"No GPU is named, so cluster.gpu is a guess: {_GUESSED_GPU}."]
    if gpu := table_name(named):
        return gpu, []
    return None, [
        f"The GPU {named} is not a known one. For estimates, give its figures as cluster.gpu: "
        f"{{name: {named}, memory_gb: ..., bf16_tflops: ...}}."
    ]


def save_study(text: str, output: Path) -> str:
    """Never over an existing file. Returns the line that says what was written."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if output.exists() or output.is_symlink():
            raise InputError(f"{output}: exists already. Remove it, or give another --output.")
        with output.open("x", encoding="utf-8") as file:
            file.write(f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}")
        schema = output.with_name(SCHEMA_FILE)
        if not schema.exists():
            schema.write_text(schema_text(), encoding="utf-8")
    except OSError as error:
        problem = f"cannot be written: {error.strerror}"
        raise InputError(f"{output}: {problem}. Give another --output.") from None
    return f"Wrote {output}. {SCHEMA_FILE} beside it gives editors completion."


def next_step(output: Path) -> str:
    name = shlex.quote(str(output))
    return f"Next: `nemo-tune check {name}`, then `plan`, then `optimize`."
