"""Describe a recipe as plain data: all that the rules, the knobs and an export need of it."""

import functools
import importlib
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from megatron.bridge.training.config import GPTDatasetConfig
from megatron.bridge.training.mixed_precision import get_mixed_precision_config
from megatron.bridge.training.utils.checkpoint_utils import checkpoint_exists
from megatron.core import __version__ as core_version
from megatron.core.transformer.pipeline_parallel_layer_layout import PipelineParallelLayerLayout

from ...megatron.worker.describe import (
    knob_values,
    overlap_values,
    patterns_in,
    precision_values,
    remarkable,
    without_unset,
)
from ...megatron.worker.environment import version_of
from ...megatron.worker.shape import shape_of
from ...worker.fields import fields_at
from ...worker.paths import at
from .container import EDITOR
from .names import BENCHMARKS
from .paths import BRIDGE, DEPENDENT_OPTIONS
from .release import FEATURES

_GPT2_VOCAB = 50257  # for a GPT that leaves its vocabulary to the tokenizer
_USUAL_CHECKPOINTS = "nemo_experiments/default/checkpoints"
_PACKING_FIELDS = ("offline_packing", "packed_sequence")  # from Bridge 0.6, and before it
# What else tells the value of a knob that takes more than one field.
_BESIDE_KNOBS = (
    *("mixed_precision", "mixed_precision.fp8", "mixed_precision.fp4", "comm_overlap"),
    *("model.recompute_method", "model.cuda_graph_scope", "model.cuda_graph_modules"),
    *("model.apply_rope_fusion", "dist.enable_megatron_core_experimental"),
    "dist.use_megatron_fsdp",
)


def describe(cfg: Any, origin: Mapping[str, Any]) -> dict[str, Any]:
    field = functools.partial(at, cfg.model)
    return {
        "shape": _shape(field),
        "data": _data(cfg.dataset),
        "defaults": _defaults(cfg, field),
        "options": _options(cfg),
        "fields": fields_at(knob_paths(cfg), functools.partial(at, cfg), EDITOR),
        "release": _release(cfg),
        "parts": dict(origin) | _parts(cfg, field) | {"variables": _variables(cfg, origin)},
    }


def _variables(cfg: Any, origin: Mapping[str, Any]) -> dict[str, str]:
    """Only a benchmark's concern the driver. A user's may hold a secret."""
    is_benchmark = origin.get("source", "").startswith(BENCHMARKS)
    variables = at(cfg, "env_vars") if is_benchmark else None
    return {name: str(value) for name, value in (variables or {}).items()}


def knob_paths(cfg: Any) -> list[str]:
    return [*BRIDGE.of_knobs(has_experts=bool(at(cfg, "model.num_moe_experts"))), *_BESIDE_KNOBS]


def _release(cfg: Any) -> dict[str, Any]:
    """The fields of the space's `Release`."""
    names = set(EDITOR.names_in(cfg.model))
    fields = {knob: place.path.partition(".") for knob, place in BRIDGE.places.items()}
    lacks = [k for k, (owner, _, name) in fields.items() if owner == "model" and name not in names]
    minor = ".".join(str(version_of("megatron-bridge")).split(".")[:2])
    return {
        "name": f"Megatron-Bridge {minor}",
        "core": [int(number) for number in core_version.split(".")[:2]],
        "lacks": [*lacks, *(feature for feature, at in FEATURES.items() if not _has(*at))],
    }


def _has(module: str, path: str) -> bool:
    with suppress(ImportError, AttributeError):
        operator.attrgetter(path)(importlib.import_module(f"megatron.bridge.{module}"))
        return True
    return False


def _options(cfg: Any) -> dict[str, Any]:
    options = {path: at(cfg, path) for path in BRIDGE.options}
    folder = cfg.checkpoint.load
    is_own = folder == cfg.checkpoint.save or str(folder).endswith(_USUAL_CHECKPOINTS)
    if is_own and not checkpoint_exists(folder):
        del options["checkpoint.load"]  # every recipe would resume a run of its own
    return remarkable(options)


def _shape(field: Callable[[str], Any]) -> dict[str, Any]:
    shape = shape_of(field)
    shape["vocab"] = shape["vocab"] or _GPT2_VOCAB
    if shape["kv_lora_rank"]:
        shape["head_size"] = field("v_head_dim")
    elif shape["head_size"] == shape["hidden"] // shape["heads"]:
        shape["head_size"] = None  # so that it follows a study that changes those
    return shape


def _data(dataset: Any) -> dict[str, Any]:
    is_pretraining = isinstance(dataset, GPTDatasetConfig)
    has_files = any(at(dataset, name) for name in ("blend", "blend_per_split", "data_path"))
    return {
        "seq_length": dataset.seq_length,
        "is_mock": is_pretraining and not has_files,
        "is_fine_tuning": not is_pretraining,
        "is_packed": any(at(dataset, f"{name}_specs") for name in _PACKING_FIELDS),
    }


def _parts(cfg: Any, field: Callable[[str], Any]) -> dict[str, Any]:
    plain = {path: value for group in DEPENDENT_OPTIONS.values() for path, value in group.items()}
    return {
        "has_precision_object": not isinstance(cfg.mixed_precision, str | None),
        "has_overlap_object": cfg.comm_overlap is not None,
        "has_weights": bool(cfg.checkpoint.pretrained_checkpoint),
        "sets_vocab": field("vocab_size") is not None,
        "balances_router": bool(field("moe_router_force_load_balancing")),
        "per_layer": patterns_in(field),
        "dependent_options": [
            path for path in plain if at(cfg, path) not in (None, EDITOR.real(plain[path]))
        ],
    }


def _defaults(cfg: Any, field: Callable[[str], Any]) -> dict[str, Any]:
    """The value of each knob in a job that runs the recipe as it is."""
    precision = cfg.mixed_precision and get_mixed_precision_config(cfg.mixed_precision)

    def get(path: str) -> Any:
        owner, _, name = path.rpartition(".")
        return at(precision, name) if owner == "mixed_precision" else at(cfg, path)

    values = knob_values(BRIDGE, get)
    if values["ep"] > 1:
        values["etp"] = values["etp"] or 1
    if values["pipeline_layout"] and values["pp"] > 1:
        chunks = PipelineParallelLayerLayout.get_num_stages_from_str(values["pipeline_layout"])
        values["vp"] = chunks // values["pp"]
    values["distributed_optimizer"] |= cfg.ddp.use_distributed_optimizer
    values["fsdp"] |= bool(get("dist.use_megatron_fsdp"))
    if "deepep" in values:
        is_flex = values["moe_dispatcher"] == "flex"
        values["deepep"] = is_flex and field("moe_flex_dispatcher_backend") == "deepep"
    is_experimental = get("dist.enable_megatron_core_experimental")
    values["experimental_kernels"] = bool(is_experimental and field("apply_rope_fusion"))
    if at(precision, "bf16"):  # FP16 and FP32 are no values of the knob
        values |= precision_values(functools.partial(at, precision), "current")
    if cfg.comm_overlap:
        stated = functools.partial(at, cfg.comm_overlap)
        values |= overlap_values(stated, values["distributed_optimizer"])
    return without_unset(values)
