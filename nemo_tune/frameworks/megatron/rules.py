"""The validity rules. Each returns what is wrong with a candidate, with the arithmetic, or None.

A rule rejects what NeMo or Megatron would refuse at start-up or in the first step. One marked
as ours rejects what they would accept, and then ignore, get wrong or leave untested.
"""

from nemo_tune.frameworks.megatron.defaults import FSDP_NEEDS, GPU_SWITCHES, recomputes_norms
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.rule import Check, Rule
from nemo_tune.space.stages import Stages, miscount, misfit

RULES: list[Rule] = []


def _rule(check: Check) -> Check:
    RULES.append(Rule(check.__name__, check, ours=False))
    return check


def _our_rule(check: Check) -> Check:
    RULES.append(Rule(check.__name__, check, ours=True))
    return check


def _is_off(c: Candidate, knob: str) -> bool:
    """A command's knobs may be unknown, which is not the same as off."""
    return c.resolved.get(knob) is False


def _recomputes(c: Candidate) -> bool:
    return bool(c.resolved.get("recompute", "none") != "none")


# The GPUs and the batch


@_rule
def gpus(c: Candidate) -> str | None:
    if c.gpus % (size := c.tp * c.pp * c.cp):
        return f"{c.gpus} GPUs are not a multiple of tp {c.tp} × pp {c.pp} × cp {c.cp} = {size}"
    return None


@_rule
def batch(c: Candidate) -> str | None:
    if c.global_batch_size and c.global_batch_size % (size := c.micro_batch_size * c.dp):
        return (
            f"global batch {c.global_batch_size} is not a multiple of "
            f"micro batch {c.micro_batch_size} × data parallel {c.dp} = {size}"
        )
    return None


# Tensor and context parallelism


@_rule
def heads(c: Candidate) -> str | None:
    if (shape := c.scenario.shape) and shape.heads % c.tp:
        return f"{shape.heads} attention heads are not a multiple of tp {c.tp}"
    return None


@_rule
def kv_heads(c: Candidate) -> str | None:
    if (shape := c.scenario.shape) and shape.kv_heads % c.tp:
        return f"{shape.kv_heads} KV heads are not a multiple of tp {c.tp}"
    return None


@_rule
def ffn_width(c: Candidate) -> str | None:
    if not (shape := c.scenario.shape):
        return None
    has_dense_layers = not shape.experts or (shape.expert_layers or shape.layers) < shape.layers
    if has_dense_layers and shape.ffn_hidden % c.tp:
        return f"the MLP's width {shape.ffn_hidden} is not a multiple of tp {c.tp}"
    if shape.shared_expert_ffn_hidden % c.tp:
        width = shape.shared_expert_ffn_hidden
        return f"the shared expert's width {width} is not a multiple of tp {c.tp}"
    if shape.experts and (width := shape.expert_ffn_hidden or shape.ffn_hidden) % c.etp:
        return f"an expert's width {width} is not a multiple of etp {c.etp}"
    return None


@_rule
def cp_sequence(c: Candidate) -> str | None:
    if c.cp > 1 and (length := c.scenario.seq_length) and length % (2 * c.cp):
        return f"sequence length {length} is not a multiple of 2 × cp {c.cp} = {2 * c.cp}"
    return None


@_our_rule
def sp_needs_tp(c: Candidate) -> str | None:
    if c.tp == 1 and c.resolved.get("sequence_parallel"):
        return "sequence parallelism does nothing at tp 1"
    return None


@_rule
def sp_sequence(c: Candidate) -> str | None:
    length = c.scenario.seq_length
    if length and length % (size := c.tp * c.cp) and c.resolved.get("sequence_parallel"):
        return (
            f"with sequence parallelism, sequence length {length} must be a multiple of "
            f"tp {c.tp} × cp {c.cp} = {size}"
        )
    return None


# The pipeline


@_our_rule
def needs_pipeline(c: Candidate) -> str | None:
    if c.pp == 1 and c.vp > 1:
        return f"vp {c.vp} does nothing at pp 1"
    if c.pp == 1 and c.stages != Stages():
        return "uneven stages need a pipeline, and pp is 1"
    return None


@_rule
def layers(c: Candidate) -> str | None:
    if c.pp > 1 and (shape := c.scenario.shape) and not c.options.pipeline_model_parallel_layout:
        return misfit(shape.layers, c.pp, c.vp, c.stages)
    return None


@_our_rule
def stage_layers(c: Candidate) -> str | None:
    if c.pp > 1 and (shape := c.scenario.shape):
        return miscount(shape.layers, c.pp, c.stages)
    return None


@_rule
def layout(c: Candidate) -> str | None:
    if c.options.pipeline_model_parallel_layout and c.stages != Stages():
        return "a pipeline layout cannot be combined with uneven stages"
    return None


@_rule
def vp_micro_batches(c: Candidate) -> str | None:
    if c.vp == 1 or c.pp == 1 or (count := c.micro_batches) is None:
        return None
    group = c.options.microbatch_group_size_per_vp_stage
    group = group if isinstance(group, int) and group > 0 else c.pp
    if not c.pp <= group <= count or 0 < count % group < c.pp:
        return (
            f"with vp {c.vp}, a step's {count} micro batches must make groups of {group}, "
            f"none smaller than pp {c.pp}"
        )
    return None


# Experts


@_rule
def experts(c: Candidate) -> str | None:
    if c.ep == 1 or not (shape := c.scenario.shape):
        return None
    if not shape.experts:
        return f"ep {c.ep} needs a model with experts"
    if shape.experts % c.ep:
        return f"{shape.experts} experts are not a multiple of ep {c.ep}"
    return None


@_rule
def expert_gpus(c: Candidate) -> str | None:
    if c.gpus % (size := c.etp * c.ep * c.pp):
        return f"{c.gpus} GPUs are not a multiple of etp {c.etp} × ep {c.ep} × pp {c.pp} = {size}"
    return None


@_rule
def experts_need_sp(c: Candidate) -> str | None:
    shape = c.scenario.shape
    if c.tp > 1 and shape and shape.experts and _is_off(c, "sequence_parallel"):
        return f"a model with experts needs sequence parallelism at tp {c.tp}"
    return None


@_rule
def expert_bias(c: Candidate) -> str | None:
    shape = c.scenario.shape
    if c.etp > 1 and shape and shape.experts and c.options.add_bias_linear:
        return f"experts with a bias need etp 1, not {c.etp}"
    return None


@_rule
def expert_overlap(c: Candidate) -> str | None:
    if not c.options.overlap_moe_expert_parallel_comm:
        return None
    if c.ep == 1:
        return "overlapping the experts' traffic needs ep above 1"
    if c.pp > 1 and c.vp == 1:
        return f"overlapping the experts' traffic at pp {c.pp} needs vp above 1"
    if c.resolved.get("recompute") == "full":
        return "overlapping the experts' traffic rules out full recompute"
    return None


# The hardware and the precision


@_our_rule
def needs_gpu(c: Candidate) -> str | None:
    if not (c.scenario.gpu and c.scenario.gpu.is_cpu):
        return None
    if c.resolved.get("precision") == "fp8":
        return "fp8 does nothing on a CPU"
    return next((f"{knob} needs a GPU" for knob in GPU_SWITCHES if c.resolved.get(knob)), None)


@_rule
def fp8_gpu(c: Candidate) -> str | None:
    if c.resolved.get("precision") != "fp8" or not (gpu := c.scenario.gpu) or gpu.is_cpu:
        return None
    if not gpu.fp8_tflops:
        return f"{gpu.name} has no FP8"
    recipe = c.resolved.get("fp8_recipe")
    if (recipe == "mxfp8" and not gpu.mxfp8) or (recipe == "blockwise" and gpu.name == "l40s"):
        return f"{gpu.name} has no {recipe} FP8"
    return None


@_our_rule
def fp8_recompute(c: Candidate) -> str | None:
    if c.resolved.get("fp8_recipe") == "delayed" and recomputes_norms(c.resolved, c.scenario):
        return "FP8's delayed scaling rules out recomputing layernorm or moe_act"
    return None


@_our_rule
def fp8_params(c: Candidate) -> str | None:
    trained = c.scenario.task != "lora"
    if trained and c.resolved.get("fp8_params") and _is_off(c, "distributed_optimizer"):
        return "training FP8 parameters needs the distributed optimizer"
    return None


# Overlap, the optimizer and memory


@_our_rule
def tp_overlap(c: Candidate) -> str | None:
    if c.resolved.get("tp_comm_overlap") and (c.tp == 1 or _is_off(c, "sequence_parallel")):
        return "tp_comm_overlap does nothing without tp above 1 and sequence parallelism"
    return None


@_our_rule
def p2p_overlap(c: Candidate) -> str | None:
    if c.vp == 1 and c.resolved.get("overlap_p2p_comm"):
        return "overlap_p2p_comm needs vp above 1"
    return None


@_our_rule
def gather_overlap(c: Candidate) -> str | None:
    if c.resolved.get("overlap_param_gather"):
        for knob in ("distributed_optimizer", "overlap_grad_reduce"):
            if _is_off(c, knob):
                return f"overlap_param_gather needs {knob}"
    return None


@_our_rule
def deferred_wgrad(c: Candidate) -> str | None:
    if not c.resolved.get("defer_embedding_wgrad_compute"):
        return None
    if c.pp == 1:
        return "defer_embedding_wgrad_compute needs pp above 1"
    if c.options.gradient_accumulation_fusion is False:
        return "defer_embedding_wgrad_compute needs fused gradient accumulation"
    return None


@_rule
def precision_aware_optimizer(c: Candidate) -> str | None:
    aware = c.options.use_precision_aware_optimizer
    if aware and _is_off(c, "distributed_optimizer"):
        return "the precision-aware optimizer must be a distributed one"
    return None


@_rule
def optimizer_instances(c: Candidate) -> str | None:
    count = c.options.num_distributed_optimizer_instances
    if isinstance(count, int) and count > 1 and (c.dp * c.cp) % count:
        return f"data parallel {c.dp} × cp {c.cp} is not a multiple of {count} optimizer instances"
    return None


@_our_rule
def fsdp(c: Candidate) -> str | None:
    if not (c.resolved.get("fsdp") and c.scenario.runs_worker):
        return None
    if c.pp > 1:
        return f"fsdp needs pp 1, not {c.pp}"
    if off := [knob for knob in FSDP_NEEDS if _is_off(c, knob)]:
        return f"fsdp needs {off[0]}"
    if c.scenario.task != "pretrain":
        return "fsdp cannot load the weights that fine-tuning starts from"
    return None


@_rule
def cuda_graphs(c: Candidate) -> str | None:
    if c.resolved.get("cuda_graphs") and (_recomputes(c) or c.options.cpu_offloading):
        return "CUDA graphs rule out recompute and CPU offloading"
    return None


@_rule
def cpu_offloading(c: Candidate) -> str | None:
    if c.options.cpu_offloading and (c.pp > 1 or _recomputes(c)):
        return "CPU offloading needs pp 1 and no recompute"
    return None


@_rule
def saved_activations(c: Candidate) -> str | None:
    distributed = c.options.distribute_saved_activations
    if distributed and _recomputes(c) and c.resolved.get("sequence_parallel"):
        return "distribute_saved_activations with recompute rules out sequence parallelism"
    return None


# Fine-tuning


@_rule
def packed_micro_batch(c: Candidate) -> str | None:
    if c.scenario.packed and c.micro_batch_size > 1:
        return f"packed sequences need a micro batch of 1, not {c.micro_batch_size}"
    return None


@_our_rule
def packed_cp(c: Candidate) -> str | None:
    if c.scenario.packed and c.cp > 1:
        return f"cp {c.cp} would cut through packed sequences, which need cp 1"
    return None


@_our_rule
def lora_knobs(c: Candidate) -> str | None:
    if not c.scenario.runs_worker:
        return None
    if c.scenario.task == "lora":
        deferred = c.resolved.get("defer_embedding_wgrad_compute")
        return "LoRA has no embedding gradient to defer" if deferred else None
    if "lora_rank" in c.resolved or "lora_targets" in c.resolved:
        return f"lora_rank and lora_targets do nothing in the task {c.scenario.task}"
    return None


@_rule
def lora_rank(c: Candidate) -> str | None:
    if c.scenario.runs_worker and (rank := c.resolved.get("lora_rank")) and rank % c.tp:
        return f"LoRA rank {rank} is not a multiple of tp {c.tp}"
    return None
