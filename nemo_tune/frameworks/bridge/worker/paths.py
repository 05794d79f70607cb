"""Where Bridge's config container keeps each knob and option."""

from collections.abc import Callable
from typing import Any

from ...megatron.worker.knobs import MODEL_OPTIONS
from ...worker.edits import Symbol

# The knobs whose value is that of one attribute.
DIRECT_PATHS = {
    "tp": "model.tensor_model_parallel_size",
    "pp": "model.pipeline_model_parallel_size",
    "cp": "model.context_parallel_size",
    "ep": "model.expert_model_parallel_size",
    "etp": "model.expert_tensor_parallel_size",
    "sequence_parallel": "model.sequence_parallel",
    "first_stage_layers": "model.num_layers_in_first_pipeline_stage",
    "last_stage_layers": "model.num_layers_in_last_pipeline_stage",
    "embedding_as_layer": "model.account_for_embedding_in_pipeline_split",
    "loss_as_layer": "model.account_for_loss_in_pipeline_split",
    "micro_batch_size": "train.micro_batch_size",
    "global_batch_size": "train.global_batch_size",
    "lora_rank": "peft.dim",
}
# Each overlap's own config. A recipe's `comm_overlap` object has them too, and overwrites those.
OVERLAP_OWNERS = {
    "tp_comm_overlap": "model",
    "overlap_p2p_comm": "model",
    "defer_embedding_wgrad_compute": "model",
    "overlap_grad_reduce": "ddp",
    "overlap_param_gather": "ddp",
}
# Path: knob. An override of one of these only gives the knob its default, which settings carry.
PATH_KNOBS = {
    **{path: knob for knob, path in DIRECT_PATHS.items()},
    **{f"{owner}.{knob}": knob for knob, owner in OVERLAP_OWNERS.items()},
    **{f"comm_overlap.{knob}": knob for knob in OVERLAP_OWNERS},
    "model.virtual_pipeline_model_parallel_size": "vp",
    "model.recompute_granularity": "recompute",
    "mixed_precision.fp8_recipe": "fp8_recipe",
    "mixed_precision.fp8_param_gather": "fp8_params",
    "optimizer.use_distributed_optimizer": "distributed_optimizer",
    "ddp.use_distributed_optimizer": "distributed_optimizer",
    "ddp.use_megatron_fsdp": "fsdp",
    "peft.target_modules": "lora_targets",
}
# These paths hold other words than their knob. Path: the knob, and the way to its value.
TRANSLATED_PATHS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "model.cuda_graph_impl": ("cuda_graphs", lambda kind: kind not in (None, "none")),
    "model.moe_flex_dispatcher_backend": ("deepep", lambda backend: backend == "deepep"),
    "model.recompute_num_layers": ("recompute_layers", lambda layers: layers),
    "train.manual_gc": ("gc_interval", lambda on: 100 if on else None),
    "train.manual_gc_interval": ("gc_interval", lambda steps: steps or None),
}
SEQ_LENGTH_PATHS = ("dataset.seq_length", "model.seq_length")

# The options that a rule or an estimate reads. Each ends in the name of a field of `Options`.
OPTION_PATHS = (
    "comm_overlap.overlap_moe_expert_parallel_comm",
    "ddp.num_distributed_optimizer_instances",
    *(f"model.{field}" for field in MODEL_OPTIONS),
    "model.microbatch_group_size_per_vp_stage",
    "model.pipeline_model_parallel_layout",
    "optimizer.use_precision_aware_optimizer",
)

_FP32 = Symbol("torch.float32")
_QUANTIZED_TRAFFIC = {"model.moe_dispatch_fwd_dtype": "bf16", "model.moe_combine_bwd_dtype": "bf16"}
# NVIDIA's recipes set options that work only with their own precision, dispatcher and so on. When
# a job leaves that behind, the options return to these plain values.
DEPENDENT_OPTIONS: dict[str, dict[str, Any]] = {
    "precision": {
        **_QUANTIZED_TRAFFIC,
        "mixed_precision.fp8_dot_product_attention": False,
        "model.fp8_output_proj": False,
        "model.moe_router_padding_for_fp8": False,
        "model.moe_router_padding_for_quantization": False,
        "model.use_fused_mla_kv_rope_quant": False,
    },
    "dispatcher": {
        **_QUANTIZED_TRAFFIC,
        "model.moe_expert_rank_capacity_factor": None,
        "model.moe_paged_stash": False,
        "model.moe_permute_fusion_into_hybridep": False,
        "model.moe_router_padding_for_fp8": False,
        "model.moe_router_padding_for_quantization": False,
    },
    "activations_on_gpu": {
        "model.fine_grained_activation_offloading": False,
        "model.moe_paged_stash": False,
    },
    "data": {"dataset.defer_npy_index_mmap": False, "dataset.fast_cache_load": False},
    "cuda_graphs": {
        "ddp.megatron_fsdp_cuda_graph_mode": False,
        "model.enable_cuda_graph": False,
        "model.external_cuda_graph": False,
        "optimizer.optimizer_cuda_graph": False,
    },
    "fsdp": {
        "ddp.fsdp_double_buffer": False,
        "ddp.fsdp_manual_registration": False,
        "ddp.nccl_ub": False,
        "ddp.outer_dp_sharding_strategy": "no_shard",
        "dist.use_megatron_fsdp": False,  # in Bridge 0.6
        "model.init_model_with_meta_device": False,
    },
    "precision_aware_optimizer": {
        "optimizer.exp_avg_dtype": _FP32,
        "optimizer.exp_avg_sq_dtype": _FP32,
        "optimizer.main_grads_dtype": _FP32,
        "optimizer.main_params_dtype": _FP32,
    },
    "gpu": {
        "checkpoint.async_save": False,
        "comm_overlap.delay_wgrad_compute": False,
        "comm_overlap.overlap_moe_expert_parallel_comm": False,
        "model.fine_grained_activation_offloading": False,
        "model.layernorm_zero_centered_gamma": False,
        "model.moe_use_grouped_tensor": False,
        "model.use_transformer_engine_full_layer_spec": False,
        "model.use_transformer_engine_op_fuser": False,
    },
}
