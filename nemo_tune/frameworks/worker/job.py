"""What crosses from the driver into a job, as job.json."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypedDict, TypeVar

_Self = TypeVar("_Self", bound="JobSpec")

DESCRIPTION_FILE = "description.json"  # a trial leaves it, as other ranks could cut into a line
EXPORTED_FILE = "exported.py"  # in the folder of a job that verifies a recipe


class Action(str, Enum):  # noqa: UP042 - Python 3.10 has no StrEnum
    BENCHMARK = "benchmark"
    TRAIN = "train"
    VERIFY = "verify"
    DESCRIBE = "describe"
    IMPORT_CHECKPOINT = "import_checkpoint"
    PREPARE_DATA = "prepare_data"
    OVERRIDES = "overrides"  # no job runs it: the settings are exported for the user's launcher


class WorkloadSection(TypedDict):
    """The study file's `workload`, checked and with its defaults."""

    framework: str
    recipe: str
    arguments: dict[str, Any]
    command: list[str] | None
    task: str
    seq_length: int | None
    global_batch_size: int | None
    model: dict[str, Any]
    tokenizer: str
    checkpoint: str | None
    data: dict[str, Any]
    overrides: dict[str, Any]


@dataclass(frozen=True)
class Profile:
    """What Nsight Systems records."""

    start_step: int
    end_step: int
    ranks: list[int]


@dataclass(frozen=True)
class Training:
    """One job of a long run. The study file's `train` section describes the fields."""

    checkpoint_folder: str = ""
    steps: int | None = None
    steps_per_job: int | None = None
    start_from: str | None = None
    weights_only: bool = False
    start_step: int = 0
    checkpoint_every: int | None = None
    save_at_end: bool = True
    max_time_s: int | None = None  # counted from the worker's start


@dataclass(frozen=True)
class Stretch:
    """One job of `verify`: some steps of a file's real run, which touch no folder but these."""

    text: str  # the recipe, command or script
    steps: int  # that are done when it ends
    load: str = ""  # another stretch's checkpoints. Without them, it has the file's own weights
    resumes: bool = False  # it takes all of that checkpoint, and not only the weights
    save: str = ""
    validates: bool = False  # at its end
    vocab_tp: int = 0  # the vocabulary is padded as for this tp, since padding adds to the loss


@dataclass(frozen=True)
class JobSpec:
    workload: WorkloadSection
    action: Action = Action.TRAIN
    settings: Mapping[str, Any] = field(default_factory=dict)
    nodes: int = 1
    gpus_per_node: int = 1
    cpu: bool = False
    gpu: str = ""  # its name in the table
    steps: int = 101
    seed: int = 0
    blackwell: bool = False  # the GPU's generation, for which NVIDIA tunes TP's overlap apart
    folder: str = "."
    prepared: Mapping[str, str] = field(default_factory=dict)  # checkpoint, data, index: folder
    output: str = ""  # the folder that a preparation job fills
    describes: bool = True  # a trial leaves its recipe's description, which takes time
    profile: Profile | None = None
    train: Training = field(default_factory=Training)
    stretch: Stretch | None = None

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    @classmethod
    def of(cls: type[_Self], given: Mapping[str, Any]) -> _Self:
        """From what `to_json` wrote, once it is parsed."""
        values = {name: value for name, value in given.items() if value is not None}
        for name, part in (("profile", Profile), ("train", Training), ("stretch", Stretch)):
            if name in values:
                values[name] = part(**values[name])
        values["action"] = Action(values.get("action", cls.action))
        return cls(**values)
