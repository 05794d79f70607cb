import pytest

from nemo_tune.errors import InputError
from nemo_tune.spec import read
from nemo_tune.spec.gpus import GPU_NAMES, table_name


def gpu_of(given):
    study = {"name": "test", "workload": {"command": ["train"]}, "space": {"tp": 1}}
    return read(study | {"cluster": {"executor": "slurm", "gpu": given}}).cluster.gpu


def test_the_table_has_the_current_gpus():
    assert {"a100", "a100-40gb", "h100", "h200", "b200", "gb200", "cpu"} <= {*GPU_NAMES}


@pytest.mark.parametrize("name", [name for name in GPU_NAMES if name != "cpu"])
def test_a_rows_figures_are_in_their_columns(name):
    gpu = gpu_of(name)
    assert gpu.network_gb_per_s < gpu.link_gb_per_s < gpu.memory_gb_per_s
    gain = 17.5 / 4 if name == "rubin" else 2
    assert gpu.fp8_tflops in (None, pytest.approx(gain * gpu.bf16_tflops, rel=0.02))
    assert (gpu.fp8_tflops is None) == name.startswith(("a100", "mi250x"))
    assert gpu.vendor == ("amd" if name.startswith("mi") else "nvidia")
    assert table_name(name) == name


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("H100", "h100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("nvidia_h100_pcie", "h100-pcie"),
        ("NVIDIA A100-SXM4-40GB", "a100-40gb"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA H100 NVL", "h100-nvl"),
        ("AMD Instinct MI300X", "mi300x"),
        ("NVIDIA H200 141GB", "h200"),
        ("NVIDIA H200 NVL", None),
        ("H100 94GB", None),
        ("MI300A", None),
        ("Tesla T4", None),
    ],
)
def test_a_gpu_is_known_as_the_driver_or_slurm_spells_it(spelling, name):
    assert table_name(spelling) == name


def test_a_mapping_changes_some_figures_of_a_known_gpu():
    changed = gpu_of({"name": "H100", "memory_gb": 94})
    assert changed == gpu_of("h100").model_copy(update={"memory_gb": 94})


def test_a_mapping_describes_another_gpu():
    gpu = gpu_of({"memory_gb": 48, "bf16_tflops": 362})
    assert (gpu.memory_gb, gpu.bf16_tflops, gpu.fp8_tflops, gpu.is_cpu) == (48, 362, None, False)
    assert gpu.vendor == "nvidia"
    assert gpu_of({"name": "MI210", "memory_gb": 64, "bf16_tflops": 181}).vendor == "amd"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("h1000", "Did you mean h100.*give its figures"),
        ({"name": "mi300a", "memory_gb": 128}, "bf16_tflops"),
        ({"name": "h100", "memory_gb": 0}, "memory_gb"),
        ({"name": "h100", "link_gb_per_s": float("inf")}, "link_gb_per_s"),
        ({"name": "h100", "memory": 80}, "memory_gb"),
    ],
)
def test_a_bad_gpu_is_refused_with_what_to_mend(given, said):
    with pytest.raises(InputError, match=said):
        gpu_of(given)
