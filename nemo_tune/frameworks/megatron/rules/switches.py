"""Rules on overlapped traffic, the optimizer and saving memory."""

from nemo_tune.frameworks.megatron.defaults import (
    FSDP_NEEDS,
    SCOPED_GRAPHS,
    ends_lack_buffers,
    graphs_refuse,
    hides_gradients,
)
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.rule import Rules

RULES = Rules()
_RECOMPUTED_MODULES = (
    *("core_attn", "mlp", "moe", "moe_act"),
    *("layernorm", "mla_up_proj", "shared_experts"),
)


def _recomputes(c: Candidate) -> bool:
    return bool(c.resolved.get("recompute", "none") != "none")


@RULES.add(upto="tp_comm_overlap", ours=True)
def tp_overlap(c: Candidate) -> str | None:
    if c.resolved.get("tp_comm_overlap") and (
        c.tp == 1 or c.resolved.get("sequence_parallel") is False
    ):
        return "tp_comm_overlap does nothing without tp above 1 and sequence parallelism"
    return None


@RULES.add(upto="tp_comm_overlap", ours=True)
def tp_buffers(c: Candidate) -> str | None:
    if not c.resolved.get("tp_comm_overlap"):
        return None
    if c.resolved.get("fp8_recipe") == "blockwise":
        return "the buffers of tp_comm_overlap refuse blockwise FP8"
    if ends_lack_buffers(c.value, c.scenario):
        return f"{c.scenario.release.name} has no buffers of tp_comm_overlap for bf16_end_layers"
    if c.scenario.runs_worker and c.scenario.shape and c.scenario.shape.kv_lora_rank:
        return "multi-latent attention switches tp_comm_overlap off"
    return None


@RULES.add(upto="overlap_p2p_comm", ours=True)
def p2p_overlap(c: Candidate) -> str | None:
    if c.vp == 1 and c.resolved.get("overlap_p2p_comm"):
        return "overlap_p2p_comm needs vp above 1"
    return None


@RULES.add(upto="overlap_param_gather", ours=True)
def gather_overlap(c: Candidate) -> str | None:
    if c.resolved.get("overlap_param_gather"):
        for knob in ("distributed_optimizer", "overlap_grad_reduce"):
            if c.resolved.get(knob) is False:
                return f"overlap_param_gather needs {knob}"
    return None


@RULES.add(upto="defer_embedding_wgrad_compute", ours=True)
def deferred_wgrad(c: Candidate) -> str | None:
    if not c.resolved.get("defer_embedding_wgrad_compute"):
        return None
    if c.pp == 1:
        return "defer_embedding_wgrad_compute needs pp above 1"
    if c.options.gradient_accumulation_fusion is False:
        return "defer_embedding_wgrad_compute needs fused gradient accumulation"
    return None


@RULES.add()
def precision_aware_optimizer(c: Candidate) -> str | None:
    aware = c.value("precision_aware_optimizer")
    if aware and c.resolved.get("distributed_optimizer") is False:
        return "the precision-aware optimizer must be a distributed one"
    return None


@RULES.add(upto="cp")
def optimizer_instances(c: Candidate) -> str | None:
    count = c.options.num_distributed_optimizer_instances
    if isinstance(count, int) and count > 1 and (c.dp * c.cp) % count:
        return f"data parallel {c.dp} × cp {c.cp} is not a multiple of {count} optimizer instances"
    return None


@RULES.add(upto="overlap_param_gather", ours=True)
def fsdp(c: Candidate) -> str | None:
    if not (c.resolved.get("fsdp") and c.scenario.runs_worker):
        return None
    if c.pp > 1:
        return f"fsdp needs pp 1, not {c.pp}"
    if off := [knob for knob in FSDP_NEEDS if c.resolved.get(knob) is False]:
        return f"fsdp needs {off[0]}"
    if c.scenario.task != "pretrain":
        return "fsdp cannot load the weights that fine-tuning starts from"
    return None


@RULES.add(ours=True)
def fsdp_optimizer(c: Candidate) -> str | None:
    if c.resolved.get("precision_aware_optimizer") and hides_gradients(c.resolved, c.scenario):
        return "under this release's fsdp, the precision-aware optimizer gets no gradients"
    return None


@RULES.add(upto="recompute_layers")
def cuda_graphs(c: Candidate) -> str | None:
    if not c.resolved.get("cuda_graphs"):
        return None
    if c.value("offload_layers") or graphs_refuse(c.resolved.get("recompute"), c.scenario):
        return "CUDA graphs rule out recompute and CPU offloading"
    return None


@RULES.add(upto="cuda_graphs", ours=True)
def static_graphs(c: Candidate) -> str | None:
    scenario = c.scenario
    if not (c.resolved.get("cuda_graphs") and scenario.runs_worker):
        return None
    if c.resolved.get("fsdp"):
        return "CUDA graphs cannot follow the weights that fsdp frees"
    is_dropless = not c.options.moe_pad_expert_input_to_capacity
    if scenario.experts and is_dropless and scenario.release.core < SCOPED_GRAPHS:
        return "CUDA graphs need fixed shapes, and experts that drop no tokens have none"
    return None


@RULES.add(upto="recompute_layers")
def cpu_offloading(c: Candidate) -> str | None:
    if not (count := c.value("offload_layers")):
        return None
    if c.pp > 1 or _recomputes(c):
        return "CPU offloading needs pp 1 and no recompute"
    if (shape := c.scenario.shape) and count >= shape.layers:
        return f"CPU offloading must keep one of the {shape.layers} layers, and moves {count}"
    return None


@RULES.add(upto="recompute_modules")
def recompute_modules(c: Candidate) -> str | None:
    if not (modules := c.resolved.get("recompute_modules")):
        return None
    names = modules.split(",")
    is_listed = c.scenario.release.core < (0, 16)  # later releases keep adding modules
    unknown = [name for name in names if name not in _RECOMPUTED_MODULES]
    if is_listed and unknown:
        return f"{unknown[0]} is none of the modules {', '.join(_RECOMPUTED_MODULES)}"
    if not (shape := c.scenario.shape):
        return None
    if "mla_up_proj" in names and not shape.kv_lora_rank:
        return "recomputing mla_up_proj needs multi-latent attention"
    if "moe_act" in names and (not shape.experts or c.options.moe_grouped_gemm is False):
        return "recomputing moe_act needs experts with moe_grouped_gemm"
    return None


@RULES.add()
def saved_activations(c: Candidate) -> str | None:
    distributed = c.options.distribute_saved_activations
    if distributed and _recomputes(c) and c.resolved.get("sequence_parallel"):
        return "distribute_saved_activations with recompute rules out sequence parallelism"
    return None
