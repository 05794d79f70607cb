"""NeMo 2: a recipe, which our worker builds and edits in the job."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from nemo_tune.frameworks.archive import worker_command, worker_files
from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.megatron.defaults import usual_space
from nemo_tune.frameworks.megatron.environment import job_environment
from nemo_tune.frameworks.megatron.notes import BALANCED_ROUTER
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.nemo import preparation
from nemo_tune.frameworks.nemo.catalogue import catalogued, description_of
from nemo_tune.frameworks.nemo.paths import (
    PATHS,
    overridden_knobs,
    refuse_typos,
    stated_paths,
    unknown_paths,
)
from nemo_tune.frameworks.nemo.releases import CATALOGUED, release_of, tag_of
from nemo_tune.frameworks.nemo.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.nemo.worker.job import NemoJob
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec import Gpu

_ROUTER_NOTES = (
    BALANCED_ROUTER,
    "This image cannot balance a new router, so trials may undervalue a large ep. "
    "Images from 25.07 on can.",
)


class Nemo(Framework):
    title = "NeMo"
    rules = RULES
    actions = frozenset(Action)
    package = "nemo"

    _has_experts = False  # as the last `scenario` found

    @property
    def needs_probe(self) -> bool:
        if self._is_own_recipe:
            return True
        return self._is_checked and (self._is_other_release or bool(unknown_paths(self.spec)))

    @property
    def _is_own_recipe(self) -> bool:
        return bool(self.spec.workload.recipe_file or self.spec.workload.arguments)

    @property
    def _is_other_release(self) -> bool:
        return bool(image := self.spec.cluster.image) and tag_of(image) != CATALOGUED

    @property
    def _is_checked(self) -> bool:
        """A study that began without expert defaults keeps its candidates and its preparation."""
        return self.spec.expert_defaults and not self.spec.cluster.table

    def scenario(self, description: Description | None = None) -> Scenario:
        spec = self.spec
        known = description or catalogued(spec, self._is_own_recipe) or {}
        patterns = known.get("parts", {}).get("per_layer", {})
        options = {f"model.config.{name}": pattern for name, pattern in patterns.items()}
        known = known | {"options": options | known.get("options", {})}
        release = release_of(spec, (description or {}).get("release")) if self._is_checked else None
        scenario = scenario_of(
            spec, PATHS, known, overridden_knobs(spec), has_worker=True, release=release
        )
        self._has_experts = bool(scenario.shape and scenario.shape.experts)
        return scenario

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        if self._is_checked and not self.spec.workload.recipe_file:
            refuse_typos(self.spec)

    def notes(self, choices: Choices) -> list[str]:
        spec, notes = self.spec, []
        if not self._is_checked:
            return []
        if not spec.workload.recipe_file and (unknown := unknown_paths(spec)):
            notes.append(
                f"No recipe of NeMo 2.7 has {', '.join(unknown)}. A job on one GPU will ask the "
                "study's NeMo before any trial."
            )
        if self._has_experts and not spec.workload.checkpoint:
            notes.append(_ROUTER_NOTES[(tag_of(spec.cluster.image) or CATALOGUED) < "25.07"])
        is_nvidias = "nvidia" in choices.get("switches", ()) and not spec.cluster.is_cpu
        if is_nvidias and spec.workload.task == "pretrain":
            notes.append(
                "NVIDIA's switches sum gradients in BF16. To keep FP32, set "
                "trainer.plugins.grad_reduce_in_fp32 to true in workload.overrides."
            )
        return notes

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        return usual_space(scenario)

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        paths = stated_paths(self.spec) if job.action == Action.DESCRIBE else ()
        return [*worker_command(job, python), *paths]

    def files(self) -> dict[str, bytes]:
        return worker_files("nemo")

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        return job_environment(settings, gpu, expert_defaults=self.spec.expert_defaults)

    def cache_folders(self, variables: Mapping[str, str]) -> dict[str, str]:
        return preparation.cache_folders(self.spec, variables)

    def prepared_folders(
        self, caches: Mapping[str, str], root: str, stamp: Callable[[str], str]
    ) -> dict[str, str]:
        return preparation.prepared_folders(self.spec, caches, root, stamp)

    def export_recipe(self, job: JobSpec, description: Description | None) -> str:
        return as_recipe(_described(job, description))

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        return as_overrides(_described(job, description))


def _described(job: JobSpec, description: Description | None) -> NemoJob:
    description = description or description_of(job.workload["recipe"], job.workload["task"])
    return NemoJob.of(dataclasses.asdict(job) | {"description": description})
