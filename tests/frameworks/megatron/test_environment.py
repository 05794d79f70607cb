import pytest

from nemo_tune.frameworks.megatron.environment import job_environment, overlap_environment
from nemo_tune.spec import Gpu

CONNECTIONS, ALLOCATOR = "CUDA_DEVICE_MAX_CONNECTIONS", "PYTORCH_CUDA_ALLOC_CONF"


def variables(gpu, **settings):
    return job_environment(settings, Gpu.model_validate(gpu))


def test_a_pipeline_on_h100_gets_nvidias_variables():
    assert variables("h100", tp=4, pp=8) == {
        CONNECTIONS: "1",
        ALLOCATOR: "expandable_segments:True",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_P2P_NET_CHUNKSIZE": "2097152",
        "NVTE_BWD_LAYERNORM_SM_MARGIN": "16",
        "NVTE_FWD_LAYERNORM_SM_MARGIN": "16",
        "TORCH_NCCL_AVOID_RECORD_STREAMS": "1",
        "TORCH_NCCL_HIGH_PRIORITY": "1",
    }


@pytest.mark.parametrize(
    ("gpu", "settings", "name", "value"),
    [
        ("b200", {}, ALLOCATOR, None),
        ("h100", {"cuda_graphs": True}, ALLOCATOR, None),
        ("h100", {"pp": 1}, "NCCL_P2P_NET_CHUNKSIZE", None),
        ("h100", {"tp": 2, "fsdp": True}, CONNECTIONS, None),
        ("h100", {"deepep": True}, CONNECTIONS, "32"),
        ("h100", {"deepep": True}, "NVTE_FWD_LAYERNORM_SM_MARGIN", "20"),
        ("gb200", {}, CONNECTIONS, "32"),
        ("gb300", {}, "NCCL_NET_GDR_C2C", "1"),
        ("b200", {}, "NCCL_NET_GDR_C2C", None),
    ],
)
def test_what_depends_on_the_gpu_and_the_settings(gpu, settings, name, value):
    assert variables(gpu, **settings).get(name) == value


def test_overlap_alone_needs_only_its_queues_and_a_cpu_nothing():
    h100, gb200 = map(Gpu.model_validate, ("h100", "gb200"))
    assert overlap_environment({"cp": 2, "pp": 2}, h100) == {CONNECTIONS: "1"}
    assert overlap_environment({"tp": 2}, gb200) == {CONNECTIONS: "32"}
    assert overlap_environment({}, gb200) == variables("cpu", tp=2) == {}
