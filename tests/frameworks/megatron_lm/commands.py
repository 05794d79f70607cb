"""Megatron-LM commands, and the studies and jobs that they give."""

import shlex

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.megatron_lm.arguments import Arguments
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read

SHAPE = (
    "--num-layers 16 --hidden-size 1024 --num-attention-heads 16 --seq-length 4096 "
    "--max-position-embeddings 4096 --vocab-size 32000 --tokenizer-type NullTokenizer --mock-data"
)
DENSE = f"{SHAPE} --micro-batch-size 1 --global-batch-size 64 --train-iters 500 --lr 1e-4 --bf16"
EXPERTS = f"{DENSE} --num-experts 8 --disable-bias-linear --swiglu"


class Tuned:
    def __init__(self, flags=DENSE, launcher="python pretrain_gpt.py", gpu="h100", **sections):
        workload = {"framework": "megatron", "command": f"{launcher} {flags}"}
        cluster = {"executor": "slurm", "nodes": 1, "gpus_per_node": 8, "gpu": gpu}
        self.spec = read(
            {
                "space": {},
                **sections,
                "workload": workload | sections.get("workload", {}),
                "cluster": cluster | sections.get("cluster", {}),
            }
        )
        self.framework, self.space = framework_of(self.spec), build_space(self.spec)

    def candidate(self, **settings):
        return self.space.candidate(Settings(settings))

    def job(self, candidate):
        workload = self.spec.workload.model_dump(mode="json")
        settings, gpus = dict(candidate.resolved), self.spec.cluster.gpus_per_node
        return JobSpec(workload, settings=settings, nodes=candidate.nodes, gpus_per_node=gpus)

    def words(self, candidate):
        return self.framework.command(self.job(candidate), candidate, "python")

    def trial(self, **settings):
        return self.words(self.candidate(**settings))

    def arguments(self, **settings):
        return Arguments.of(Flags(self.trial(**settings)))

    def export(self, **settings):
        return self.framework.export_overrides(self.job(self.candidate(**settings)), None)

    def changes(self, **settings):
        """The flags that the export gains, and those that it loses."""
        own = {" ".join(group) for group in Flags(self.spec.workload.command).groups}
        new = {" ".join(group) for group in Flags(shlex.split(self.export(**settings))).groups}
        return new - own, own - new
