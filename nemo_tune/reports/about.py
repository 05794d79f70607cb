"""What a study ran, and on what."""

from contextlib import suppress
from typing import Any

from nemo_tune.reports.figures import counted
from nemo_tune.search.experience.studies import Unusable, as_run
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import spell
from nemo_tune.storage import StoredStudy


def section(study: StoredStudy, name: str) -> dict[str, Any]:
    """A section of the study file, as it was when the study last ran."""
    return study.state.spec.get(name) or {}


def scenario(study: StoredStudy) -> Scenario:
    """An empty one, if its workload can no longer be read."""
    with suppress(Unusable):
        return as_run(study)[1]
    return Scenario()


def window(study: StoredStudy) -> tuple[int, int]:
    first, last = section(study, "objective").get("steps", (80, 100))
    return first, last


def is_replay(study: StoredStudy) -> bool:
    return section(study, "cluster").get("table") is not None


def is_cpu(study: StoredStudy) -> bool:
    return (section(study, "cluster").get("gpu") or {}).get("name") == "cpu"


def provenance(study: StoredStudy) -> str:
    """A warning where the timings are not those of jobs on GPUs, else nothing."""
    if is_replay(study):
        return "These timings were replayed from a table. No job ran."
    return "These timings are from CPU. They say nothing about GPUs." if is_cpu(study) else ""


def timings(study: StoredStudy) -> str:
    if is_replay(study):
        return "replayed"
    return "cpu" if is_cpu(study) else "gpu"


def cost_unit(study: StoredStudy) -> str:
    if is_replay(study):
        return "simulated GPU-hours"
    return "CPU-process-hours" if is_cpu(study) else "GPU-hours"


def subject(study: StoredStudy) -> str:
    """What was trained, and on what."""
    workload, parts = section(study, "workload"), [model(study)]
    if recipe := workload.get("recipe"):
        data = workload["data"]
        parts.insert(0, f"{recipe.rpartition(':')[2]}, {workload['task']}")
        parts.append("real data" if data["files"] or data["source"] else "mock data")
    return " · ".join(filter(None, [*parts, hardware(study)]))


def model(study: StoredStudy) -> str:
    """What the study file says of the model's shape."""
    sizes = section(study, "workload").get("model", {})
    if config := sizes.get("config"):
        return f"{config.get('model_type', 'a Hugging Face model')}, {sizes['layers']} layers"
    return ", ".join(f"{name} {spell(size)}" for name, size in sizes.items() if size is not None)


def hardware(study: StoredStudy) -> str:
    if not (cluster := section(study, "cluster")):
        return ""
    gpu = cluster["gpu"]["name"] if cluster["gpu"] else "GPU"
    return f"{counted(cluster['nodes'], 'node')} of {cluster['gpus_per_node']} × {gpu}"
