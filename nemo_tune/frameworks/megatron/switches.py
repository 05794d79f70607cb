"""The switches that NVIDIA gives a layout on a GPU.

Read from `scripts/performance` and the recipes' `performance_mode` in NeMo 2.7, and from
`perf_recipes` in Megatron-Bridge 0.8.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from nemo_tune.frameworks.megatron.families import family_of
from nemo_tune.frameworks.megatron.worker.knobs import BUCKET_SIZE, DEFERRED_MICRO_BATCHES
from nemo_tune.knobs import ROWS
from nemo_tune.space.scenario import Scenario, Shape
from nemo_tune.space.settings import Value
from nemo_tune.spec import Gpu

_DEFERRED_SHARE = 1 / 6  # of a GPU's memory: the most that deferred logits take in NVIDIA's runs
_SWITCHED_LINK_GB_PER_S = 200  # TP's buffers multicast, which needs an NVSwitch

_CONSTANTS = {row.name: row.nvidia for row in ROWS.values() if row.nvidia}
FP8_KNOBS = ("fp8_recipe", "fp8_params")
_NVIDIA_ONLY = ("tp_comm_overlap", "deepep", "cuda_graphs", "experimental_kernels", "nccl_ep")

Switches = Iterator[tuple[str, Value]]


def may_switch(knob: str, switches: Value, precision: Value, scenario: Scenario) -> bool:
    """Whether this value of `switches` covers the knob, in a job of this precision.

    `nvidia` changes only the speed. But a job that the study takes to FP8 has no FP8 knobs to keep.
    """
    if knob in _NVIDIA_ONLY and scenario.gpu and scenario.gpu.vendor == "amd":
        return False
    if switches != "nvidia":
        return switches == "benchmark"
    is_new_fp8 = knob in FP8_KNOBS and precision != scenario.defaults.get("precision")
    return ROWS[knob].affects == "nothing" or is_new_fp8


def nvidia_switches(values: Mapping[str, Any], scenario: Scenario) -> Switches:
    """All that its benchmarks set.

    Each is set in `values` before the next is asked for, unless the study decides it.
    """
    tp, length = values.get("tp", 1), scenario.seq_length or 0
    yield "sequence_parallel", tp > 1 and length % (tp * values.get("cp", 1)) == 0
    yield "overlap_p2p_comm", values.get("vp", 1) > 1
    yield from ((knob, value) for knob, value in _CONSTANTS.items() if not values.get(knob))
    if scenario.task == "pretrain":
        yield "distributed_optimizer", True
        yield "overlap_grad_reduce", True
        yield "overlap_param_gather", True
    gpu, shape = scenario.gpu, scenario.shape
    if not (gpu and shape) or gpu.is_cpu:
        return
    yield from _for_precision(values, scenario, gpu)
    yield from _for_experts(values, scenario, gpu, shape)
    if scenario.task == "pretrain":  # fine-tuning's sequences may differ in length
        yield from _for_fixed_shapes(values, scenario, gpu, shape)
    if scenario.has_recipe:
        yield from _for_recipes(values, scenario, shape)


def _for_recipes(values: Mapping[str, Any], scenario: Scenario, shape: Shape) -> Switches:
    yield "te_cross_entropy", True
    if not values.get("bucket_size"):
        yield "bucket_size", BUCKET_SIZE
    if scenario.task == "pretrain" and values.get("precision"):
        yield "bf16_gradients", True
    if scenario.task == "pretrain" and shape.kv_lora_rank:
        yield "experimental_kernels", True


def _for_precision(values: Mapping[str, Any], scenario: Scenario, gpu: Gpu) -> Switches:
    if values.get("precision") == "fp8":
        # The last that the release has stands.
        yield "fp8_recipe", "delayed"
        yield "fp8_recipe", "current"
        if gpu.mxfp8 and not values.get("fsdp"):
            yield "fp8_recipe", "mxfp8"
        yield "fp8_params", True
    if values.get("precision") == "bf16" and scenario.task != "lora":
        yield "precision_aware_optimizer", True


def _for_experts(values: Mapping[str, Any], scenario: Scenario, gpu: Gpu, shape: Shape) -> Switches:
    if not shape.experts:
        return
    # Fused attention leaves nothing to save by recomputing it.
    if values.get("recompute_modules") in (None, "core_attn"):
        is_grouped = shape.experts > 8 and scenario.options.moe_grouped_gemm is not False
        if shape.kv_lora_rank:
            yield "recompute_modules", "mla_up_proj"
        elif shape.expert_ffn_hidden and is_grouped:  # moe_act needs grouped matmuls
            yield "recompute_modules", "layernorm,moe_act"
    is_hopper = gpu.fp8_tflops and not gpu.mxfp8
    is_wanted = is_hopper and shape.kv_lora_rank and values.get("ep", 1) % 8 == 0
    yield "deepep", bool(is_wanted or values.get("deepep"))


def _for_fixed_shapes(
    values: Mapping[str, Any], scenario: Scenario, gpu: Gpu, shape: Shape
) -> Switches:
    tp, pp, fsdp = values.get("tp", 1), values.get("pp", 1), values.get("fsdp")
    has_buffers = gpu.fp8_tflops and gpu.link_gb_per_s >= _SWITCHED_LINK_GB_PER_S
    is_on_one_link = (gpu.link_domain or scenario.gpus_per_node) >= tp
    has_rival = fsdp or shape.kv_lora_rank or values.get("precision") == "nvfp4"
    yield "tp_comm_overlap", bool(has_buffers and is_on_one_link and not has_rival)
    if shape.experts:
        return
    tokens = values.get("micro_batch_size", 1) * (scenario.seq_length or 0) / values.get("cp", 1)
    deferred_gb = DEFERRED_MICRO_BATCHES * 2 * tokens * shape.vocab / tp / 2**30
    can_defer = (
        family_of(scenario).is_gpt and scenario.options.gradient_accumulation_fusion is not False
    )
    has_room = deferred_gb <= _DEFERRED_SHARE * gpu.memory_gb
    yield "defer_embedding_wgrad_compute", can_defer and has_room
    # Blackwell outruns its host. In a pipeline, each micro batch in flight needs its own graphs.
    moves_memory = fsdp or values.get("offload_layers") or values.get("recompute", "none") != "none"
    if gpu.mxfp8 and pp == 1 and not moves_memory:
        yield "cuda_graphs", True
