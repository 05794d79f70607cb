"""What the job's NeMo has. Its classes are asked, because an image's version numbers mislead."""

import functools
import importlib
import inspect
import re
from typing import Any

from ...megatron.worker.environment import version_of
from ...worker.messages import SetupError

_STRATEGY = "nemo.lightning:MegatronStrategy"
_PLUGIN = "nemo.lightning:MegatronMixedPrecision"
_CONFIG = "nemo.collections.llm:GPTConfig"
_OPTIMIZER = "megatron.core.optimizer:OptimizerConfig"
_FP8 = "megatron.core.enums:Fp8Recipe"
_NEWEST_CORE = [0, 15]  # that NeMo 2 can train with

# A knob, `knob=value` or a feature of ours: what must exist, and its argument or member.
_NEEDS = {
    "etp": (_STRATEGY, "expert_tensor_parallel_size"),
    "first_stage_layers": (_STRATEGY, "num_layers_in_first_pipeline_stage"),
    "last_stage_layers": (_STRATEGY, "num_layers_in_last_pipeline_stage"),
    "embedding_as_layer": (_STRATEGY, "account_for_embedding_in_pipeline_split"),
    "loss_as_layer": (_STRATEGY, "account_for_loss_in_pipeline_split"),
    "pipeline_layout": (_STRATEGY, "pipeline_model_parallel_layout"),
    "fsdp": (_STRATEGY, "fsdp"),
    "cuda_graphs": (_STRATEGY, "use_te_rng_tracker"),
    "recompute_modules": (_CONFIG, "recompute_modules"),
    "deepep": (_CONFIG, "moe_enable_deepep"),
    "moe_dispatcher=flex": (_CONFIG, "moe_enable_deepep"),
    "cp_comm_type=a2a+p2p": (_STRATEGY, "hierarchical_context_parallel_sizes"),
    "precision=nvfp4": (_PLUGIN, "fp4_recipe"),
    "fp8_recipe=current": (_FP8, "tensorwise"),
    "fp8_recipe=blockwise": (_FP8, "blockwise"),
    "fp8_recipe=mxfp8": (_FP8, "mxfp8"),
    "precision_aware_optimizer": (_OPTIMIZER, "use_precision_aware_optimizer"),
    "optimizer_fp8_recipe": (_OPTIMIZER, "fp8_recipe"),
    "mxfp8_params": (_PLUGIN, "reuse_grad_buf_for_mxfp8_param_ag"),
    "fp8_param_gather": (_PLUGIN, "fp8_param_gather"),
    "megatron_fsdp": (
        "megatron.core.distributed:DistributedDataParallelConfig",
        "use_megatron_fsdp",
    ),
    "vocab_size": (_CONFIG, "vocab_size"),
    "null_tokenizer": ("nemo.collections.common.tokenizers.null_tokenizer:NullTokenizer", "eod"),
    "packing_metadata": (
        "nemo.collections.llm.gpt.data.packed_sequence:PackedSequenceSpecs",
        "packed_metadata_path",
    ),
    "nemo_1": ("nemo.collections:nlp", "__path__"),  # which the recipes import, up to 2.6.0
    "balanced_router": (_CONFIG, "moe_router_force_load_balancing"),
    "te_cross_entropy": (_CONFIG, "cross_entropy_fusion_impl"),
    "experimental_kernels": ("megatron.core.config:set_experimental_flag", "flag"),
}


@functools.cache
def installed_release() -> dict[str, Any]:
    """The fields of the space's `Release`."""
    nemo, core = (_numbers(version_of(name)) for name in ("nemo_toolkit", "megatron-core"))
    return {
        "name": f"NeMo {'.'.join(map(str, nemo))}".strip(),
        "core": min(core or _NEWEST_CORE, _NEWEST_CORE),
        "lacks": [feature for feature, need in _NEEDS.items() if not _has(*need)],
    }


def require_pair_that_trains() -> None:
    """NeMo would fail only once the model is built, with a TypeError."""
    if not _has("megatron.core.optimizer:get_megatron_optimizer", "no_weight_decay_cond"):
        raise SetupError(
            f"NeMo 2 cannot train with Megatron Core {version_of('megatron-core')}, as in the "
            "image 26.02. Set workload.framework to bridge, or use the image 25.11."
        )


def _has(owner: str, name: str) -> bool:
    module, _, attribute = owner.partition(":")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        return False
    return hasattr(found, name) or name in inspect.signature(found).parameters


def _numbers(version: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version or "")[:2]]
