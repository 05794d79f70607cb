"""The time of one step, from FLOPs, bytes moved and the pipeline's schedule.

The schedule follows Narayanan et al. (arXiv:2104.04473). The search corrects each part from the
study's own jobs.
"""

from math import hypot
from typing import NamedTuple

from nemo_tune.estimate import traffic
from nemo_tune.estimate.layout import Layout
from nemo_tune.estimate.memory import layer_activation_bytes
from nemo_tune.estimate.model import attended_tokens

# What quantizing adds to a pass's bytes. All but delayed scaling read each tensor a second time.
_CASTS = {"delayed": 1.15, "current": 1.3, "blockwise": 1.5, "mxfp8": 1.5, "nvfp4": 1.5}
_PCIE_GB_PER_S = 25
_GRACE_GB_PER_S = 150  # to the host, for a GPU in a rack-wide link domain


class TimeParts(NamedTuple):
    """In seconds a step. The search learns a factor for each part."""

    matmul: float
    attention: float
    memory_bound: float  # norms, activation functions, the loss, and the matmuls' operands
    host: float  # the GPU waits for kernels to be launched, or for offloaded activations
    recompute: float
    tensor_traffic: float
    context_traffic: float
    expert_traffic: float
    pipeline_traffic: float
    bubble: float
    data_traffic: float
    optimizer: float


def time_parts(layout: Layout) -> TimeParts:
    candidate, shape, gpu = layout.candidate, layout.shape, layout.gpu
    bandwidth = gpu.memory_gb_per_s * 1e9 * layout.efficiency.memory
    passes = 2 if layout.adapter_weights else 3  # forwards, input gradients, weight gradients

    # One micro batch through one layer.
    matmul = passes * _matmul_s(layout)
    attention = 3 * _attention_s(layout)
    memory_bound = passes * _pass_bytes(layout) / bandwidth
    tensor = traffic.tensor_traffic_s(layout)
    context = traffic.context_traffic_s(layout, attention)
    expert = traffic.expert_traffic_s(layout)
    busy = matmul + attention + memory_bound + tensor + context + expert
    lead = layout.efficiency.host_lead
    host = busy * ((1 + (_host_s(layout) / busy) ** lead) ** (1 / lead) - 1)  # a smooth maximum
    recompute = layout.recomputed * (busy + host) / passes
    if layout.recomputed_modules:
        linear = (matmul + memory_bound) / passes
        recompute = _modules_s(layout, linear, attention / 3, expert / 2, bandwidth)
    if layout.offloaded:
        host += _offload_s(layout, busy)
    layer = busy + host + recompute

    logits = (1 + shape.mtp_layers) * layout.tokens * shape.vocab / candidate.tp
    bf16_flops = gpu.bf16_tflops * 1e12 * layout.efficiency.bf16_matmul
    head_matmul = passes * 2 * logits * shape.hidden / bf16_flops
    head_memory_bound = 30 * logits / bandwidth
    slack = (layout.layers - layout.last_layers) * layer  # a shorter last stage has time for them
    heads = layout.micro_batches * max(0, 1 - slack / (head_matmul + head_memory_bound))

    sends = traffic.pipeline_traffic_s(layout)
    runs = layout.micro_batches * layout.layers
    stage = layout.layers * layer + sends
    return TimeParts(
        matmul=runs * matmul + heads * head_matmul,
        attention=runs * attention,
        memory_bound=runs * memory_bound + heads * head_memory_bound,
        host=runs * host,
        recompute=runs * recompute,
        tensor_traffic=runs * tensor,
        context_traffic=runs * context,
        expert_traffic=runs * expert,
        pipeline_traffic=layout.micro_batches * sends,
        bubble=(candidate.pp - 1) / candidate.vp * stage,
        data_traffic=traffic.data_traffic_s(layout, stage),
        optimizer=50 * _updated_weights(layout) / bandwidth,
    )


def _matmul_s(layout: Layout) -> float:
    """One pass through a layer's linear maps."""
    gpu, layer, efficiency = layout.gpu, layout.layer, layout.efficiency
    tflops = gpu.bf16_tflops * efficiency.bf16_matmul
    if layout.matmul_bytes == 1 and gpu.fp8_tflops:
        tflops = gpu.fp8_tflops * efficiency.fp8_matmul
    elif layout.matmul_bytes < 1 and gpu.fp4_tflops:
        tflops = gpu.fp4_tflops * efficiency.fp4_matmul
    weights = (
        layer.attention_weights + layer.dense_weights + layer.routed_weights
    ) / layout.candidate.tp
    weights += 1.5 * layout.adapter_weights / layout.layers
    return 2 * layout.tokens * weights / (tflops * 1e12)


def _attention_s(layout: Layout) -> float:
    """Forwards. Its kernels reach their speed only on long runs of tokens."""
    attended = attended_tokens(layout.shape, layout.seq_length)
    attended += layout.efficiency.attention_ramp_tokens / 2
    flops = 4 * layout.tokens * attended * layout.layer.query_width / layout.candidate.tp
    return flops / (layout.gpu.bf16_tflops * 1e12 * layout.efficiency.attention)


def _pass_bytes(layout: Layout) -> float:
    """What a pass reads and writes. This is why small or thin matrices are slow."""
    candidate, layer, hidden = layout.candidate, layout.layer, layout.shape.hidden
    mlp = layer.mlp_matrices * (layer.dense_width + layer.routed_width)
    split = (2 * layer.query_width + layer.key_value_width + 2 * mlp) / candidate.tp
    whole = (
        2 * layer.blocks * hidden + 2 * layer.routed_copies * hidden * candidate.etp / candidate.tp
    )
    stream = (5 * layer.blocks + 4 * layer.routed_copies) * hidden / layout.sequence_split
    weights = (layer.attention_weights + layer.dense_weights) / candidate.tp
    weights += layout.expert_weights / layout.layers
    casts = 1.0
    if layout.matmul_bytes < 2:
        recipe = candidate.resolved.get("fp8_recipe", "delayed")
        # A command or a log may name a recipe that is no value of the knob, such as custom.
        casts = _CASTS.get("nvfp4" if layout.matmul_bytes < 1 else recipe, _CASTS["current"])
    # Three passes read a trained weight twice, and read and write its gradient.
    weight_bytes = 2 if layout.adapter_weights else (4 + 2 * layout.gradient_bytes) / 3
    weight_bytes *= layout.efficiency.exposed_weights
    return 2 * layout.tokens * (split + whole + stream) * casts + weight_bytes * weights


def _host_s(layout: Layout) -> float:
    more = 0.3 * (layout.matmul_bytes < 2) + 0.3 * (layout.candidate.cp - 1)
    if layout.expert_weights:
        experts = layout.shape.experts / layout.candidate.ep
        more += layout.efficiency.router_host + layout.efficiency.expert_host * experts
    more += 0.5 * bool(layout.adapter_weights)
    graphs = 0.2 if layout.candidate.resolved.get("cuda_graphs") else 1
    return 3 * layout.efficiency.host_s * (1 + more) * graphs


def _modules_s(
    layout: Layout, linear_s: float, attention_s: float, dispatch_s: float, bandwidth: float
) -> float:
    """Running the recomputed modules forwards again. The times given are a layer's, forwards."""
    layer, shape = layout.layer, layout.shape
    weight_s = linear_s / (layer.attention_weights + layer.dense_weights + layer.routed_weights)
    width_s = weight_s * layer.mlp_matrices * shape.hidden
    value_s = 2 * layout.tokens / bandwidth  # to read or write one value of every token
    rank = (shape.q_lora_rank + shape.kv_lora_rank) / 2
    seconds = {
        "core_attn": attention_s,
        "layernorm": value_s * 2 * layer.blocks * shape.hidden / layout.sequence_split,
        "moe_act": value_s * layer.mlp_matrices * layer.routed_width / layout.candidate.tp,
        "mla_up_proj": weight_s * rank * (layer.query_width + layer.key_value_width),
        "mlp": width_s * (layer.dense_width - layer.shared_width),
        "shared_experts": width_s * layer.shared_width,
        "moe": width_s * (layer.routed_width + layer.shared_width) + dispatch_s,
    }
    return sum(seconds.get(module, 0.0) for module in layout.recomputed_modules)


def _offload_s(layout: Layout, busy_s: float) -> float:
    """For the average layer: the part of the copies out and back that its own work cannot hide."""
    gb_per_s = _GRACE_GB_PER_S if layout.gpu.link_domain else _PCIE_GB_PER_S
    copy_s = layout.offloaded * layer_activation_bytes(layout) / (gb_per_s * 1e9)
    return hypot(copy_s, busy_s / 3) + hypot(copy_s, busy_s * 2 / 3) - busy_s


def _updated_weights(layout: Layout) -> float:
    dense, experts = layout.dense_weights, layout.expert_weights
    if layout.adapter_weights:
        dense, experts = layout.adapter_weights, 0.0
    if layout.sharded_optimizer:
        return dense / layout.replicas + experts / layout.expert_replicas
    return dense + experts
