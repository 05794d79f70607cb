"""Where a NeMo recipe keeps each knob, size and option."""

from ...megatron.worker.knobs import MODEL_OPTIONS

STRATEGY, MODEL, DDP = "trainer.strategy", "model.config", "trainer.strategy.ddp"
CALLBACKS = "nemo.lightning.pytorch.callbacks"  # the package
SEQ_LENGTH_PATHS = ("data.seq_length", f"{MODEL}.seq_length")
LAYOUT = f"{STRATEGY}.pipeline_model_parallel_layout"
PRECISION_AWARE = "optim.config.use_precision_aware_optimizer"

# The knobs whose value is that of one attribute. Sizes go on the strategy, which overwrites
# those on the model's config.
DIRECT_PATHS = {
    "tp": f"{STRATEGY}.tensor_model_parallel_size",
    "pp": f"{STRATEGY}.pipeline_model_parallel_size",
    "cp": f"{STRATEGY}.context_parallel_size",
    "ep": f"{STRATEGY}.expert_model_parallel_size",
    "etp": f"{STRATEGY}.expert_tensor_parallel_size",
    "sequence_parallel": f"{STRATEGY}.sequence_parallel",
    "first_stage_layers": f"{STRATEGY}.num_layers_in_first_pipeline_stage",
    "last_stage_layers": f"{STRATEGY}.num_layers_in_last_pipeline_stage",
    "embedding_as_layer": f"{STRATEGY}.account_for_embedding_in_pipeline_split",
    "loss_as_layer": f"{STRATEGY}.account_for_loss_in_pipeline_split",
    "micro_batch_size": "data.micro_batch_size",
    "global_batch_size": "data.global_batch_size",
    "distributed_optimizer": "optim.config.use_distributed_optimizer",
    "lora_rank": "peft.dim",
}
# An override of one of these paths only gives a knob its default. The settings carry that.
KNOB_PATHS = DIRECT_PATHS | {
    "vp": f"{STRATEGY}.virtual_pipeline_model_parallel_size",
    "recompute": f"{MODEL}.recompute_granularity",
    "recompute_layers": f"{MODEL}.recompute_num_layers",
    "precision": "trainer.plugins.fp8",
    "fp8_recipe": "trainer.plugins.fp8_recipe",
    "fp8_params": "trainer.plugins.fp8_param_gather",
    "overlap_grad_reduce": f"{DDP}.overlap_grad_reduce",
    "overlap_param_gather": f"{DDP}.overlap_param_gather",
    "overlap_p2p_comm": f"{MODEL}.overlap_p2p_comm",
    "defer_embedding_wgrad_compute": f"{MODEL}.defer_embedding_wgrad_compute",
    "cuda_graphs": f"{MODEL}.enable_cuda_graph",
    "fsdp": f"{STRATEGY}.fsdp",
    "lora_targets": "peft.target_modules",
}

# The options that a rule or an estimate reads. Each ends in the name of a field of `Options`.
OPTION_PATHS = (
    *(f"{MODEL}.{name}" for name in MODEL_OPTIONS),
    f"{STRATEGY}.microbatch_group_size_per_vp_stage",
    f"{STRATEGY}.num_distributed_optimizer_instances",
    LAYOUT,
    PRECISION_AWARE,
)
