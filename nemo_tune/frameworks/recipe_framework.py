"""What NeMo and Megatron-Bridge share: a recipe, which our worker builds and edits in the job."""

import dataclasses
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from nemo_tune.digest import digest
from nemo_tune.errors import StudyError
from nemo_tune.frameworks.archive import worker_command, worker_files
from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.kept import keep, kept
from nemo_tune.frameworks.megatron.defaults import usual_space
from nemo_tune.frameworks.megatron.environment import job_environment
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.overrides import knobs_in_overrides, recipe_paths
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.frameworks.worker.messages import SetupError
from nemo_tune.frameworks.worker.recipe_job import RecipeJob
from nemo_tune.frameworks.worker.sft_data import NO_CHATS, first_examples, splits_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.scenario import Release, Scenario
from nemo_tune.spec import Gpu

Stamp = Callable[[str], str]


class RecipeFramework(Framework):
    rules = RULES
    actions = frozenset(Action)
    job_class: ClassVar[type[RecipeJob]]
    description_of: ClassVar[Callable[[str, str], Description | None]]
    as_recipe: ClassVar[Callable[[Any], str]]  # the worker's two exports of a job
    as_overrides: ClassVar[Callable[[Any], str]]
    refused_paths: ClassVar[Mapping[str, str]]  # that no override may set, and why
    catalogue_title: ClassVar[str]  # the release that the catalogue is of
    takes_chats: ClassVar[bool] = False

    def remember(self, description: Description) -> None:
        keep(self._kept_by, description)

    def recall(self) -> Description | None:
        return None if self.spec.cluster.table else kept(self._kept_by)

    @property
    def _kept_by(self) -> list[Any]:
        """An image may change under its name, so the first trial still checks what is kept."""
        spec, cluster = self.spec, self.spec.cluster
        python = cluster.python or sys.executable
        is_relative = "/" in python and not (cluster.image or cluster.ssh)
        image = [cluster.image, str(spec.folder / python) if is_relative else python]
        site = [cluster.ssh and cluster.ssh.host, cluster.gpu and cluster.gpu.name]
        parts = {"framework", "recipe", "arguments", "task", "model", "overrides"}
        code = ""
        with suppress(OSError):
            code = Path(spec.workload.recipe_file or os.devnull).read_bytes().hex()
        workload = spec.workload.model_dump(mode="json", include=parts)
        paths = sorted(name for name in spec.space or () if "." in name)
        return [image, site, cluster.public_env, workload, code, paths]

    def stand_in_notes(self) -> list[str]:
        if self.spec.cluster.table or self.recall():
            return []
        return [
            f"A catalogue of {self.catalogue_title} stands in for the study's own, "
            "until the first job has asked that."
        ]

    def check_data(self, start: bytes, is_whole: bool) -> None:
        source = str(self.spec.workload.data.source)
        try:
            examples = first_examples(source, start, is_whole)
            if is_whole:
                splits_of(examples, source)
            if examples and "messages" in examples[0] and not self.takes_chats:
                raise SetupError(f"{source} {NO_CHATS}")
        except SetupError as error:
            raise self.spec.error(("workload", "data", "source"), str(error)) from None

    def scenario_from(
        self, known: Description, release: Release | None, model: str | None = None
    ) -> Scenario:
        for key in self.spec.workload.overrides:
            problem = self.refused_paths.get(key.removeprefix("recipe."))
            if problem:
                raise self.spec.error(("workload", "overrides", key), problem)
        patterns = known.get("parts", {}).get("per_layer", {})
        options = {
            f"{self.job_class.paths.model}.{name}": pattern for name, pattern in patterns.items()
        }
        known = known | {"options": options | known.get("options", {})}
        paths = recipe_paths(self.job_class.paths)
        overridden = knobs_in_overrides(self.spec, paths)
        return scenario_of(self.spec, paths, known, overridden, True, release, model)

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        return usual_space(scenario)

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        return worker_command(job, python)

    def files(self) -> dict[str, bytes]:
        return worker_files(self.spec.workload.framework)

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        return job_environment(settings, gpu)

    def prepared_folders(
        self, caches: Mapping[str, str], root: str, stamp: Stamp
    ) -> dict[str, str]:
        """Each is named after all that its contents depend on, so studies can share them."""
        workload, data = self.spec.workload, self.spec.workload.data

        def identity(name: str | None) -> str | None:
            return stamp(name) if name and name.startswith("/") else name

        folders = {}
        if workload.checkpoint:
            folders["checkpoint"] = self.checkpoint_folder(workload.checkpoint, caches, identity)
        if data.source:
            tokenizer = workload.checkpoint if workload.tokenizer == "null" else workload.tokenizer
            shaping = workload.model_dump(include={"recipe", "task", "seq_length", "overrides"})
            packing = [identity(tokenizer), shaping] if data.packed else None
            folders["data"] = (
                f"{self.data_cache(caches)}/{digest([identity(data.source), packing])}"
            )
        if data.files:
            folders["index"] = data.index_folder or f"{root}/index"
        return {name: folder for name, folder in folders.items() if folder}

    def export_recipe(self, job: JobSpec, description: Description | None) -> str:
        return type(self).as_recipe(self._described(job, description))

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        return type(self).as_overrides(self._described(job, description))

    def trains_on_mock_data(self, description: Description | None) -> bool:
        """Whether the long run would. A study that changes the model may lose the recipe's data."""
        workload, cluster = self.spec.workload, self.spec.cluster
        if workload.data.files or workload.data.source:
            return False
        job = JobSpec(
            action=Action.TRAIN,
            workload=self.spec.public_dump()["workload"],
            settings={},
            nodes=cluster.nodes,
            gpus_per_node=cluster.gpus_per_node,
            cpu=cluster.is_cpu,
        )
        return not self.keeps_own_data(self._described(job, description))

    @staticmethod
    def keeps_own_data(job: Any) -> bool:
        return not job.description["data"]["is_mock"]

    def _described(self, job: JobSpec, description: Description | None) -> RecipeJob:
        """A study that an earlier release stored may have no description."""
        recipe = job.workload["recipe"]
        known = description or self.recall()
        known = known or type(self).description_of(recipe, job.workload["task"])
        if not known:
            raise StudyError(f"Only a job can describe {recipe}. Run `nemo-tune check --job`.")
        return self.job_class.of(dataclasses.asdict(job) | {"description": known})

    @abstractmethod
    def checkpoint_folder(
        self, name: str, caches: Mapping[str, str], identity: Callable[[str], str | None]
    ) -> str | None:
        """Where a job puts the study's weights. None if the framework loads them as they are."""

    @abstractmethod
    def data_cache(self, caches: Mapping[str, str]) -> str:
        """The folder of all prepared fine-tuning data."""
