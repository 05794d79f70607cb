"""The variables that NVIDIA's benchmark launcher gives a Megatron job.

They are read from `scripts/performance` and `PerfEnvPlugin`, in NeMo and in Megatron-Bridge.
"""

from collections.abc import Mapping
from typing import Any

from nemo_tune.spec.gpus import Gpu

CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"  # the GPU's work queues
_EVERY_JOB = {
    "NCCL_NVLS_ENABLE": "0",  # reductions in the NVLink switch take GPU memory
    "TORCH_NCCL_AVOID_RECORD_STREAMS": "1",  # a collective's buffers are freed sooner
    "TORCH_NCCL_HIGH_PRIORITY": "1",
}
# The network card reaches a GPU's memory through the Grace CPU.
_GRACE_BLACKWELL = {"NCCL_NET_GDR_LEVEL": "PHB", "NCCL_NET_GDR_C2C": "1"}
_BY_GPU = {"gb200": _GRACE_BLACKWELL, "gb300": _GRACE_BLACKWELL}
_MANY_QUEUES = ("deepep", "expert_overlap")
_BY_KNOB = {
    "expert_fusion": {"NVTE_CUTEDSL_FUSED_GROUPED_MLP": "1"},
    "nccl_ep": {"NCCL_EP_HT_EM_PULL_PUSH": "1"},
}
_NO_EXPANDABLE_SEGMENTS = ("b200", "b300")  # NVIDIA met errors with them


def job_environment(settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
    if not gpu or gpu.is_cpu:
        return {}
    if gpu.vendor != "nvidia":  # Megatron asks for the single queue on every vendor's GPU
        return overlap_environment(settings, gpu)
    variables = {CONNECTIONS: "32"} if gpu.mxfp8 or any(map(settings.get, _MANY_QUEUES)) else {}
    variables |= overlap_environment(settings, gpu)
    # Norms leave this many of the GPU's multiprocessors free for the traffic that overlaps them.
    margin = "20" if settings.get("deepep") else "16"
    variables |= {"NVTE_FWD_LAYERNORM_SM_MARGIN": margin, "NVTE_BWD_LAYERNORM_SM_MARGIN": margin}
    if settings.get("pp", 1) > 1:
        variables["NCCL_P2P_NET_CHUNKSIZE"] = str(2**21)
    if gpu.name not in _NO_EXPANDABLE_SEGMENTS and not settings.get("cuda_graphs"):
        variables["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    for knob in filter(settings.get, _BY_KNOB):
        variables |= _BY_KNOB[knob]
    return variables | _EVERY_JOB | _BY_GPU.get(gpu.name, {})


def overlap_environment(settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
    """All that TP's and CP's traffic needs to overlap a matrix product.

    Before Blackwell that is a single queue, which keeps their order, and which FSDP forbids.
    The experts' overlap needs several.
    """
    is_split = settings.get("tp", 1) * settings.get("cp", 1) > 1
    if not gpu or gpu.is_cpu or not is_split or settings.get("fsdp"):
        return {}
    return {CONNECTIONS: "32" if gpu.mxfp8 or settings.get("expert_overlap") else "1"}
