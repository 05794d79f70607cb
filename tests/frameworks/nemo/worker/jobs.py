"""Write jobs for a tiny Llama as the driver would, and read their logs."""

import json
import random
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from nemo_tune.frameworks import framework_of
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read

from .samples import TINY_MODEL

TINY = {"recipe": "llama3_8b", "model": TINY_MODEL, "seq_length": 32, "global_batch_size": 4}

# With the recipes' own learning rate and warm-up, a few steps would change nothing.
LEARNS = {"optim.config.lr": 0.01, "optim.lr_scheduler.warmup_steps": 1}


def sampled(cases, count, always=()):
    """Parameters of a test. All but these and a seeded sample of the others are exhaustive."""
    others = [case for case in cases if case not in always]
    kept = [*always, *random.Random(0).sample(others, min(count, len(others)))]
    return [
        pytest.param(*case, marks=() if case in kept else pytest.mark.exhaustive) for case in cases
    ]


def spec_of(workload, ranks=1, gpu="cpu", nodes=1):
    cluster = {"executor": "slurm", "gpu": gpu, "nodes": nodes, "gpus_per_node": ranks}
    return read({"name": "test", "workload": workload, "cluster": cluster})


def job_of(spec, settings, description=None, **more):
    candidate = candidate_of(Settings(settings), framework_of(spec).scenario(description))
    return {
        "action": "benchmark",
        "workload": spec.workload.model_dump(mode="json"),
        "settings": dict(candidate.resolved),
        "nodes": candidate.nodes,
        "gpus_per_node": spec.cluster.gpus_per_node,
        "cpu": spec.cluster.gpu.is_cpu,
        "gpu": spec.cluster.gpu.name,
        "steps": 3,
        "seed": 0,
        "blackwell": spec.cluster.gpu.mxfp8,
        "prepared": {},
        **more,
    }


def tiny_job(settings=None, ranks=1, workload=None, **more):
    """With no parallelism but what the settings say: the recipes' own would need more ranks."""
    settings = {"tp": 1, "pp": 1, "cp": 1, "ep": 1, **(settings or {})}
    return job_of(spec_of(TINY | (workload or {}), ranks), settings, **more)


def write_job(job, parent):
    folder = Path(tempfile.mkdtemp(prefix="job-", dir=parent))
    file = folder / "job.json"
    file.write_text(json.dumps({**job, "folder": str(folder)}, default=str))
    return file


@dataclass(frozen=True)
class Ran:
    status: int
    log: str
    folder: Path

    def said(self, kind):
        found = re.search(rf"^nemo-tune {kind}: (.*)$", self.log, re.M)
        assert found, self.log[-6000:]
        return json.loads(found[1]) if found[1].startswith("{") else found[1]

    def series(self, metric):
        """Step → the metric's value in that step's line."""
        assert self.status == 0, self.log[-6000:]
        lines = re.findall(r"^Training epoch.*$", self.log, re.M)
        rows = [dict(re.findall(r"\| ([^:|]+): (\S+)", line)) for line in lines]
        return {int(row["global_step"]): float(row[metric]) for row in rows if metric in row}

    @property
    def losses(self):
        return list(self.series("reduced_train_loss").values())


def run_job(server, job, parent, main="nemo_tune.frameworks.nemo.worker.main:main", **options):
    file = write_job(job, parent)
    ranks = job["gpus_per_node"] if job["action"] in ("benchmark", "train") else 1
    ended = server.run(main, [file], ranks=ranks, **options)
    return Ran(ended.status, ended.log, file.parent)
