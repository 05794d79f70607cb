"""All that turns a base recipe into the study's recipe at one candidate's settings."""

from collections.abc import Iterator
from typing import Any

from ...worker.edits import Change, New, with_dtypes
from .job import NemoJob
from .knobs import knob_changes
from .paths import DDP, KNOB_PATHS, MODEL
from .workload import workload_changes

_DDP_CONFIG = New(
    "megatron.core.distributed.DistributedDataParallelConfig", {"check_for_nan_in_grad": True}
)
# The workload sets these itself, from whichever of them is given.
_SIZE_PATHS = ("data.seq_length", f"{MODEL}.seq_length", f"{MODEL}.vocab_size")


def tuning_changes(job: NemoJob) -> list[Change]:
    """In order: the workload, the table's knobs, the overrides, then the dotted knobs."""
    changes = [*workload_changes(job), *knob_changes(job), *stated_changes(job)]
    if not job.parts["has_ddp_config"] and any(c.path.startswith(f"{DDP}.") for c in changes):
        changes.insert(0, Change(DDP, _DDP_CONFIG, why="what NeMo's default stands for"))
    return changes


def stated_changes(job: NemoJob) -> Iterator[Change]:
    """The overrides and the dotted knobs."""
    overrides = {p: v for p, v in job.overrides.items() if not _is_in_settings(job, p, v)}
    for path, value in (overrides | job.dotted_knobs).items():
        if path not in _SIZE_PATHS:
            yield Change(path, with_dtypes(value))


def _is_in_settings(job: NemoJob, path: str, value: Any) -> bool:
    """Whether an override only gave a knob its default, which the settings then carry."""
    if path == KNOB_PATHS["precision"]:  # it also names the format
        return not (value and job.knob("precision") == "fp8")
    if path == KNOB_PATHS["recompute_layers"] and job.knob("recompute") == "full":
        return bool(job.overrides.get(f"{MODEL}.recompute_method") != "uniform")
    return path in KNOB_PATHS.values()
