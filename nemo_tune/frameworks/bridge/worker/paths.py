"""Where Bridge's config container keeps each knob and option."""

from typing import Any

from ....knobs import Place, equals, places_in
from ...megatron.worker.describe import MODEL_OPTIONS
from ...megatron.worker.knobs import DDP_OVERLAPS, EXPERT_OVERLAPS, MODEL_OVERLAPS
from ...worker.edits import Symbol
from ...worker.paths import Paths

_OVERLAPS = (*MODEL_OVERLAPS, *DDP_OVERLAPS, "bucket_size")
BRIDGE = Paths(
    model="model",
    ddp="ddp",
    data="dataset",
    places=places_in("bridge"),
    options=(
        "ddp.num_distributed_optimizer_instances",
        *(f"model.{field}" for field in MODEL_OPTIONS),
        "model.microbatch_group_size_per_vp_stage",
        *("train.rampup_batch_size", "train.step_batch_size_schedule"),
        *("optimizer.optimizer", "optimizer.optimizer_cpu_offload"),
        *("checkpoint.load", "checkpoint.finetune", "checkpoint.pretrained_checkpoint"),
        *("checkpoint.ckpt_format", "checkpoint.dist_ckpt_optim_fully_reshardable"),
    ),
    renamed_options={"model.hybrid_layer_pattern": "hybrid_override_pattern"},
    second_places={
        **{Place(f"comm_overlap.{knob}"): knob for knob in _OVERLAPS},
        **{Place(f"comm_overlap.{field}"): knob for knob, field in EXPERT_OVERLAPS.items()},
        Place("ddp.use_distributed_optimizer"): "distributed_optimizer",
        Place("model.moe_flex_dispatcher_backend", equals("deepep")): "deepep",
    },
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
        "model.fine_grained_activation_offloading": False,
        "model.layernorm_zero_centered_gamma": False,
        "model.moe_use_grouped_tensor": False,
        "model.use_transformer_engine_full_layer_spec": False,
        "model.use_transformer_engine_op_fuser": False,
    },
}
