"""What a framework answers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from nemo_tune.digest import digest
from nemo_tune.frameworks.cut_down import cut_down
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.script.stamp import code_of
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.rule import Rule
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec import Gpu, Spec

Description = dict[str, Any]  # of a recipe, as plain data: what a `describe` job prints
_CODE = (".py", ".sh", ".bash", ".yaml", ".yml", ".toml")
_MOST_CODE_BYTES = 2**20


class Framework(ABC):
    """One is made for each study. It runs in the driver, and so never imports the framework."""

    title: ClassVar[str]
    rules: ClassVar[Sequence[Rule]]
    actions: ClassVar[frozenset[Action]] = frozenset({Action.BENCHMARK})
    package: ClassVar[str | None] = None  # what the job's Python must have

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    # The workload and its space

    @property
    def needs_probe(self) -> bool:
        """Whether only a `describe` job can tell the recipe's values."""
        return False

    @property
    def probe_size(self) -> tuple[int, int]:
        """The nodes of that job, and the GPUs of each."""
        return 1, 1

    def remember(self, description: Description) -> str | None:
        """Keep what `check --job` found, for `plan`. Returns it in words, if it is kept."""
        return None

    def recall(self) -> Description | None:
        """What a job of this workload found in this image, if a study may start from that."""
        return None

    def stand_in_notes(self) -> list[str]:
        """What `plan` and a dry run rest on, while the study has no description."""
        return []

    def check_data(self, start: bytes, is_whole: bool) -> None:  # noqa: B027
        """Raise InputError if a job would refuse `data.source`, which begins with these bytes."""

    def code_digest(self) -> str:
        """Of the code that the user's job runs. When it changes, earlier results are set aside."""
        words = self.spec.workload.command or ()
        folder = (
            self.spec.folder / words[1] if words[:1] == ("cd",) and words[1:] else self.spec.folder
        )
        files = (Path(folder, word) for word in words if word.endswith(_CODE))
        readable = (f for f in files if os.path.isfile(f) and os.access(f, os.R_OK))
        small = (file for file in readable if file.stat().st_size <= _MOST_CODE_BYTES)
        return digest([code_of(file.name, file.read_bytes()) for file in small])

    @abstractmethod
    def scenario(self, description: Description | None = None) -> Scenario:
        """The model, the data and the defaults. Raises InputError for a workload that is wrong."""

    @abstractmethod
    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        """The `space` section of a study that has none."""

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:  # noqa: B027
        """Raise InputError if the workload cannot run with these knobs."""

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        """What the user should know before the study runs."""
        return []

    def cut_down(self, scenario: Scenario, choices: Choices) -> Spec | None:
        """A small study for `check --job` to train. None where we cannot resize the model."""
        return cut_down(self.spec, scenario, choices) if Action.TRAIN in self.actions else None

    # A job

    @abstractmethod
    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        """What each task runs. The job's folder has its `files`, and `job` as job.json."""

    @property
    def program(self) -> str | None:
        """The program that a job starts, where the study names one."""
        return self.spec.workload.command[0] if self.spec.workload.command else None

    def mismatches(self, settings: Mapping[str, Any], arguments: Mapping[str, str]) -> list[str]:
        """How the arguments that a job printed differ from its settings. Any voids the trial."""
        return []

    def files(self) -> dict[str, bytes]:
        return {}

    def entry_files(
        self, job: JobSpec, candidate: Candidate | None, variables: Mapping[str, str]
    ) -> dict[str, bytes]:
        """For a user's script: entry.py, which stands for its program and sets these variables."""
        return {}

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        """The variables that these settings imply. The study's own win over them."""
        return {}

    def variables(self, candidate: Candidate) -> dict[str, str]:
        """Those that a candidate's job gets."""
        return self.environment(candidate.resolved, self.spec.cluster.gpu)

    # What is prepared once, before the trials

    def cache_folders(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Variable: folder, given the variables of the machine that submits the jobs."""
        return {}

    def prepared_folders(
        self, caches: Mapping[str, str], root: str, stamp: Callable[[str], str]
    ) -> dict[str, str]:
        """Where the `checkpoint`, `data` and `index` are kept, of those that the study needs.

        `root` is the study's folder on the cluster, and `stamp` sums up a path's contents there.
        """
        return {}

    # The winner

    def export_recipe(self, job: JobSpec, description: Description | None) -> str | None:
        """A Python file that trains with the job's settings. None where there are no recipes."""
        return None

    def export_script(self, job: JobSpec, description: Description | None) -> str | None:
        """The user's script with the job's settings. None where the study has no script."""
        return None

    @abstractmethod
    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        """The job's settings as words for a shell."""
