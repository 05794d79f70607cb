"""Megatron-Bridge: a recipe or a Hugging Face config, which our worker builds in the job."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, cast

from nemo_tune.digest import digest
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.bridge import architectures
from nemo_tune.frameworks.bridge.catalogue import (
    CATALOGUED,
    catalogued,
    catalogued_release,
    description_of,
)
from nemo_tune.frameworks.bridge.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.bridge.worker.job import BridgeJob
from nemo_tune.frameworks.bridge.worker.names import BENCHMARKS, model_and_task
from nemo_tune.frameworks.bridge.worker.workload import keeps_own_data
from nemo_tune.frameworks.megatron.recommended import Benchmark, BridgeRelease
from nemo_tune.frameworks.megatron.scenario import BALANCED_ROUTER
from nemo_tune.frameworks.nemo.releases import tag_of
from nemo_tune.frameworks.recipe_framework import RecipeFramework
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec import Gpu

_FIRST_IMAGE = "26.02"
# The knobs that a benchmark recipe's variables were chosen for.
_VARIABLES_FOLLOW = ("tp", "pp", "cp", "ep", "fsdp", "cuda_graphs", "moe_dispatcher", "deepep")


class Bridge(RecipeFramework):
    title = "Megatron-Bridge"
    package = "megatron.bridge"
    catalogue_title = "Megatron-Bridge 0.6"
    takes_chats = True
    keeps_own_data = staticmethod(keeps_own_data)
    job_class = BridgeJob
    description_of, as_recipe, as_overrides = description_of, as_recipe, as_overrides
    refused_paths = dict.fromkeys(
        ("mixed_precision", "mixed_precision.fp8", "mixed_precision.fp4"),
        "is set by knobs. Give precision and fp8_recipe under space instead.",
    )

    @property
    def needs_probe(self) -> bool:
        """Else the description rides on the first trial, which the catalogue has chosen."""
        workload, cluster = self.spec.workload, self.spec.cluster
        is_other_image = tag_of(cluster.image) not in (None, CATALOGUED) and not cluster.table
        is_own = workload.arguments or workload.model.config
        return bool(is_own or is_other_image or not self._catalogued())

    def scenario(self, description: Description | None = None) -> Scenario:
        tag = tag_of(self.spec.cluster.image)
        if tag and tag < _FIRST_IMAGE:
            problem = f"{tag} has too old a Megatron-Bridge. Use {_FIRST_IMAGE} or later."
            raise self.spec.error(("cluster", "image"), problem)
        told = description or self.recall()
        known = told or catalogued(self.spec, tag == CATALOGUED) or {}
        parts = model_and_task((self.spec.workload.recipe or "").rpartition(".")[2])
        return self.scenario_from(
            known, _release(known, bool(told)), model=parts[0] if parts else None
        )

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        is_described = cast(BridgeRelease, scenario.release).is_described
        notes = [] if is_described else architectures.stand_in_notes(self.spec)
        is_balanced = scenario.experts and not self.spec.workload.checkpoint
        return [*notes, BALANCED_ROUTER] if is_balanced else notes

    def variables(self, candidate: Candidate) -> dict[str, str]:
        """A benchmark's own stand while the knobs that they were chosen for do."""
        release = cast(BridgeRelease, candidate.scenario.release)
        ours = super().variables(candidate)
        named = (b for b in release.benchmarks if b.name == candidate.value("benchmark"))
        benchmark = next(named, release.own)
        if not (benchmark and benchmark.variables) or candidate.scenario.is_cpu:
            return ours
        values = (
            (candidate.value(knob), benchmark.defaults.get(knob)) for knob in _VARIABLES_FOLLOW
        )
        is_same = all((value or None) == (its or None) for value, its in values)
        return dict(benchmark.variables) | ({} if is_same else ours)

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        """The recipe's own `env_vars` fill in what these leave unset."""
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


def _release(known: Description, is_described: bool) -> BridgeRelease:
    told = known.get("release") or catalogued_release()
    is_benchmark = known.get("parts", {}).get("source", "").startswith(BENCHMARKS)
    return BridgeRelease(
        name=told["name"],
        core=tuple(told["core"]),
        lacks=frozenset(told["lacks"]),
        refills_mxfp8_params=True,
        overlaps_bf16_ends=True,
        benchmarks=tuple(Benchmark.of(*item) for item in known.get("benchmarks", {}).items()),
        is_described=is_described,
        own=Benchmark.of("", known) if is_benchmark else None,
    )
