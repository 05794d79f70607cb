import pytest

from nemo_tune.starter.sinfo import best_partition

MIG = "gpu:nvidia_h100_80gb_hbm3_3g.40gb:4(S:0-1),gpu:nvidia_h100_80gb_hbm3_1g.10gb:8(S:0-1)"


@pytest.mark.parametrize(
    ("sinfo", "gpu", "doubt"),
    [
        ("g|up|8|gpu:a100:4(S:0-7)|x86_64,ampere,nvlink,40gb", "a100-40gb", ""),
        ("g|up|8|gpu:a100:4|ram512g,40G", "a100-40gb", ""),
        ("g|up|8|gpu:h100:4|pcie", "h100-pcie", ""),
        ("g|up|8|gpu:a100:4|80gb,512gb", "a100", ""),
        ("g|up|8|gpu:nvidia_h100_80gb_hbm3:8|", "h100", ""),
        ("g|up|8|gpu:h200:8|141gb", "h200", ""),
        ("g|up|8|gpu:a100:4|ib", "a100", "may be a100-40gb"),
        ("g|up|8|gpu:h100:4|80gb", "h100", "may be h100-pcie"),
        ("g|up|8|gpu:h100_nvl_94gb:4|", "h100", "Slurm says 94 GB"),
        (f"g*|up|8|{MIG}|h100mig", "h100", "MIG slices of 40 GB or less"),
        (f"m*|up|8|{MIG}|\nw|up|1|gpu:h200:8|", "h200", ""),
        ("g|up|8|gpu:h200:8|\ng|up|2|gpu:l40s:4|", "h200", "also has l40s"),
    ],
)
def test_the_gpu_is_named_and_any_doubt_is_said(sinfo, gpu, doubt):
    found = best_partition(sinfo)
    assert found.gpu == gpu
    assert [doubt in said for said in found.doubts] == [True] * bool(doubt)
