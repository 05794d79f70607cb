"""What a study's jobs ran, with which versions, and on what."""

from collections.abc import Iterator, Sequence
from typing import Any

from nemo_tune.frameworks import FRAMEWORKS, framework_class
from nemo_tune.reports import about
from nemo_tune.storage import Record, StoredStudy

_VERSIONS = {
    "nemo": "NeMo",
    "bridge": "Megatron-Bridge",
    "megatron_core": "Megatron Core",
    "torch": "PyTorch",
    "cuda": "CUDA",
    "python": "Python",
    "gpu": "Device that the jobs saw",
}


def setup_of(study: StoredStudy, records: Sequence[Record]) -> dict[str, str]:
    """Name: value, of what is known. The versions are those that these trials saw."""
    return {name: str(value) for name, value in _facts(study, records) if value}


def _facts(study: StoredStudy, records: Sequence[Record]) -> Iterator[tuple[str, Any]]:
    workload, cluster = about.section(study, "workload"), about.section(study, "cluster")
    framework = framework_class(workload)
    yield "Framework", framework in FRAMEWORKS.values() and framework.title
    yield "Recipe", workload.get("recipe") and f"{workload['recipe']}, {workload['task']}"
    yield "Command", " ".join(workload.get("command") or ())
    yield "Model", about.model(study)
    yield "Sequence length", workload.get("seq_length")
    yield "Global batch", workload.get("global_batch_size")
    yield "Checkpoint", workload.get("checkpoint")
    yield "Hardware", about.hardware(study)
    for key in ("executor", "partition", "image"):
        yield key.capitalize(), cluster.get(key)
    yield "The jobs' Python", cluster.get("python")
    for name, section, key in (
        ("Arguments", workload, "arguments"),
        ("Overrides", workload, "overrides"),
        ("Environment", cluster, "env"),
        ("sbatch", cluster, "sbatch"),
    ):
        yield name, " ".join(f"{key}={value}" for key, value in section.get(key, {}).items())
    for key, name in _VERSIONS.items():  # several, if the image changed between runs
        seen = dict.fromkeys(record.environment.get(key) for record in records)
        yield name, ", ".join(str(version) for version in seen if version)
    yield "Window", "steps {}-{}".format(*about.window(study))
