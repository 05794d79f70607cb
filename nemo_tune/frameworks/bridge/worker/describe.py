"""Describe a recipe as plain data: all that the rules, the knobs and an export need of it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from megatron.bridge.training.config import GPTDatasetConfig
from megatron.bridge.training.mixed_precision import get_mixed_precision_config
from megatron.bridge.utils.cuda_graph import is_full_iteration_cuda_graph
from megatron.core.transformer.pipeline_parallel_layer_layout import PipelineParallelLayerLayout

from ...megatron.worker.knobs import FP8_RECIPES, is_remarkable, layout_text, recompute_in
from ...megatron.worker.shape import PER_LAYER, shape_of
from .container import EDITOR, at
from .paths import DEPENDENT_OPTIONS, DIRECT_PATHS, OPTION_PATHS, OVERLAP_OWNERS

_GPT2_VOCAB = 50257  # for a GPT that leaves its vocabulary to the tokenizer


def describe(cfg: Any, origin: Mapping[str, Any]) -> dict[str, Any]:
    field = functools.partial(at, cfg.model)
    options = {path: at(cfg, path) for path in OPTION_PATHS}
    options["model.pipeline_model_parallel_layout"] = _layout(field)
    if not field("cpu_offloading"):
        del options["model.cpu_offloading_num_layers"]
    return {
        "shape": _shape(field),
        "data": _data(cfg.dataset),
        "defaults": _defaults(cfg, field),
        "options": {path: value for path, value in options.items() if is_remarkable(path, value)},
        "parts": dict(origin) | _parts(cfg, field),
    }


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
        "is_packed": bool(at(dataset, "offline_packing_specs")),
    }


def _parts(cfg: Any, field: Callable[[str], Any]) -> dict[str, Any]:
    plain = {path: value for group in DEPENDENT_OPTIONS.values() for path, value in group.items()}
    patterns = {name: field(name) for name in PER_LAYER}
    return {
        "has_precision_object": not isinstance(cfg.mixed_precision, str | None),
        "has_overlap_object": cfg.comm_overlap is not None,
        "has_weights": bool(cfg.checkpoint.pretrained_checkpoint),
        "graphs_whole_steps": is_full_iteration_cuda_graph(cfg.model),
        "sets_vocab": field("vocab_size") is not None,
        "balances_router": bool(field("moe_router_force_load_balancing")),
        "per_layer": {name: p for name, p in patterns.items() if isinstance(p, list | str)},
        "dependent_options": [
            path for path in plain if at(cfg, path) not in (None, EDITOR.real(plain[path]))
        ],
    }


def _layout(field: Callable[[str], Any]) -> str | None:
    return layout_text(field("pipeline_model_parallel_layout"))


def _defaults(cfg: Any, field: Callable[[str], Any]) -> dict[str, Any]:
    """The value of each knob in a job that runs the recipe as it is."""
    values = {knob: at(cfg, path) for knob, path in DIRECT_PATHS.items()}
    if values["lora_rank"] is None:
        del values["lora_rank"]
    if targets := at(cfg, "peft.target_modules"):
        values["lora_targets"] = ",".join(targets)
    if values["ep"] > 1:
        values["etp"] = values["etp"] or 1
    values["sequence_parallel"] = bool(values["sequence_parallel"] and values["tp"] > 1)
    vp = field("virtual_pipeline_model_parallel_size")
    if layout := _layout(field):
        vp = PipelineParallelLayerLayout.get_num_stages_from_str(layout) // values["pp"]
    values["vp"] = vp if vp and values["pp"] > 1 else 1
    values["distributed_optimizer"] = bool(
        cfg.optimizer.use_distributed_optimizer or cfg.ddp.use_distributed_optimizer
    )
    if field("num_moe_experts"):
        kind, backend = field("moe_token_dispatcher_type"), field("moe_flex_dispatcher_backend")
        values |= {"moe_dispatcher": kind, "deepep": (kind, backend) == ("flex", "deepep")}
    if not isinstance(field("cp_comm_type"), list):
        values["cp_comm_type"] = field("cp_comm_type") or "p2p"
    has_graphs = field("cuda_graph_impl") != "none" or field("external_cuda_graph")
    return {
        **values,
        **recompute_in(field),
        **_precision(cfg.mixed_precision),
        **_overlap(cfg, values),
        "pipeline_layout": _layout(field),
        "recompute_modules": ",".join(field("recompute_modules") or ["core_attn"]),
        "offload_layers": field("cpu_offloading_num_layers") if field("cpu_offloading") else 0,
        "precision_aware_optimizer": cfg.optimizer.use_precision_aware_optimizer,
        "gc_interval": (cfg.train.manual_gc and cfg.train.manual_gc_interval) or None,
        "cuda_graphs": bool(has_graphs or field("enable_cuda_graph")),
        "fsdp": bool(cfg.ddp.use_megatron_fsdp or at(cfg, "dist.use_megatron_fsdp")),
    }


def _precision(given: Any) -> dict[str, Any]:
    precision = given and get_mixed_precision_config(given)
    if not (precision and precision.bf16):
        return {}  # FP16 and FP32 are no values of the knob
    if not precision.fp8:
        kind = "nvfp4" if precision.fp4 else "bf16"
        return {"precision": kind, "fp8_recipe": "current", "fp8_params": True}
    names = {preset["fp8_recipe"]: name for name, preset in FP8_RECIPES.items()}
    return {
        "precision": "fp8",
        "fp8_recipe": names[precision.fp8_recipe],
        "fp8_params": precision.fp8_param_gather,
    }


def _overlap(cfg: Any, values: Mapping[str, Any]) -> dict[str, bool]:
    """A `comm_overlap` object switches on, where they can work, the flags that it leaves out."""
    flags = {knob: bool(at(cfg, f"{owner}.{knob}")) for knob, owner in OVERLAP_OWNERS.items()}
    for knob, owner in OVERLAP_OWNERS.items():
        if cfg.comm_overlap and (owner == "model" or values["distributed_optimizer"]):
            stated = getattr(cfg.comm_overlap, knob)
            flags[knob] = knob.startswith("overlap") if stated is None else stated
    return flags
