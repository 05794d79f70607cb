"""NeMo 2: a recipe, which our worker builds and edits in the job."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from nemo_tune.digest import digest
from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.megatron.scenario import BALANCED_ROUTER
from nemo_tune.frameworks.nemo.catalogue import catalogued, description_of
from nemo_tune.frameworks.nemo.paths import refuse_typos, stated_paths, unknown_paths
from nemo_tune.frameworks.nemo.releases import CATALOGUED, release_of, tag_of
from nemo_tune.frameworks.nemo.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.nemo.worker.job import NemoJob
from nemo_tune.frameworks.nemo.worker.workload import keeps_own_data
from nemo_tune.frameworks.recipe_framework import RecipeFramework
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Scenario

logger = logging.getLogger(__name__)

_UNBALANCED_ROUTER = (
    "This image cannot balance a new router, so trials may undervalue a large ep. "
    "Images from 25.07 on can."
)


class Nemo(RecipeFramework):
    title = "NeMo"
    package = "nemo"
    catalogue_title = "NeMo 2.7"
    job_class = NemoJob
    description_of, as_recipe, as_overrides = description_of, as_recipe, as_overrides
    keeps_own_data = staticmethod(keeps_own_data)
    refused_paths = dict.fromkeys(
        ("trainer.num_nodes", "trainer.devices"),
        "is set from cluster.nodes and gpus_per_node. Remove it.",
    )

    @property
    def needs_probe(self) -> bool:
        cluster = self.spec.cluster
        if self._is_own_recipe or cluster.table:
            return self._is_own_recipe
        is_other_release = cluster.image and tag_of(cluster.image) != CATALOGUED
        return bool(is_other_release or unknown_paths(self.spec))

    @property
    def _is_own_recipe(self) -> bool:
        return bool(self.spec.workload.recipe_file or self.spec.workload.arguments)

    def scenario(self, description: Description | None = None) -> Scenario:
        description = description or self.recall()
        known = description or catalogued(self.spec, self._is_own_recipe) or {}
        probed = (description or {}).get("release")
        release = None if self.spec.cluster.table else release_of(self.spec, probed)
        return self.scenario_from(known, release)

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        if scenario.runs_worker and not self.spec.workload.recipe_file:
            refuse_typos(self.spec)

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        spec, notes = self.spec, []
        if not scenario.runs_worker:
            return []
        if not spec.workload.recipe_file and (unknown := unknown_paths(spec)):
            notes.append(
                f"No recipe of NeMo 2.7 has {', '.join(unknown)}. A job on one GPU will ask the "
                "study's NeMo before any trial."
            )
        if scenario.experts and not spec.workload.checkpoint:
            can_balance = (tag_of(spec.cluster.image) or CATALOGUED) >= "25.07"
            notes.append(BALANCED_ROUTER if can_balance else _UNBALANCED_ROUTER)
        return notes

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        paths = stated_paths(self.spec) if job.action == Action.DESCRIBE else ()
        return [*super().command(job, candidate, python), *paths]

    def cache_folders(self, variables: Mapping[str, str]) -> dict[str, str]:
        names, own = ("NEMO_HOME", "NEMO_DATASETS_CACHE", "HF_HOME"), self.spec.cluster.nemo_home
        caches = {name: variables[name] for name in names if variables.get(name)}
        if own:
            other = caches.get("NEMO_HOME", own)
            if os.path.normpath(other) != own:
                logger.warning(f"cluster.nemo_home ({own}) wins over NEMO_HOME ({other}).")
            caches["NEMO_HOME"] = own
        caches.setdefault("NEMO_HOME", f"{variables['HOME']}/.cache/nemo")
        caches.setdefault("NEMO_DATASETS_CACHE", f"{caches['NEMO_HOME']}/datasets")
        caches.setdefault("HF_HOME", f"{variables['HOME']}/.cache/huggingface")
        return caches

    def checkpoint_folder(
        self, name: str, caches: Mapping[str, str], identity: Callable[[str], str | None]
    ) -> str:
        key = digest([identity(name), self.spec.workload.recipe])
        return f"{caches['NEMO_HOME']}/models/nemo-tune/{PurePosixPath(name).name}-{key}"

    def data_cache(self, caches: Mapping[str, str]) -> str:
        return f"{caches['NEMO_DATASETS_CACHE']}/nemo-tune"
