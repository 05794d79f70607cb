import pytest
from pytest import approx

from nemo_tune.estimate import LongRun, long_run, tflops_per_gpu, tokens_per_second_per_gpu
from nemo_tune.frameworks import build_space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read


def candidate(**workload):
    cluster = {"executor": "slurm", "nodes": 8, "gpu": "h100"}
    study = {"workload": workload | {"global_batch_size": 256}, "cluster": cluster}
    return build_space(read(study | {"space": {"tp": 1}})).candidate(Settings())


# Pairs of figures from NVIDIA-NeMo/Megatron-Bridge, docs/performance-summary.md, for 25.11.
@pytest.mark.parametrize(
    ("workload", "tokens_per_gpu", "tflops"),
    [
        ({"recipe": "llama3_70b", "seq_length": 8192}, 1602, 719),
        ({"recipe": "qwen3_235b_a22b", "seq_length": 4096}, 4916, 728),
        ({"recipe": "deepseek_v3", "seq_length": 4096}, 2139, 557),
        ({"recipe": "deepseek_v3", "seq_length": 4096, "model": {"mtp_layers": 0}}, 4357, 1088),
    ],
)
def test_tflops_are_nvidias(workload, tokens_per_gpu, tflops):
    step_time_s = 256 * workload["seq_length"] / 64 / tokens_per_gpu
    assert tokens_per_second_per_gpu(candidate(**workload), step_time_s) == approx(tokens_per_gpu)
    assert tflops_per_gpu(candidate(**workload), step_time_s) == approx(tflops, rel=0.01)


def test_a_rate_needs_the_sizes_that_it_counts():
    assert tokens_per_second_per_gpu(candidate(command="train"), 1.0) is None
    assert tflops_per_gpu(candidate(command="train", seq_length=8192), 1.0) is None


def test_the_long_runs_bill():
    tokens = 64 * 1000 * 86400 * 10  # ten days of 64 GPUs at 1,000 tokens a second each
    assert long_run(tokens, 1000, 64, 2.5) == LongRun(days=10, gpu_hours=15360, cost=38400)
    assert long_run(tokens, 1000, 64, None).cost is None
