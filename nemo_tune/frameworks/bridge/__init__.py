"""Megatron-Bridge: a recipe or a Hugging Face config, which our worker builds in the job."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from nemo_tune.digest import digest
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.bridge.catalogue import catalogued, description_of
from nemo_tune.frameworks.bridge.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.bridge.worker.job import BridgeJob
from nemo_tune.frameworks.bridge.worker.names import BENCHMARKS, model_and_task
from nemo_tune.frameworks.megatron.scenario import BALANCED_ROUTER
from nemo_tune.frameworks.recipe_framework import RecipeFramework
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Release, Scenario
from nemo_tune.spec import Gpu

# No rule of ours tells Bridge 0.8's Megatron Core from 0.19, which Bridge 0.6 has.
RELEASE = Release(
    "Megatron-Bridge", core=(0, 21), refills_mxfp8_params=True, overlaps_bf16_ends=True
)
# The knobs that a benchmark recipe's variables were chosen for.
_VARIABLES_FOLLOW = ("tp", "pp", "cp", "ep", "fsdp", "cuda_graphs", "moe_dispatcher", "deepep")


class Bridge(RecipeFramework):
    title = "Megatron-Bridge"
    package = "megatron.bridge"
    job_class = BridgeJob
    description_of, as_recipe, as_overrides = description_of, as_recipe, as_overrides
    refused_paths = dict.fromkeys(
        ("mixed_precision", "mixed_precision.fp8", "mixed_precision.fp4"),
        "is set by knobs. Give precision and fp8_recipe under space instead.",
    )

    @property
    def needs_probe(self) -> bool:
        workload = self.spec.workload
        return bool(workload.arguments or workload.model.config or not self._catalogued())

    def scenario(self, description: Description | None = None) -> Scenario:
        known = description or catalogued(self.spec) or {}
        parts = model_and_task((self.spec.workload.recipe or "").rpartition(".")[2])
        return self.scenario_from(known, RELEASE, model=parts[0] if parts else None)

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        return [BALANCED_ROUTER] if scenario.experts and not self.spec.workload.checkpoint else []

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        """The recipe's own `env_vars` fill in what these leave unset."""
        known = self._catalogued()
        if known and known["parts"]["source"].startswith(BENCHMARKS):
            own = known["defaults"]
            if all(settings.get(knob) == own.get(knob) for knob in _VARIABLES_FOLLOW):
                return {}
        variables = super().environment(settings, gpu)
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
        return {"HF_HOME": variables.get("HF_HOME") or f"{variables['HOME']}/.cache/huggingface"}

    def checkpoint_folder(
        self, name: str, caches: Mapping[str, str], identity: Callable[[str], str | None]
    ) -> str | None:
        fetched = f"{caches['HF_HOME']}/nemo-tune/models/{PurePosixPath(name).name}-{digest(name)}"
        return None if name.startswith("/") else fetched

    def data_cache(self, caches: Mapping[str, str]) -> str:
        return f"{caches['HF_HOME']}/nemo-tune/data"

    def _catalogued(self) -> Description | None:
        workload = self.spec.workload
        return description_of(workload.recipe, workload.task) if workload.recipe else None
