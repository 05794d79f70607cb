"""Rules on what the hardware and the release have, and on low precision."""

from collections.abc import Iterator

from nemo_tune.frameworks.megatron.defaults import (
    GPU_ONLY,
    has_mxfp8_params,
    loses_mxfp8_params,
    mxfp8_lacks_overlap,
    recomputes_norms,
)
from nemo_tune.frameworks.megatron.recommended import BridgeRelease
from nemo_tune.knobs import ROWS
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.rule import Rules
from nemo_tune.space.scenario import Shape

RULES = Rules()
_RECENT = [row.name for row in ROWS.values() if any(row.since)]
_BLOCKS = {"fp8": (8, 16), "mxfp8": (32, 32), "nvfp4": (16, 16)}  # tokens, and a width


@RULES.add()
def release(c: Candidate) -> str | None:
    name, lacks = c.scenario.release.name, c.scenario.release.lacks
    if "mxfp8_params" in lacks and has_mxfp8_params(c.resolved):
        return f"{name} has no MXFP8 parameters"
    for knob in filter(c.resolved.get, ("benchmark", "benchmark_numerics")):
        if not isinstance(c.scenario.release, BridgeRelease):
            return f"{name} has no {knob}, which is Megatron-Bridge's"
    for knob in filter(c.resolved.get, _RECENT):
        if c.scenario.release.core < ROWS[knob].since:
            return f"{name} has no {knob}"
    for lacking in sorted(lacks):
        knob, _, value = lacking.partition("=")
        given = c.resolved.get(knob)
        is_implied = knob in ROWS and given == ROWS[knob].default
        if given and value in ("", given) and not is_implied and (knob, given) != ("etp", c.tp):
            return f"{name} has no {knob} {value}".strip()
    return None


@RULES.add(ours=True)
def needs_gpu(c: Candidate) -> str | None:
    if not c.scenario.is_cpu:
        return None
    if (precision := c.resolved.get("precision", "bf16")) != "bf16":
        return f"{precision} does nothing on a CPU"
    if c.resolved.get("moe_dispatcher") == "flex":
        return "the flex dispatcher needs a GPU"
    return next((f"{knob} needs a GPU" for knob in GPU_ONLY if c.resolved.get(knob)), None)


@RULES.add(upto="fp8_recipe")
def fp8_gpu(c: Candidate) -> str | None:
    gpu = c.scenario.gpu
    if c.resolved.get("precision") != "fp8" or not gpu or gpu.is_cpu:
        return None
    if not gpu.fp8_tflops:
        return f"{gpu.name} has no FP8"
    recipe = c.resolved.get("fp8_recipe")
    if (recipe == "mxfp8" and not gpu.mxfp8) or (recipe == "blockwise" and gpu.name == "l40s"):
        return f"{gpu.name} has no {recipe} FP8"
    return None


@RULES.add(upto="precision")
def fp4_gpu(c: Candidate) -> str | None:
    gpu = c.scenario.gpu
    if c.resolved.get("precision") == "nvfp4" and gpu and not (gpu.fp4_tflops or gpu.is_cpu):
        return f"{gpu.name} has no NVFP4"
    return None


@RULES.add(upto="fp8_recipe")
def fp8_shape(c: Candidate) -> str | None:
    """Transformer Engine casts a matrix in blocks, and pads only what an expert is sent."""
    if (kind := c.resolved.get("precision", "bf16")) == "bf16":
        return None
    if c.resolved.get("fp8_recipe") == "mxfp8":
        kind = "mxfp8"
    rows, columns = _BLOCKS[kind]
    if length := c.scenario.seq_length:
        split = c.cp * (c.tp if c.resolved.get("sequence_parallel") else 1)
        tokens = c.micro_batch_size * length // split
        if tokens % rows:
            return (
                f"a GPU holds {c.micro_batch_size * length} / {split} = {tokens} tokens, "
                f"and {kind} needs a multiple of {rows}"
            )
    for name, width, split in _widths(c.scenario.shape, c.tp, c.etp) if c.scenario.shape else ():
        if width // split % columns:
            return (
                f"a GPU holds {width} / {split} = {width // split} of {name}, "
                f"and {kind} needs a multiple of {columns}"
            )
    return None


def _widths(shape: Shape, tp: int, etp: int) -> Iterator[tuple[str, int, int]]:
    """Each side of a matrix that is cast, and what splits it."""
    yield "the hidden size", shape.hidden, 1
    yield "the attention's width", shape.heads * (shape.head_size or 0) or shape.hidden, tp
    if shape.has_dense_layers:
        yield "the MLP's width", shape.ffn_hidden, tp
    if shape.experts:
        yield "an expert's width", shape.expert_width, etp
        yield "the shared expert's width", shape.shared_expert_ffn_hidden, tp


@RULES.add(ours=True)
def fp8_recompute(c: Candidate) -> str | None:
    if c.resolved.get("fp8_recipe") == "delayed" and recomputes_norms(c.resolved):
        return "FP8's delayed scaling rules out recomputing layernorm or moe_act"
    return None


@RULES.add(ours=True)
def fp8_params(c: Candidate) -> str | None:
    trained = c.scenario.task != "lora"
    if (
        trained
        and c.resolved.get("fp8_params")
        and c.resolved.get("distributed_optimizer") is False
    ):
        return "training FP8 parameters needs the distributed optimizer"
    return None


@RULES.add(ours=True)
def mxfp8_overlap(c: Candidate) -> str | None:
    if loses_mxfp8_params(c.resolved, c.scenario):
        return "MXFP8 parameters with overlap_param_gather train a model of zeros"
    if mxfp8_lacks_overlap(c.resolved, c.scenario):
        return "MXFP8 parameters without overlap_param_gather give a loss that is not finite"
    return None
