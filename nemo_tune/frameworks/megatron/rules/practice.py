"""Layouts that run, and that an expert would not try, since another is plainly better.

These only thin out what `auto` lists under NVIDIA's switches. A value that a study names stays.
"""

from nemo_tune.estimate.model import layer_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.pipeline_layout import is_balanced
from nemo_tune.space.rule import Rules

RULES = Rules()
# The knobs that must be `auto` for each rule to apply.
THINNED = {
    "needless_cp": ("cp", "micro_batch_size"),
    "huge_micro_batch": ("micro_batch_size",),
    "idle_pipeline": ("pp", "micro_batch_size"),
    "uneven_pipeline": ("pp", "vp"),
    "thin_experts": ("ep",),
    "weights_overflow": ("tp", "pp"),
}
_MOST_TOKENS = 32768  # of a micro batch, on one GPU: the most in NVIDIA's benchmarks
_MOST_LOCAL_EXPERTS = 32
_LEAST_BYTES = 4  # of a trained weight and its gradient, both in BF16


@RULES.add(upto="micro_batch_size", ours=True)
def needless_cp(c: Candidate) -> str | None:
    if c.cp > 1 and c.micro_batch_size > 1:
        return f"a micro batch below {c.micro_batch_size} saves as much as cp, with no traffic"
    return None


@RULES.add(upto="micro_batch_size", ours=True)
def huge_micro_batch(c: Candidate) -> str | None:
    tokens = c.micro_batch_size * (c.scenario.seq_length or 0) // c.cp
    if c.micro_batch_size > 1 and tokens > _MOST_TOKENS:
        return f"a micro batch of {tokens:,} tokens keeps a GPU no busier than one of half as many"
    return None


@RULES.add(upto="micro_batch_size", ours=True)
def idle_pipeline(c: Candidate) -> str | None:
    if (count := c.micro_batches) and count < c.pp:
        return f"a step has fewer micro batches ({count}) than stages ({c.pp}), which then idle"
    return None


@RULES.add(upto="vp", ours=True)
def uneven_pipeline(c: Candidate) -> str | None:
    if (shape := c.scenario.shape) and not is_balanced(shape.layers, c.pp * c.vp):
        return f"{shape.layers} layers fill pp {c.pp} × vp {c.vp} so unevenly that stages wait"
    return None


@RULES.add(upto="ep", ours=True)
def thin_experts(c: Candidate) -> str | None:
    """Within a node, sending tokens to the experts costs less than so many small matmuls."""
    held, within = c.scenario.experts // c.ep, min(c.scenario.gpus_per_node, c.gpus // c.pp)
    if within % (2 * c.ep) == 0 and held > _MOST_LOCAL_EXPERTS:
        return f"ep {c.ep} leaves a GPU {held} experts, each with few tokens"
    return None


@RULES.add(upto="fsdp", ours=True)
def weights_overflow(c: Candidate) -> str | None:
    scenario, shape, gpu = c.scenario, c.scenario.shape, c.scenario.gpu
    layer = shape and layer_of(scenario, shape)
    if not (shape and layer and gpu) or c.resolved.get("fsdp") or scenario.task == "lora":
        return None
    weights = (layer.attention_weights + layer.dense_weights) / c.tp
    weights += layer.expert_weights / (c.ep * c.etp)
    size_gb = _LEAST_BYTES * weights * shape.layers / c.pp / 2**30
    if size_gb > gpu.memory_gb:
        return f"weights and gradients alone take {size_gb:,.0f} of a GPU's {gpu.memory_gb:g} GB"
    return None
