"""Write jobs for tiny models as the driver would, and read their logs."""

import json
import re
from pathlib import Path

from nemo_tune.frameworks.archive import worker_files
from nemo_tune.frameworks.bridge.catalogue import description_of, function_names
from nemo_tune.spec import read
from tests.frameworks.forking import ForkingServer
from tests.frameworks.nemo.worker import jobs, samples
from tests.frameworks.nemo.worker.jobs import job_of
from tests.studies import ROOT

TINY = {
    "framework": "bridge",
    "recipe": "llama3_8b",
    "model": samples.TINY_MODEL,
    "seq_length": 32,
    "global_batch_size": 4,
}
TINY_MOE_CONFIG = json.loads((ROOT / "studies/models/tiny-moe.json").read_text())
TINY_MOE = {"recipe": None, "model": {"config": TINY_MOE_CONFIG}}
# With the recipes' own learning rate and warm-up, a few steps would change little.
LEARNS = {"optimizer.lr": 0.01, "optimizer.min_lr": 0.01, "scheduler.lr_warmup_iters": 0}
# Benchmark recipes whose global batch is smaller than the GPUs that they are named after.
UNDIVIDED_BATCH = {f"nemotronh_56b_pretrain_256gpu_{gpu}_bf16_config" for gpu in ("b200", "gb300")}


def bridge_server(folder, python, *overlays):
    ((name, archive),) = worker_files("bridge").items()
    (folder / name).write_bytes(archive)
    tests = [Path(__file__).with_name("inside"), Path(samples.__file__).parent]
    return ForkingServer(folder, python, "live:load", [*overlays, folder / name, *tests])


def spec_on(gpu, gpus, workload, **sections):
    per_node = min(gpus, 4 if gpu.startswith("gb") else 8)
    cluster = {
        "executor": "slurm",
        "gpu": gpu,
        "nodes": gpus // per_node,
        "gpus_per_node": per_node,
    }
    workload = {"framework": "bridge", **workload}
    return read({"name": "published", "workload": workload, "cluster": cluster, **sections})


def benchmark_specs():
    """Each of NVIDIA's benchmark recipes in the catalogue, on the GPUs that it is named after."""
    for name in function_names():
        found = re.search(r"_(pretrain|sft|peft)_(\d+)gpu_(h100|g?b[23]00)_", name)
        task = found and found[1].replace("peft", "lora")
        known = found and description_of(name, task)
        if known and "perf_recipes" in known["parts"]["source"]:
            yield spec_on(found[3], int(found[2]), {"recipe": name, "task": task})


def benchmark_names():
    return [spec.workload.recipe.rpartition(".")[2] for spec in benchmark_specs()]


def for_each(server, function, calls, folder):
    """What a function of live.py returns for each list of arguments."""
    (folder / "calls.json").write_text(json.dumps(calls, default=str))
    return server.value("live:each", function, folder / "calls.json")


def different(ours, theirs):
    """Each process has its functions at other addresses, and Hydra makes tuples lists."""
    paths = (path for path in ours.keys() | theirs.keys() if " at 0x" not in ours.get(path, ""))
    pairs = {path: (ours.get(path), theirs.get(path)) for path in paths}
    return {path: (a, b) for path, (a, b) in pairs.items() if a != b and (a, b) != ("()", "[]")}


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
    main = "nemo_tune_worker.frameworks.bridge.worker.main:main"
    call = (by[0], file, *by[1:]) if by else (main, [file])
    ended = server.run(*call, ranks=ranks, **options)
    return Ran(ended.status, ended.log, file.parent)
