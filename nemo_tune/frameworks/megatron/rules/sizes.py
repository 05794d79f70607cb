"""Rules on how the model and the batch are split over the GPUs."""

import re

from nemo_tune.frameworks.megatron.families import family_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.pipeline_layout import layout_misfit
from nemo_tune.space.rule import Rules
from nemo_tune.space.stages import Stages, miscount, misfit

RULES = Rules()


# The GPUs and the batch


@RULES.add(upto="cp")
def gpus(c: Candidate) -> str | None:
    size = c.tp * c.pp * c.cp
    if c.gpus % size:
        return f"{c.gpus} GPUs are not a multiple of tp {c.tp} × pp {c.pp} × cp {c.cp} = {size}"
    return None


@RULES.add(upto="micro_batch_size")
def batch(c: Candidate) -> str | None:
    size = c.micro_batch_size * c.dp
    if c.global_batch_size and c.global_batch_size % size:
        return (
            f"global batch {c.global_batch_size} is not a multiple of "
            f"micro batch {c.micro_batch_size} × data parallel {c.dp} = {size}"
        )
    return None


# Tensor and context parallelism


@RULES.add(upto="tp")
def heads(c: Candidate) -> str | None:
    if (shape := c.scenario.shape) and shape.heads % c.tp:
        return f"{shape.heads} attention heads are not a multiple of tp {c.tp}"
    for name in ("mamba_heads", "mamba_groups"):
        if (count := getattr(shape, name, 0)) % c.tp:
            return f"{count} {name.replace('_', ' ')} are not a multiple of tp {c.tp}"
    return None


@RULES.add(upto="tp")
def kv_heads(c: Candidate) -> str | None:
    if not (shape := c.scenario.shape) or shape.kv_heads % c.tp == 0:
        return None
    if c.scenario.release.core >= (0, 16) and c.tp % shape.kv_heads == 0:
        return None  # several GPUs share a head
    return f"{shape.kv_heads} KV heads are not a multiple of tp {c.tp}"


@RULES.add(upto="etp")
def ffn_width(c: Candidate) -> str | None:
    if not (shape := c.scenario.shape):
        return None
    if shape.has_dense_layers and shape.ffn_hidden % c.tp:
        return f"the MLP's width {shape.ffn_hidden} is not a multiple of tp {c.tp}"
    if shape.shared_expert_ffn_hidden % c.tp:
        width = shape.shared_expert_ffn_hidden
        return f"the shared expert's width {width} is not a multiple of tp {c.tp}"
    if shape.experts and shape.expert_width % c.etp:
        return f"an expert's width {shape.expert_width} is not a multiple of etp {c.etp}"
    return None


@RULES.add(upto="cp")
def cp_sequence(c: Candidate) -> str | None:
    length = c.scenario.seq_length
    if c.cp > 1 and length and length % (2 * c.cp):
        return f"sequence length {length} is not a multiple of 2 × cp {c.cp} = {2 * c.cp}"
    return None


@RULES.add(ours=True)
def cp_comm_type(c: Candidate) -> str | None:
    kind, shape = c.value("cp_comm_type"), c.scenario.shape
    if c.cp == 1 or kind not in ("a2a", "a2a+p2p"):
        return None
    exchanging = c.cp
    if kind == "a2a+p2p":
        sizes = re.findall(r"\d+", str(c.options.hierarchical_context_parallel_sizes))
        if len(sizes) != 2 or int(sizes[0]) * int(sizes[1]) != c.cp:
            return (
                "a2a+p2p trains wrongly without hierarchical_context_parallel_sizes, "
                f"two sizes whose product is cp {c.cp}"
            )
        exchanging = int(sizes[0])
    held = shape and max(1, shape.kv_heads // c.tp)
    if held and held % exchanging:
        return f"{kind} cannot spread a GPU's {held} KV heads over {exchanging} GPUs"
    return None


@RULES.add(upto="sequence_parallel", ours=True)
def sp_needs_tp(c: Candidate) -> str | None:
    if c.tp == 1 and c.resolved.get("sequence_parallel"):
        return "sequence parallelism does nothing at tp 1"
    return None


@RULES.add(upto="sequence_parallel")
def sp_sequence(c: Candidate) -> str | None:
    length, size = c.scenario.seq_length, c.tp * c.cp
    if length and length % size and c.resolved.get("sequence_parallel"):
        return (
            f"with sequence parallelism, sequence length {length} must be a multiple of "
            f"tp {c.tp} × cp {c.cp} = {size}"
        )
    return None


# The pipeline


@RULES.add(upto="vp", ours=True)
def needs_pipeline(c: Candidate) -> str | None:
    if c.pp == 1 and c.vp > 1:
        return f"vp {c.vp} does nothing at pp 1"
    if c.pp == 1 and c.stages != Stages():
        return "uneven stages need a pipeline, and pp is 1"
    return None


@RULES.add(upto="vp")
def layers(c: Candidate) -> str | None:
    if c.pp > 1 and c.scenario.layers and not c.value("pipeline_layout"):
        return misfit(c.scenario.layers, c.pp, c.vp, c.stages)
    return None


@RULES.add(upto="vp", ours=True)
def stage_layers(c: Candidate) -> str | None:
    if c.pp > 1 and c.scenario.layers:
        return miscount(c.scenario.layers, c.pp, c.stages)
    return None


@RULES.add(upto="vp")
def layout(c: Candidate) -> str | None:
    if not (given := c.value("pipeline_layout")):
        return None
    if c.stages != Stages():
        return "a pipeline layout cannot be combined with uneven stages"
    if shape := c.scenario.shape:
        return layout_misfit(given, c.pp, c.vp, shape.layers, shape.mtp_layers)
    return None


@RULES.add(upto="vp")
def vp_micro_batches(c: Candidate) -> str | None:
    count = c.micro_batches
    if c.vp == 1 or c.pp == 1 or count is None:
        return None
    group = c.options.microbatch_group_size_per_vp_stage
    group = group if isinstance(group, int) and group > 0 else c.pp
    if not c.pp <= group <= count or 0 < count % group < c.pp:
        return (
            f"with vp {c.vp}, a step's {count} micro batches must make groups of {group}, "
            f"none smaller than pp {c.pp}"
        )
    return None


@RULES.add(upto="vp")
def model_limit(c: Candidate) -> str | None:
    family = family_of(c.scenario)
    if c.cp > 1 and not family.has_cp:
        return f"{family.name} has no context parallelism, and cp is {c.cp}"
    heads = c.scenario.shape.linear_key_heads if c.scenario.shape else 0
    if heads % (c.tp * c.cp):
        return f"linear attention's {heads} key heads are not a multiple of tp × cp"
    if c.vp > 1 and not family.has_vp:
        return f"{family.name} has no virtual pipeline, and vp is {c.vp}"
    return None


# Experts


@RULES.add(upto="ep")
def experts(c: Candidate) -> str | None:
    shape = c.scenario.shape
    if c.ep == 1 or not shape:
        return None
    if not shape.experts:
        return f"ep {c.ep} needs a model with experts"
    if shape.experts % c.ep:
        return f"{shape.experts} experts are not a multiple of ep {c.ep}"
    return None


@RULES.add(upto="etp")
def expert_gpus(c: Candidate) -> str | None:
    size = c.etp * c.ep * c.pp
    if c.gpus % size:
        return f"{c.gpus} GPUs are not a multiple of etp {c.etp} × ep {c.ep} × pp {c.pp} = {size}"
    return None


@RULES.add(upto="sequence_parallel")
def experts_need_sp(c: Candidate) -> str | None:
    if c.tp > 1 and c.scenario.experts and c.resolved.get("sequence_parallel") is False:
        return f"a model with experts needs sequence parallelism at tp {c.tp}"
    return None


@RULES.add(upto="etp")
def expert_bias(c: Candidate) -> str | None:
    if c.etp > 1 and c.scenario.experts and c.options.add_bias_linear:
        return f"experts with a bias need etp 1, not {c.etp}"
    return None
