"""How much of a GPU's data sheet a training job reaches."""

from dataclasses import dataclass, replace

from nemo_tune.spec import Gpu


@dataclass(frozen=True, slots=True)
class Efficiency:
    """The defaults are round figures, for code of which nothing is known."""

    # Shares of the data sheet's rates.
    bf16_matmul: float = 0.75
    fp8_matmul: float = 0.6
    fp4_matmul: float = 0.5
    attention: float = 0.45
    memory: float = 0.7
    link: float = 0.7
    network: float = 0.7
    host_s: float = 0.6e-3  # for the host to launch one pass over one dense layer
    router_host: float = 0.5  # what a router adds to that, as a share of it
    expert_host: float = 0.0  # and each expert on the GPU, which has kernels of its own
    host_lead: float = 2.0  # the higher, the further launches run ahead of the GPU
    split_attention: float = 0.1  # what attention loses by running in pieces, under cp
    attention_ramp_tokens: float = 0.0  # the length at which attention runs at half its speed
    # The shares of overlapped traffic that still cost time.
    exposed_weights: float = 1.0  # a matmul's own weights and gradients, behind its arithmetic
    exposed_deepep: float = 1.0
    exposed_all_to_all: float = 1.0
    exposed_tensor: float = 0.5
    exposed_pipeline: float = 0.3
    exposed_data: float = 0.3
    exposed_fsdp: float = 0.3


_UNKNOWN_CODE = Efficiency()
# Megatron on Transformer Engine's kernels, fitted on published runs by benchmarks/estimates/fit.py.
_MEGATRON = Efficiency(
    link=0.71,
    network=0.95,
    router_host=0.75,
    expert_host=0.18,
    exposed_weights=0.5,
    exposed_deepep=0.65,
    exposed_all_to_all=0.37,
    host_lead=2.3,
    split_attention=0.085,
    attention_ramp_tokens=1100,
    exposed_tensor=0.28,
    exposed_pipeline=0.16,
    exposed_data=0.34,
    exposed_fsdp=0.5,
)
GENERATIONS = {
    "ampere": replace(_MEGATRON, bf16_matmul=0.77, attention=0.52, memory=0.78, host_s=0.0006),
    "hopper": replace(
        _MEGATRON, bf16_matmul=0.76, fp8_matmul=0.8, attention=0.33, memory=0.56, host_s=0.00043
    ),
    "blackwell": replace(
        _MEGATRON,
        bf16_matmul=0.43,
        fp8_matmul=0.58,
        fp4_matmul=0.79,
        attention=0.4,
        memory=0.81,
        host_s=0.0005,
    ),
    "blackwell ultra": replace(
        _MEGATRON,
        bf16_matmul=0.62,
        fp8_matmul=0.76,
        fp4_matmul=0.71,
        attention=0.43,
        memory=0.82,
        host_s=0.00059,
    ),
}


def generation_of(gpu: Gpu) -> str:
    """By its number formats, so that a GPU that is not in the table has one too."""
    if not gpu.fp8_tflops:
        return "ampere"
    if not gpu.fp4_tflops:
        return "hopper"
    return "blackwell ultra" if gpu.fp4_tflops > 2.5 * gpu.fp8_tflops else "blackwell"


def efficiency_of(gpu: Gpu, fused_kernels: bool) -> Efficiency:
    """No code reaches the round figures on a GPU with FP4, so there Megatron's serve for all."""
    if gpu.is_cpu or not (fused_kernels or gpu.fp4_tflops):
        return _UNKNOWN_CODE
    return GENERATIONS[generation_of(gpu)]
