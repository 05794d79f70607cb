"""NeMo 2: a recipe, which our worker builds and edits in the job."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from nemo_tune.frameworks.archive import worker_command, worker_files
from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.megatron.defaults import usual_space
from nemo_tune.frameworks.megatron.environment import job_environment
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.nemo import preparation
from nemo_tune.frameworks.nemo.catalogue import catalogued, description_of
from nemo_tune.frameworks.nemo.paths import PATHS, overridden_knobs
from nemo_tune.frameworks.nemo.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.nemo.worker.job import NemoJob
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec import Gpu


class Nemo(Framework):
    title = "NeMo"
    rules = RULES
    actions = frozenset(Action)
    package = "nemo"

    @property
    def needs_probe(self) -> bool:
        return bool(self.spec.workload.recipe_file or self.spec.workload.arguments)

    def scenario(self, description: Description | None = None) -> Scenario:
        known = description or catalogued(self.spec, self.needs_probe) or {}
        patterns = known.get("parts", {}).get("per_layer", {})
        options = {f"model.config.{name}": pattern for name, pattern in patterns.items()}
        known = known | {"options": options | known.get("options", {})}
        return scenario_of(self.spec, PATHS, known, overridden_knobs(self.spec), has_worker=True)

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        return usual_space(scenario)

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        return worker_command(job, python)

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
