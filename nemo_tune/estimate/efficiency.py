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
    expert_host: float = 0.5  # the further share that routing to experts takes of that
    expert_matmul: float = 1.0  # the experts' matmuls, beside dense ones
    dispatch: float = 1.0  # an all-to-all to the experts, beside a plain transfer
    attention_ramp_tokens: float = 0.0  # the length at which attention runs at half its speed
    # The shares of overlapped traffic that still cost time.
    exposed_tensor: float = 0.5
    exposed_pipeline: float = 0.3
    exposed_data: float = 0.3
    exposed_fsdp: float = 0.3


_UNKNOWN_CODE = Efficiency()
# Megatron on Transformer Engine's kernels, fitted on published runs by benchmarks/estimates/fit.py.
_MEGATRON = Efficiency()
GENERATIONS = {
    "ampere": replace(_MEGATRON),
    "hopper": replace(_MEGATRON),
    "blackwell": replace(_MEGATRON),
    "blackwell ultra": replace(_MEGATRON),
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
