"""Write jobs for tiny models as the driver would, and read their logs."""

import re
from pathlib import Path

from nemo_tune.frameworks.archive import worker_files
from tests.frameworks.forking import ForkingServer
from tests.frameworks.nemo.worker import jobs, samples

TINY = {
    "framework": "bridge",
    "recipe": "llama3_8b",
    "model": samples.TINY_MODEL,
    "seq_length": 32,
    "global_batch_size": 4,
}
TINY_MOE_CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 256,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "norm_topk_prob": True,
}
TINY_MOE = {"recipe": None, "model": {"config": TINY_MOE_CONFIG}}
# With the recipes' own learning rate and warm-up, a few steps would change little.
LEARNS = {"optimizer.lr": 0.01, "optimizer.min_lr": 0.01, "scheduler.lr_warmup_iters": 0}


def bridge_server(folder, python, *overlays):
    ((name, archive),) = worker_files("bridge").items()
    (folder / name).write_bytes(archive)
    tests = [Path(__file__).with_name("inside"), Path(samples.__file__).parent]
    return ForkingServer(folder, python, "live:load", [*overlays, folder / name, *tests])


def job_of(spec, settings, **more):
    return jobs.job_of(spec, settings, **{"expert_defaults": True, **more})


def tiny_job(settings=None, ranks=1, workload=None, **more):
    """With no parallelism but what the settings say: the recipes' own would need more ranks."""
    flat = {"tp": 1, "pp": 1, "cp": 1, "ep": 1, "micro_batch_size": 1}
    return job_of(jobs.spec_of(TINY | (workload or {}), ranks), flat | (settings or {}), **more)


def losses_in(log):
    """Step: loss."""
    found = re.findall(r"iteration +(\d+)/.*\| lm loss: (\S+)", log)
    return {int(step): float(loss) for step, loss in found}


class Ran(jobs.Ran):
    @property
    def by_step(self):
        assert self.status == 0, self.log[-6000:]
        return losses_in(self.log)

    @property
    def losses(self):
        return list(self.by_step.values())


def run_job(server, job, parent, by=(), **options):
    """`by` is a function of live.py that runs the job, and its further arguments."""
    file = jobs.write_job(job, parent)
    ranks = job["gpus_per_node"] if job["action"] in ("benchmark", "train") else 1
    call = (by[0], file, *by[1:]) if by else ("nemo_tune_worker.bridge.worker.main:main", [file])
    ended = server.run(*call, ranks=ranks, **options)
    return Ran(ended.status, ended.log, file.parent)
