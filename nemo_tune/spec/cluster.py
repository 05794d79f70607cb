"""The `cluster` section: where jobs run."""

import os
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nemo_tune.spec.document import typed
from nemo_tune.spec.gpus import Gpu
from nemo_tune.spec.secrets import is_secret, secrets_in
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
    cluster_path,
    expand_variables,
    one_or_more,
)

_USUAL_SECRETS = ("HF_TOKEN", "WANDB_API_KEY")
# The launcher sets these for each job.
_OWN_SBATCH_OPTIONS = {
    *("job-name", "output", "error", "nodes", "time", "account", "partition", "array", "wrap"),
    *("ntasks", "ntasks-per-node", "requeue", "no-requeue", "dependency", "wait"),
}


def _default_gpus_per_node(given: dict[str, Any]) -> int:
    if given.get("executor") == "local":
        return 1
    gpu: Gpu | None = given.get("gpu")
    return gpu.usual_per_node if gpu else 8


def variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("is not a variable's name. Use letters, digits and _.")
    return name


def slurm_word(text: str) -> str:
    """nemo_run writes its scripts without quotes, so it is given only text that needs none."""
    if bad := re.search(r"[^\w@+=:,./#-]|^[-#]", text):
        raise ValueError(f"{text!r} holds {bad[0]!r}, which a Slurm script cannot carry. Avoid it.")
    return text


def _mount(text: str, info: ValidationInfo) -> str:
    source, _, target = expand_variables(text).partition(":")
    source = cluster_path(source, info)
    return slurm_word(f"{source}:{target or source}")


def _image(text: str, info: ValidationInfo) -> str:
    text = expand_variables(text)
    has_suffix = text.endswith((".sqsh", ".sif")) and "://" not in text
    is_file = text.startswith((".", "~")) or has_suffix
    return slurm_word(cluster_path(text, info) if is_file else text)


def _option_value(given: Any) -> Any:
    """sbatch gets what was typed: the reservation 007 is not 7."""
    if isinstance(given, dict | list | tuple):
        raise ValueError("must be one word or number. Join several with commas, in quotes.")
    value = typed(given)
    is_respelled = type(value) in (int, float) and str(value) != str(given)
    return str(given) if is_respelled else value


def _srun_words(given: Any) -> Any:
    words = [word for text in one_or_more(given) for word in str(text).split()]
    for word in words:
        slurm_word(word.lstrip("-"))
    return words


Word = Annotated[Text, AfterValidator(expand_variables), AfterValidator(slurm_word)]
Variable = Annotated[Text, AfterValidator(variable_name)]


class Ssh(Section):
    """A login node. What is left out comes from the user's SSH config."""

    host: Word
    user: Word | None = None
    port: Annotated[int, Field(gt=0, lt=65536)] | None = None
    key: LocalPath | None = None
    job_folder: Annotated[Text, AfterValidator(expand_variables)] = "~/nemo-tune"
    """Where the trials' folders are on the cluster. Compute nodes must see it."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"host": given} if isinstance(given, str) else given


class Cluster(Section):
    executor: Annotated[Literal["local", "slurm", "replay"], Lower] = "local"
    nodes: Count = 1
    gpu: Gpu | None = None
    """A GPU's name, cpu, or a mapping of figures. Without it there are no estimates."""
    gpus_per_node: Count = Field(default_factory=_default_gpus_per_node)
    price_per_gpu_hour: PositiveFloat | None = None
    account: Word | None = None
    partition: Word | None = None
    time: Seconds | None = None
    """The longest that one job may run."""
    image: Annotated[Text, AfterValidator(_image)] | None = None
    container: Annotated[Literal["pyxis", "apptainer"], Lower] | None = None
    """What runs the image. By default it follows from the image's name and what the cluster has."""
    mounts: Annotated[tuple[Annotated[Text, AfterValidator(_mount)], ...], Listed] = ()
    env: dict[Variable, Text] = Field(default={}, repr=False)
    secrets: Annotated[tuple[Variable, ...], Listed] = ()
    """Variables that jobs get from the driver's environment, and that reach no file."""
    python: Annotated[Text, AfterValidator(expand_variables)] | None = None
    """The Python that has NeMo, in the job."""
    sbatch: dict[Word, Annotated[Any, BeforeValidator(_option_value)]] = Field(default={})
    """More sbatch options, such as qos: high."""
    srun: Annotated[tuple[Text, ...], BeforeValidator(_srun_words)] = ()
    """More srun arguments, such as --mpi=pmix."""
    numa_binding: bool | None = None
    """Bind each rank to the CPUs and memory next to its GPU. The default is on for a recipe."""
    ssh: Ssh | None = None
    hold: bool = False
    """Queue once, and run all the trials in that allocation."""
    hold_idle: Seconds = 600
    """A held allocation ends by itself after this long with no driver and no trial."""
    max_retries: Index = 3
    """How often a candidate runs again after a fault of the cluster."""
    max_silence: Seconds = 1200
    """A running job that logs nothing for this long is cancelled."""
    poll: Annotated[float, Field(gt=0, le=600)] | None = None
    """Seconds between looks at the jobs."""
    nemo_home: ClusterPath | None = None
    """Where imported checkpoints and prepared data are kept. Wins over NEMO_HOME."""
    offline: bool = False
    """Jobs use Hugging Face's cache and never its network."""
    table: LocalPath | None = None
    """Replay: the CSV of measured rows."""

    @property
    def other_cluster(self) -> str | None:
        """The one of several Slurm clusters that `sbatch` sends the jobs to."""
        name = self.sbatch.get("clusters") or self.sbatch.get("cluster")
        return str(name) if name else None

    @property
    def is_cpu(self) -> bool:
        return bool(self.gpu and self.gpu.is_cpu)

    @property
    def is_amd(self) -> bool:
        return bool(self.gpu and self.gpu.vendor == "amd")

    @property
    def public_env(self) -> dict[str, str]:
        return {
            name: value
            for name, value in self.env.items()
            if name not in self.secrets and not is_secret(name, value)
        }

    def secret_env(self) -> dict[str, str]:
        """The secrets' values, which only ever travel in a process's environment."""
        values = {n: os.environ[n] for n in (*_USUAL_SECRETS, *self.secrets) if n in os.environ}
        for name in self.env.keys() - self.public_env.keys():
            with suppress(ValueError):  # unset here, which matters only to one who launches
                values[name] = expand_variables(self.env[name])
        return values

    @model_validator(mode="before")
    @classmethod
    def _slurm_where_it_is_meant(cls, given: Any) -> Any:
        """Without this, the jobs of one who names a partition would train on the login node."""
        if not isinstance(given, dict) or given.get("executor"):
            return given
        names_slurm = any(given.get(key) for key in ("account", "partition"))
        return given | {"executor": "slurm"} if names_slurm else given

    @field_validator("image", "sbatch", "srun")
    @classmethod
    def _no_secret(cls, given: Any) -> Any:
        words = [f"--{k}={v}" for k, v in given.items()] if isinstance(given, dict) else given
        if secrets_in(one_or_more(words or ())):
            raise ValueError(
                "holds a secret, which each job's files would keep. Give it as a variable in "
                "cluster.env, or log in to the registry."
            )
        return given

    @field_validator("sbatch")
    @classmethod
    def _only_free_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        options = {name.replace("_", "-"): value for name, value in options.items()}
        for name, value in options.items():
            if name in _OWN_SBATCH_OPTIONS:
                raise ValueError(f"{name} is set for each job from the study. Remove it here.")
            if re.search(r"[\s'\"\\]", str(value)):
                raise ValueError(f"{name} holds a space or a quote. Avoid them.")
        return options

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.executor == "replay" and not self.table:
            raise ValueError("the replay executor needs its measured rows. Give table: FILE.csv.")
        if self.executor != "replay" and self.table:
            raise ValueError("table is for replay. Set executor: replay, or remove it.")
        if self.executor == "local" and self.nodes > 1:
            raise ValueError(
                f"the local executor has 1 node, not {self.nodes}. Set executor: slurm."
            )
        if self.executor == "local" and (self.ssh or self.hold):
            raise ValueError("ssh and hold are for Slurm. Set executor: slurm, or remove them.")
        if self.executor == "local" and self.container == "pyxis":
            raise ValueError(
                "pyxis is part of Slurm. Set executor: slurm, or container: apptainer."
            )
        if self.other_cluster == "all" or "," in (self.other_cluster or ""):
            raise ValueError("trials on several clusters would not compare. Name one in sbatch.")
        if self.other_cluster and self.hold:
            raise ValueError("hold cannot reach another cluster. Log in to that one, or use ssh.")
        return self
