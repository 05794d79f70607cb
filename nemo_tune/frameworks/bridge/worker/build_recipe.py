"""All that turns a base recipe into the study's recipe at one candidate's settings."""

from collections.abc import Iterator
from typing import Any

from ...worker.edits import Change, with_dtypes
from .job import BridgeJob
from .knobs import knob_changes
from .paths import PATH_KNOBS, SEQ_LENGTH_PATHS, TRANSLATED_PATHS
from .workload import workload_changes

# The workload sets these itself, from whichever of them is given.
_SIZE_PATHS = (*SEQ_LENGTH_PATHS, "model.vocab_size")


def tuning_changes(job: BridgeJob) -> list[Change]:
    """In order: the workload, the table's knobs, the overrides, the dotted knobs, the variables."""
    variables = [
        Change(f"env_vars.{knob.removeprefix('env.')}", value)
        for knob, value in job.settings.items()
        if knob.startswith("env.") and value is not None
    ]
    return [*workload_changes(job), *knob_changes(job), *stated_changes(job), *variables]


def stated_changes(job: BridgeJob) -> Iterator[Change]:
    """The overrides and the dotted knobs."""
    overrides = {path: value for path, value in job.overrides.items() if _holds(job, path, value)}
    for path, value in (overrides | job.dotted_knobs).items():
        if path not in _SIZE_PATHS:
            yield Change(path, with_dtypes(value))


def _holds(job: BridgeJob, path: str, value: Any) -> bool:
    """An override of a knob's path gave the knob its default, and the settings may have another."""
    if job.overrides.get("model.recompute_method") == "uniform" and "recompute_num" in path:
        return bool(job.knob("recompute") == "full")  # it then counts the layers of a group
    if path in TRANSLATED_PATHS:
        knob, translate = TRANSLATED_PATHS[path]
        return bool(translate(value) == job.knob(knob))
    return path not in PATH_KNOBS
