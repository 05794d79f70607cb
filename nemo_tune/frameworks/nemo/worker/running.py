"""Build a job's recipe, and run it."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import fiddle
import torch
from nemo.lightning import _strategy_lib

from ...megatron.worker.environment import require_gpus
from ...megatron.worker.shape import size_of
from ...megatron.worker.workload import require_files
from ...worker.diff import diff
from ...worker.folders import one_job_at_a_time
from ...worker.functions import exported_recipe
from ...worker.hub import hub_errors
from ...worker.job import Action
from ...worker.messages import SetupError, is_first_rank
from . import benchmark, training, verifying
from .describe import describe
from .diff import lines_of
from .job import NemoJob
from .knobs import tuning_changes
from .memory import LogPeakMemory
from .readback import CheckSettings, ProveTraining
from .recipe_edits import EDITOR
from .recipes import base_recipe
from .workload import SHAPE_FILE


def described(job: NemoJob) -> tuple[Any, NemoJob]:
    """The base recipe, and the job with that recipe's description."""
    recipe, needed = base_recipe(job.workload)
    return recipe, dataclasses.replace(job, description=describe(recipe, needed))


def job_recipe(job: NemoJob) -> tuple[Any, NemoJob, str]:
    """The recipe that the job runs, the described job, and the diff from the base recipe."""
    recipe, job = described(job)
    base = list(lines_of(recipe))
    if job.stretch:
        recipe = exported_recipe(job)
        verifying.adapt(recipe, job, job.stretch)
    else:
        EDITOR.apply(recipe, tuning_changes(job))
        (benchmark if job.action == Action.BENCHMARK else training).adapt(recipe, job)
    return recipe, job, diff(base, list(lines_of(recipe)))


def run(job: NemoJob, started: float) -> None:
    if is_first_rank() and job.describes:
        described(job)[1].leave_description()
    recipe, job, changed = job_recipe(job)
    if is_first_rank():
        Path(job.folder, "config.diff").write_text(changed, "utf-8")
    _check_inputs(job)
    if not job.cpu:
        require_gpus(job.gpus_per_node)

    # A checkpoint's context names the trainer's callbacks. It must load without this package,
    # so ours join only after the trainer is made.
    callbacks = recipe.trainer.callbacks or []
    ours = [c for c in callbacks if _is_ours(c)]
    recipe.trainer.callbacks = [c for c in callbacks if not _is_ours(c)]
    tokenizer = job.workload["tokenizer"]
    with hub_errors("the recipe's tokenizer" if tokenizer == "null" else tokenizer):
        start = fiddle.build(recipe)
    trainer, data = start.keywords["trainer"], start.keywords["data"]
    trainer.callbacks[:0] = [
        *_callbacks(job, started),
        *map(fiddle.build, ours),
        CheckSettings(job),
        LogPeakMemory(job.cpu),
    ]
    if (index := getattr(data, "index_mapping_dir", None)) and is_first_rank():
        data.setup = one_job_at_a_time(Path(index))(data.setup)
    # NeMo's strategy has no argument for the seed.
    seeded = functools.partial(_strategy_lib.init_parallel_ranks, seed=job.nemo_seed)
    _strategy_lib.init_parallel_ranks = seeded

    start()
    if torch.distributed.is_initialized():
        torch.distributed.barrier()  # rank 0 holds the store that the others still use
        torch.distributed.destroy_process_group()


def _callbacks(job: NemoJob, started: float) -> list[Any]:
    if job.stretch:
        return verifying.callbacks(job, job.stretch)
    is_long = job.action == Action.TRAIN
    return training.callbacks(job, started) if is_long else [ProveTraining(job.steps)]


def _is_ours(callback: Any) -> bool:
    is_config = isinstance(callback, fiddle.Buildable)
    return is_config and fiddle.get_callable(callback).__module__.startswith(f"{__package__}.")


def _check_inputs(job: NemoJob) -> None:
    """Name the faults that NeMo would meet late, or pass over in silence."""
    require_files(job)
    stated = Path(job.prepared.get("checkpoint", ""), SHAPE_FILE)
    if job.workload["checkpoint"] and stated.exists():
        shape = json.loads(stated.read_text())
        ours = {name: size_of(job, name) for name in shape}
        ours["kv_heads"] = ours["kv_heads"] or ours["heads"]
        if other := {name: size for name, size in shape.items() if ours[name] not in (size, None)}:
            raise SetupError(
                f"the checkpoint {job.workload['checkpoint']} has another shape than the recipe. "
                f"Choose its recipe, or add to workload.model: {json.dumps(other)}"
            )
