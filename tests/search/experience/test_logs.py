"""Old logs as a source."""

import gzip
import json

import pytest

from nemo_tune.search.experience import gather
from nemo_tune.search.experience.logs import job_in_log
from nemo_tune.spec import read

# As Megatron-Bridge 0.8 prints it.
BRIDGE = """\
INFO:megatron.core.num_microbatches_calculator:setting number of microbatches to constant 4
[model] Non-default values (vs Mcore TransformerConfig):
  bf16: True  (Mcore default: False)
  hidden_size: 4096  (Mcore default: 0)
  num_attention_heads: 32  (Mcore default: 0)
  num_layers: 32  (Mcore default: 0)
  recompute_granularity: 'full'  (Mcore default: None)
  tensor_model_parallel_size: 2  (Mcore default: 1)

[train]:
  global_batch_size: 64
  micro_batch_size: 2

[dataset]:
  seq_length: 8192

[tokenizer]:
  tensor_model_parallel_size: 1
"""
STEP = " [2026-01-14 01:19:23] iteration {}/ 9000 | elapsed time per iteration (ms): {} |\n"
STEPS = "".join(STEP.format(5000 + n, 2500.0 if n else 90000.0) for n in range(8))


STUDY = {"workload": {"command": ["train"]}, "cluster": {"executor": "slurm", "gpu": "h100"}}


def learned(path):
    return gather(read(STUDY, [f"search.learn_from={json.dumps(str(path))}"]))


def job_in(path):
    (source,) = learned(path).sources
    return source.jobs[0]


def test_a_real_log_gives_its_job(shared):
    job = job_in(shared / "logs" / "megatron-lm-gpt2.log")
    assert job.gpus == 64
    assert {"tp": 4, "pp": 16, "micro_batch_size": 4}.items() <= job.settings.items()
    assert job.step_time_s == pytest.approx(127, rel=0.02)


def test_a_real_log_of_a_model_without_estimates_is_read_and_teaches_nothing(shared):
    log = shared / "logs" / "megatron-bridge-evo2.log"
    job, framework = job_in_log(log, read(STUDY).cluster)
    assert framework == "bridge" and job.candidate.gpus == 2
    assert {"tp": 1, "cp": 2, "recompute": "full"}.items() <= job.candidate.resolved.items()
    assert job.screen.value == pytest.approx(3.4, rel=0.02)
    (reason,) = learned(log).unused.values()
    assert "no estimates" in reason


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: "".join(f" 0: {line}" for line in text.splitlines(True)).encode(),
    ],
    ids=["plain", "windows", "srun's labels"],
)
def test_a_bridge_log_counts_whatever_steps_it_covers(tmp_path, saved):
    (tmp_path / "a.log").write_bytes(saved(BRIDGE + STEPS))
    job = job_in(tmp_path / "a.log")
    assert (job.gpus, job.settings["tp"], job.settings["recompute"]) == (16, 2, "full")
    assert job.step_time_s == 2.5


def test_a_log_that_ran_out_of_memory_says_so(tmp_path):
    (tmp_path / "a.log").write_text(BRIDGE + "torch.OutOfMemoryError: CUDA out of memory.\n")
    assert job_in(tmp_path / "a.log").outcome == "oom"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (STEPS.encode(), "does not state its settings"),
        (BRIDGE.encode(), "no timed step"),
        (BRIDGE.partition("\n")[2].encode(), "number of micro batches"),
        (f"{BRIDGE}[train]:\n  rampup_batch_size: [8, 8, 99]\n{STEPS}".encode(), "batch grows"),
        (f"{BRIDGE}PEFT Statistics:\n{STEPS}".encode(), "adapters"),
        (gzip.compress((BRIDGE + STEPS).encode()), "gunzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_log_that_cannot_be_used_is_named_with_the_reason(tmp_path, data, reason):
    (tmp_path / "a.log").write_bytes(data)
    ((name, said),) = learned(tmp_path / "a.log").unused.items()
    assert name.endswith("a.log") and reason in said
