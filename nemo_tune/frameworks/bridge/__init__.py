"""Megatron-Bridge: a recipe or a Hugging Face config, which our worker builds in the job."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from nemo_tune.frameworks.archive import worker_command, worker_files
from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.bridge import preparation
from nemo_tune.frameworks.bridge.catalogue import catalogued, description_of
from nemo_tune.frameworks.bridge.paths import PATHS, overridden_knobs
from nemo_tune.frameworks.bridge.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.bridge.worker.job import BridgeJob
from nemo_tune.frameworks.bridge.worker.names import BENCHMARKS, model_and_task
from nemo_tune.frameworks.megatron.defaults import usual_space
from nemo_tune.frameworks.megatron.environment import job_environment
from nemo_tune.frameworks.megatron.notes import BALANCED_ROUTER
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Release, Scenario
from nemo_tune.spec import Gpu

# No rule of ours tells Bridge 0.8's Megatron Core from 0.19, which Bridge 0.6 has.
RELEASE = Release("Megatron-Bridge", core=(0, 21), refills_mxfp8_params=True)
# The knobs that a benchmark recipe's variables were chosen for.
_VARIABLES_FOLLOW = ("tp", "pp", "cp", "ep", "fsdp", "cuda_graphs", "moe_dispatcher", "deepep")


class Bridge(Framework):
    title = "Megatron-Bridge"
    rules = RULES
    actions = frozenset(Action)
    package = "megatron.bridge"

    @property
    def needs_probe(self) -> bool:
        workload = self.spec.workload
        return bool(workload.arguments or workload.model.config or not self._catalogued())

    def scenario(self, description: Description | None = None) -> Scenario:
        spec, recipe = self.spec, self.spec.workload.recipe
        known = description or catalogued(spec) or {}
        patterns = known.get("parts", {}).get("per_layer", {})
        options = {f"model.{name}": pattern for name, pattern in patterns.items()}
        known = known | {"options": options | known.get("options", {})}
        parts = model_and_task((recipe or "").rpartition(".")[2])
        overridden, model = overridden_knobs(spec), parts[0] if parts else None
        return scenario_of(
            spec, PATHS, known, overridden, has_worker=True, release=RELEASE, model=model
        )

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        return usual_space(scenario)

    def notes(self, choices: Choices) -> list[str]:
        spec, shape, notes = self.spec, self.scenario().shape, []
        if shape and shape.experts and not spec.workload.checkpoint:
            notes.append(BALANCED_ROUTER)
        is_nvidias = "nvidia" in choices.get("switches", ()) and not spec.cluster.is_cpu
        if is_nvidias and spec.workload.task == "pretrain":
            notes.append(
                "NVIDIA's switches sum gradients in BF16. To keep FP32, set "
                "mixed_precision.grad_reduce_in_fp32 to true in workload.overrides."
            )
        return notes

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        return worker_command(job, python)

    def files(self) -> dict[str, bytes]:
        return worker_files("bridge")

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        """The recipe's own `env_vars` fill in what these leave unset."""
        known = self._catalogued()
        if known and known["parts"]["source"].startswith(BENCHMARKS):
            own = known["defaults"]
            if all(settings.get(knob) == own.get(knob) for knob in _VARIABLES_FOLLOW):
                return {}
        variables = job_environment(settings, gpu, expert_defaults=True)
        if gpu and settings.get("moe_dispatcher") == "flex" and not settings.get("deepep"):
            # HybridEP must be told how many of the experts' ranks share a fast link.
            domain = gpu.link_domain or self.spec.cluster.gpus_per_node
            ranks = settings.get("ep", 1) * settings.get("etp", 1)
            linked = max(n for n in range(1, domain + 1) if ranks % n == 0)
            variables["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"] = str(linked)
            variables["NVLINK_DOMAIN_SIZE"] = str(domain)
            variables["USE_MNNVL"] = "1" if gpu.link_domain else "0"
        return variables

    def cache_folders(self, variables: Mapping[str, str]) -> dict[str, str]:
        return preparation.cache_folders(variables)

    def prepared_folders(
        self, caches: Mapping[str, str], root: str, stamp: Callable[[str], str]
    ) -> dict[str, str]:
        return preparation.prepared_folders(self.spec, caches, root, stamp)

    def export_recipe(self, job: JobSpec, description: Description | None) -> str:
        return as_recipe(_described(job, description))

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        return as_overrides(_described(job, description))

    def _catalogued(self) -> Description | None:
        workload = self.spec.workload
        return description_of(workload.recipe, workload.task) if workload.recipe else None


def _described(job: JobSpec, description: Description | None) -> BridgeJob:
    description = description or description_of(job.workload["recipe"], job.workload["task"])
    return BridgeJob.of(dataclasses.asdict(job) | {"description": description})
