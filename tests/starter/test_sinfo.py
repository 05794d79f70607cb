import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.spec import read
from nemo_tune.starter.sinfo import best_partition
from nemo_tune.starter.template import write_study

MIG = "gpu:nvidia_h100_80gb_hbm3_3g.40gb:4(S:0-1),gpu:nvidia_h100_80gb_hbm3_1g.10gb:8(S:0-1)"


@pytest.mark.parametrize(
    ("sinfo", "gpu", "doubt"),
    [
        ("g|up|8|gpu:a100:4(S:0-7)|x86_64,ampere,nvlink,40gb", "a100-40gb", ""),
        ("g|up|8|gpu:a100:4|ram512g,40G", "a100-40gb", ""),
        ("g|up|8|gpu:h100:4|pcie", "h100-pcie", ""),
        ("g|up|8|gpu:a100:4|80gb,512gb,sxm4", "a100", ""),
        ("g|up|8|gpu:a100_40:4|", "a100-40gb", ""),
        ("g|up|8|gpu:nvidia_a100-pcie-40gb:2|", "a100-pcie-40gb", ""),
        ("g|up|8|gpu:h100_nvl:4(S:0-1)|(null)", "h100-nvl", ""),
        ("g|up|8|gpu:H100NVL:4|", "h100-nvl", ""),
        ("g|up|8|gpu:4|h100,nvl", "h100-nvl", ""),
        ("g|up|8|gpu:h200:8|nvlink", "h200", ""),
        ("g|up|8|gpu:l40s:4|pcie", "l40s", ""),
        ("g|up|6|gpu:mi300x:8(S:0-1)|epyc,ib", "mi300x", ""),
        ("g|up|6|gpu:amd_instinct_mi325x_oam:8|", "mi325x", ""),
        ("g|up|6|gpu:8|amd,MI250X", "mi250x", ""),
        ("g|up|8|gpu:nvidia_h100_80gb_hbm3:8|", "h100", ""),
        ("g|up|8|gpu:h200:8|141gb", "h200", ""),
        ("g|up|8|gpu:a100:4|ib", "a100", "may be a100-40gb"),
        ("g|up|8|gpu:h100:4|80gb", "h100", "may be h100-pcie"),
        ("g|up|8|gpu:h100_nvl_94gb:4|", "h100-nvl", ""),
        ("g|up|8|gpu:h100:4|94gb", "h100", "Slurm says 94gb"),
        (f"g*|up|8|{MIG}|h100mig", None, "MIG slices, not whole GPUs"),
        (f"m*|up|8|{MIG}|\nw|up|1|gpu:h200:8|", "h200", ""),
        ("g|up|8|gpu:h200:8|\ng|up|2|gpu:l40s:4|", "h200", "also has l40s"),
    ],
)
def test_the_gpu_is_named_and_any_doubt_is_said(sinfo, gpu, doubt):
    found = best_partition(sinfo)
    assert found.gpu == gpu
    assert [doubt in said for said in found.doubts] == [True] * bool(doubt)


@pytest.mark.parametrize(
    ("gres", "name"),
    [
        ("gpu:h200_nvl:4|", "h200-nvl"),
        ("gpu:h100_94gb:4|", "h100-94gb"),
        ("gpu:gh200_144gb:4|", "gh200-144gb"),
        ("gpu:mi300a:4|", "mi300a"),
        ("gpu:a800:8|a100", "a800"),
        ("gpu:l40:8|", "l40"),
        ("gpu:4|ib,v100", "v100"),
        ("gpu:max_1550:4|", "max_1550"),
    ],
)
def test_a_gpu_that_the_table_lacks_keeps_its_own_name(gres, name):
    found = best_partition(f"g|up|8|{gres}")
    assert (found.gpu, found.slurm_name) == (None, name)


@pytest.mark.parametrize(
    ("gpu_type", "figures", "has_image"),
    [
        ("mi300x", ("amd", 192), False),
        ("h100_nvl", ("nvidia", 94), True),
        ("mi300a", None, False),
        ("v100", None, True),
    ],
)
def test_init_writes_that_gpus_figures_or_none(wrap, tmp_path, gpu_type, figures, has_image):
    wrap("sinfo", f"echo 'train|up|6|gpu:{gpu_type}:8(S:0-1)|epyc'")
    wrap("srun", "echo --container-image")
    said = " ".join(write_study(None, file := tmp_path / "study.yaml"))
    cluster = read(file).cluster
    assert (cluster.gpu and (cluster.gpu.vendor, cluster.gpu.memory_gb)) == figures
    assert bool(cluster.image) == has_image
    assert gpu_type.replace("_", "-") in said
    assert build_space(read(file)).valid
