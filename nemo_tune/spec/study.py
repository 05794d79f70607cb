"""The whole study file, and its smaller sections."""

import re
import unicodedata
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nemo_tune.errors import InputError
from nemo_tune.metrics import STEP_TIME, STUDY_FILE_NAMES
from nemo_tune.script.reading import Script
from nemo_tune.spec.cluster import Cluster
from nemo_tune.spec.document import Document, KeyPath
from nemo_tune.spec.secrets import COMMAND_SECRET, secrets_in
from nemo_tune.spec.section import Section
from nemo_tune.spec.values import (
    ClusterPath,
    Count,
    Index,
    Listed,
    LocalPath,
    Lower,
    Seconds,
    Text,
    Window,
    absolute,
    expand_variables,
    one_or_more,
)
from nemo_tune.spec.workload import Workload

_MOST_REPLAYED_STEPS = 100_000

if TYPE_CHECKING:
    MetricName = str
else:
    MetricName = Literal[STUDY_FILE_NAMES]


class Objective(Section):
    metric: Annotated[tuple[Annotated[MetricName, Lower], ...], Listed, Field(min_length=1)] = (
        STEP_TIME.name,
    )
    """One metric, or a list for a Pareto front."""
    steps: Window = (80, 100)
    """The first and last step that are measured."""


class Limits(Section):
    trials: Count | None = None
    """Candidates launched."""
    gpu_hours: PositiveFloat | None = None
    hours: PositiveFloat | None = None


class SearchOptions(Section):
    sampler: Annotated[Literal["guided", "tpe", "random", "grid", "gp", "nsga2"], Lower] = "guided"
    early_stop: bool = True
    baseline: bool = True
    """Measure the recipe's own settings, where they are valid."""
    confirm: Index | None = None
    """How many finalists are measured again. Left out: those whom noise may have ranked."""
    start_with: Annotated[tuple[dict[str, Any], ...], BeforeValidator(one_or_more)] = ()
    """Settings that run first, in this order. A knob left out has its default."""
    learn_from: Annotated[tuple[LocalPath, ...], BeforeValidator(one_or_more)] = ()
    """Earlier studies' files or output folders, or logs. Globs are allowed."""
    best_for_each: Annotated[tuple[Text, ...], Listed] = ()
    """Knobs, such as nodes or precision, for each of whose values a winner is measured."""
    parallel: Count = 1
    seed: Index = 0
    budget: Limits = Limits()


class Train(Section):
    """The long run that `nemo-tune train` launches."""

    experiments: Count = 1
    seeds: Annotated[tuple[Index, ...], Listed] = ()
    """One for each experiment. Extra ones are dropped, missing ones generated."""
    jobs: Count = 1
    """Consecutive jobs in each experiment, each resuming from the one before."""
    retries: Index = 1
    """How often a job that fails runs again."""
    time: Seconds | None = None
    """Each job's time limit. The default is cluster.time."""
    steps: Count | None = None
    """The step at which an experiment ends. The default is the recipe's."""
    steps_per_job: Count | None = None
    """The most steps in one job. The default is until its time limit."""
    start_from: ClusterPath | None = None
    """A NeMo checkpoint to start from."""
    weights_only: bool = False
    """Take only the weights of start_from, not the optimizer's state."""
    start_step: Index = 0
    checkpoint_folder: ClusterPath | None = None
    """Where the checkpoints that jobs continue from are kept."""
    checkpoint_every: Count | None = None
    """Steps between checkpoints. The default is the recipe's."""
    save_at_end: bool = True
    """Save a checkpoint when a job ends."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.jobs > 1 and not self.save_at_end and not self.checkpoint_every:
            raise ValueError(
                f"a chain of {self.jobs} jobs that saves no checkpoint would start again in "
                "each. Set save_at_end: true, or checkpoint_every."
            )
        if self.weights_only and not self.start_from:
            raise ValueError("weights_only needs a checkpoint. Give start_from.")
        if self.steps and self.start_step >= self.steps:
            raise ValueError(
                f"start_step {self.start_step} is not below steps {self.steps}. Raise steps."
            )
        return self


class Spec(Section):
    """A study file, read and checked. `nemo_tune.load` makes one, and it cannot be changed.

    Its attributes are the file's keys, with their defaults filled in.

    Example:
        >>> nemo_tune.load("study.yaml").cluster.nodes
    """

    name: Annotated[Text, Field(min_length=1, max_length=200)]
    workload: Workload = Workload()
    cluster: Cluster = Cluster()
    space: dict[str, Any] | None = None
    """Knob: a list, one value, or auto. With no section, the expert's space."""
    constraints: Annotated[tuple[Text, ...], BeforeValidator(one_or_more)] = ()
    """Expressions or file.py:function. True keeps a candidate."""
    rules_off: Annotated[tuple[Text, ...], Listed] = ()
    """Names of built-in rules to switch off."""
    objective: Objective = Objective()
    search: SearchOptions = SearchOptions()
    train: Train = Train()
    output: LocalPath | None = None
    """The default is runs/<name>."""
    storage: Text | None = Field(default=None, repr=False)
    """An SQLAlchemy URL. The default is study.db in output."""

    _document: Document = PrivateAttr(default_factory=lambda: Document("study"))
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _kept_settings: dict[str, Any] = PrivateAttr(default_factory=dict)
    _script: Script | str = PrivateAttr(default="is not at hand. Give the study's own file.")

    @property
    def has_script(self) -> bool:
        return isinstance(self._script, Script)

    @property
    def script(self) -> Script:
        """`workload.script`, as it was read. What only shows a study's results can do without."""
        if isinstance(self._script, str):
            raise self.error(("workload", "script"), self._script)
        return self._script

    @property
    def kept_settings(self) -> Mapping[str, Any]:
        """What its stored study began with, such as `switches`. The file's `space` wins over it."""
        return self._kept_settings

    def keeping(self, settings: Mapping[str, Any]) -> "Spec":
        spec = self.model_copy()
        spec._kept_settings = dict(settings)
        return spec

    @property
    def folder(self) -> Path:
        """Where relative paths start, and where a command runs."""
        return self._folder

    @property
    def slug(self) -> str:
        """The name in ASCII, as it can stand in a path on the cluster or in a job's name."""
        return re.sub(r"[^\w.+-]+", "-", self.name, flags=re.ASCII).strip("-.") or "study"

    @property
    def output_folder(self) -> Path:
        own = re.sub(r"[^\w.+-]+", "-", self.name).strip("-.") or "study"
        return Path(self.output) if self.output else self.folder / "runs" / own

    @property
    def storage_url(self) -> str:
        return self.storage or f"sqlite:///{self.output_folder / 'study.db'}"

    def public_dump(self) -> dict[str, Any]:
        """As plain data, without its secrets."""
        dumped = self.model_dump(mode="json", exclude={"storage"})
        dumped["cluster"]["env"] = self.cluster.public_env
        return dumped

    def job_name(self, label: str) -> str:
        return f"{self.slug[:40]}-{label}"

    def is_from_flag(self, path: KeyPath) -> bool:
        return self._document.places.get(path) == "--set"

    def error(self, path: KeyPath, problem: str) -> InputError:
        """An error that gives the file, line and key."""
        return self._document.error(path, problem)

    @field_validator("name")
    @classmethod
    def _one_spelling(cls, name: str) -> str:
        """The name finds the stored study, and macOS may spell an accent as two characters."""
        return unicodedata.normalize("NFC", name)

    @field_validator("storage")
    @classmethod
    def _url(cls, storage: str, info: ValidationInfo) -> str:
        storage = expand_variables(storage)
        if re.fullmatch(r"(sqlite:///?)?(:memory:)?", storage):
            raise ValueError("is a database in memory, which would lose the study. Give a file.")
        if "://" not in storage or storage.startswith("sqlite:///"):
            return f"sqlite:///{absolute(storage.removeprefix('sqlite:///'), info)}"
        return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", storage)

    @model_validator(mode="after")
    def _has_something_to_run(self) -> Self:
        workload = self.workload
        is_model_enough = workload.framework == "bridge" and workload.model.config
        runs = workload.recipe or workload.command or workload.script or is_model_enough
        if not (runs or self.cluster.table):
            raise ValueError("has nothing to run. Give workload.recipe, script or command.")
        unused = [
            k for k in ("hold", "image", "mounts", "srun", "python") if getattr(self.cluster, k)
        ]
        if workload.script and unused:
            raise ValueError(
                f"cluster.{unused[0]} does not work with a script, which asks for its own "
                "allocation and starts its own tasks. Remove it."
            )
        if self.cluster.table and self.objective.steps[1] > _MOST_REPLAYED_STEPS:
            raise ValueError(
                f"a replay runs at most {_MOST_REPLAYED_STEPS:,} steps. Lower objective.steps."
            )
        return self

    @field_validator("workload")
    @classmethod
    def _no_secret_in_arguments(cls, workload: Workload) -> Workload:
        given = workload.arguments | workload.overrides
        lines = {key: [f"{key}={value}"] for key, value in given.items()}
        lines["script"] = list(workload.script or ())[1:]
        for key, words in lines.items():
            if secrets_in(words):
                raise ValueError(
                    f"{key} holds a secret, which each job's files would keep. "
                    "Give it as a variable in cluster.env."
                )
        return workload

    @model_validator(mode="after")
    def _with_secrets_apart(self) -> Self:
        """A secret that is typed in a command moves to cluster.env, and so stays out of files."""
        workload = self.workload
        if not workload.command or workload.framework == "megatron":
            return self
        spelled = [words for values in workload.words.values() for words in values.values()]
        found = secrets_in(chain(workload.command, *spelled))
        variables = {f"{COMMAND_SECRET}{n}": secret for n, secret in enumerate(found, 1)}
        if not variables:
            return self
        names = {secret: f"${{{name}}}" for name, secret in variables.items()}
        any_secret = re.compile("|".join(map(re.escape, found)))

        def public(words: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(any_secret.sub(lambda match: names[match[0]], word) for word in words)

        words = {k: {v: public(w) for v, w in each.items()} for k, each in workload.words.items()}
        workload = workload.model_copy(update={"command": public(workload.command), "words": words})
        cluster = self.cluster.model_copy(update={"env": self.cluster.env | variables})
        return self.model_copy(update={"workload": workload, "cluster": cluster})
