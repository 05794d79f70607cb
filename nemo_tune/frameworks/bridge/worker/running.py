"""Build a job's recipe, and run it."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from megatron.bridge.training.callbacks import Callback
from megatron.bridge.training.gpt_step import forward_step
from megatron.bridge.training.pretrain import pretrain
from megatron.bridge.training.tokenizers.tokenizer import build_tokenizer
from megatron.bridge.training.utils import checkpoint_utils

from ...megatron.worker.environment import require_gpus
from ...megatron.worker.workload import require_files
from ...worker.diff import diff
from ...worker.edits import Change
from ...worker.folders import one_job_at_a_time
from ...worker.functions import exported_recipe
from ...worker.hub import hub_errors
from ...worker.job import Action
from ...worker.messages import SetupError, is_first_rank
from ...worker.sft_data import holds_chats
from . import benchmark, nvidia, training, verifying
from .container import EDITOR, lines_of
from .describe import describe
from .hf_weights import start_from_hf_weights
from .job import BridgeJob
from .knobs import knob_changes
from .names import BENCHMARKS
from .readback import CheckSettings, ProveTraining
from .recipes import base_recipe
from .release import for_release
from .standalone import adapt_random_weights
from .workload import checkpoint_of, has_random_weights, hf_weights_of, tuning_changes

_WEIGHTS = (".safetensors", ".bin")
# The sizes that a checkpoint must share with the model, as its config.json names them.
_CHECKED_SIZES = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "ffn_hidden": "intermediate_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
}


def described(job: BridgeJob) -> tuple[Any, BridgeJob]:
    """The base recipe, and the job with that recipe's description."""
    cfg, origin = base_recipe(job.workload)
    if holds_chats(job.workload["data"]["source"]):
        origin["has_chats"] = True
    if is_hf_folder(checkpoint_of(job)):
        origin["has_hf_weights"] = True
    return cfg, dataclasses.replace(job, description=describe(cfg, origin))


def is_hf_folder(folder: str | None) -> bool:
    return bool(folder and Path(folder, "config.json").exists())


def _with(job: BridgeJob, benchmarks: Mapping[str, Any]) -> BridgeJob:
    return dataclasses.replace(job, description={**job.description, "benchmarks": benchmarks})


def with_benchmarks(job: BridgeJob) -> BridgeJob:
    """The job, with the whole of the description that the driver keeps."""
    cfg, job = described(job)
    is_benchmark = job.parts["source"].startswith(BENCHMARKS)
    return _with(job, {} if is_benchmark else nvidia.all_for(job, cfg))


def checked_description(job: BridgeJob) -> Mapping[str, Any]:
    """Raises SetupError for an override that the recipe has no place for."""
    cfg, job = described(job)
    # The study's data may replace the recipe's dataset with one that has other fields.
    stated = [change for change in job.stated_changes() if not change.path.startswith("dataset.")]
    _apply(cfg, job, for_release(job, [*knob_changes(job), *stated]))
    return with_benchmarks(job).description


def _apply(cfg: Any, job: BridgeJob, changes: Iterable[Change]) -> None:
    if not job.has("env_vars"):
        cfg.env_vars = {}
    EDITOR.apply(cfg, changes)


def set_variables(cfg: Any) -> None:
    """The recipe's fill in what the job leaves unset."""
    for name, value in getattr(cfg, "env_vars", {}).items():
        os.environ.setdefault(name, str(value))


def job_recipe(job: BridgeJob) -> tuple[Any, BridgeJob, str]:
    """The recipe that the job runs, the described job, and the diff from the base recipe."""
    cfg, job = described(job)
    job = _with(job, nvidia.chosen_by(job, cfg))
    base = list(lines_of(cfg))
    if job.stretch:
        cfg = exported_recipe(job)
        verifying.adapt(cfg, job, job.stretch)
    else:
        _apply(cfg, job, tuning_changes(job))
        (benchmark if job.action == Action.BENCHMARK else training).adapt(cfg, job)
    return cfg, job, diff(base, list(lines_of(cfg)))


def run(cfg: Any, job: BridgeJob, started: float) -> None:
    require_files(job)
    if checkpoint := checkpoint_of(job):
        _check_checkpoint(checkpoint, job)
    if not job.cpu:
        require_gpus(job.gpus_per_node)
    if not (cfg.checkpoint.pretrained_checkpoint or job.stretch):
        _start_without_weights(cfg, job)
    elif not job.stretch and (folder := hf_weights_of(job)):
        start_from_hf_weights(cfg, folder)
        if cfg.peft:
            adapt_random_weights(cfg)

    callbacks = [CheckSettings(job)]
    if job.action == Action.BENCHMARK:
        callbacks.append(ProveTraining(job.steps))
    elif job.action == Action.TRAIN:
        callbacks += training.callbacks(job, started)
    elif job.stretch and job.stretch.validates:
        callbacks.append(verifying.ValidateAtEnd())
    if job.workload["data"]["files"] and cfg.dataset.path_to_cache and is_first_rank():
        callbacks.append(LockIndex(Path(cfg.dataset.path_to_cache)))
    if name := cfg.tokenizer.tokenizer_model:
        with hub_errors(name):  # Bridge builds it again later, among errors of all kinds
            build_tokenizer(cfg.tokenizer)
    pretrain(cfg, forward_step, callbacks=callbacks)  # it fine-tunes too


class LockIndex(Callback):
    """Holds the lock while the data's index is built."""

    def __init__(self, index: Path) -> None:
        self._index, self._held = index, contextlib.ExitStack()

    def on_data_init_start(self, context: Any) -> None:
        self._held.enter_context(one_job_at_a_time(self._index))

    def on_train_start(self, context: Any) -> None:
        self._held.close()


def _start_without_weights(cfg: Any, job: BridgeJob) -> None:
    task = job.workload["task"]
    if task == "lora" and has_random_weights(job):
        adapt_random_weights(cfg)
    elif task == "lora" or (
        task == "sft" and not (has_random_weights(job) or job.train.start_from)
    ):
        raise SetupError(
            "fine-tuning on the recipe's own data needs weights. Give workload.checkpoint."
        )


def _check_checkpoint(folder: str, job: BridgeJob) -> None:
    if checkpoint_utils.checkpoint_exists(folder):
        return
    if not (is_hf_folder(folder) and any(f.suffix in _WEIGHTS for f in Path(folder).iterdir())):
        raise SetupError(
            f"the job finds no weights in {folder}. Give the folder of a Hugging Face or "
            "Megatron checkpoint, and check the mounts."
        )
    config = json.loads(Path(folder, "config.json").read_text("utf-8"))
    sizes = {name: config.get(key) for name, key in _CHECKED_SIZES.items()}
    if other := [name for name, size in sizes.items() if size not in (None, job.size(name))]:
        raise SetupError(
            f"the checkpoint {job.workload['checkpoint']} has other {' and '.join(other)} than the "
            "recipe. Choose its recipe, or give the checkpoint as workload.model too."
        )
