"""A job, its status, and the interface of the launchers that run it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from nemo_tune.frameworks.worker.job import Action, Profile, Stretch, Training
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

LOG = "job.log"


@dataclass(frozen=True)
class Link:
    """A job's place in a chain that is queued at once, and runs with no driver."""

    retries: int  # how often it is queued again if it fails
    followers: tuple[str, ...]  # the names of the jobs that it cancels if it fails for good


@dataclass(frozen=True)
class Job:
    name: str  # with its folder, it lets a driver killed at any instant find the job again
    folder: str  # within the study's output
    candidate: Candidate | None = None  # None: one task on one node, to prepare the study
    action: Action = Action.BENCHMARK
    time_limit_s: int | None = None
    avoid: tuple[str, ...] = ()  # nodes, the worst first
    doubted: tuple[str, ...] = ()  # those of them that are not worth a held allocation's exchange
    variables: Mapping[str, str] | None = None  # its framework's. None: as the settings imply
    prelude: tuple[str, ...] = ()  # lines of bash that each task runs first
    imports_image: bool = False  # it does nothing else, and runs in no container
    size: tuple[int, int] = (1, 1)  # of one with no candidate: nodes, and the GPUs of each
    link: Link | None = None  # for a launcher that queues jobs
    after: str | None = None  # likewise: the id of a job that must end first
    # These cross into the job, as the fields of JobSpec that have their names.
    prepared: Mapping[str, str] = field(default_factory=dict)
    output: str = ""
    steps: int | None = None  # None: to the end of the objective's window
    seed: int = 1234  # the same for every trial, so that their losses compare
    describes: bool = True
    profile: Profile | None = None
    train: Training = field(default_factory=Training)
    stretch: Stretch | None = None

    @property
    def nodes(self) -> int:
        return self.candidate.nodes if self.candidate else self.size[0]

    @property
    def tasks_per_node(self) -> int:
        return self.candidate.scenario.gpus_per_node if self.candidate else self.size[1]

    @property
    def gpus(self) -> int:
        return self.nodes * self.tasks_per_node


@dataclass(frozen=True)
class Status:
    state: Literal["queued", "running", "ended"]
    elapsed_s: float = 0.0  # on its nodes; time in the queue is not counted
    cause: str | None = None  # why the scheduler ended it: a name from measure.CAUSES
    exit_code: int | None = None
    nodes: tuple[str, ...] = ()  # all that it runs or ran on
    note: str = ""  # why it waits, or how it ended, in the scheduler's words
    failed_nodes: tuple[str, ...] = ()  # after a node failure: those at fault


class Launcher(ABC):
    """Any method may raise Unavailable, and may then be called again."""

    poll_s: float = 1.0
    held_gpus: int = 0  # paid for whether or not a job runs on them
    is_simulated: bool = False  # no job really runs, so nothing is prepared, hangs or trains
    runs_here: bool = False  # jobs see this machine's programs
    queues_jobs: bool = False  # each job waits in a queue, and asks for a time limit

    @classmethod
    def notes(cls, spec: Spec) -> list[str]:
        """What the user should know before the study runs."""
        return []

    @abstractmethod
    def submit(self, job: Job) -> str:
        """Start the job, unless an earlier call has, and return its id."""

    @abstractmethod
    def find(self, job: Job) -> str | None:
        """The id of a job that an earlier driver submitted."""

    @abstractmethod
    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        """The status of each of these submitted jobs, in one query."""

    @abstractmethod
    def read(self, job: Job, offset: int) -> bytes:
        """The next piece of the job's log. Empty at its present end."""

    @abstractmethod
    def cancel(self, job: Job) -> None:
        """Ask for the job's end. `poll` tells when it has come."""

    def active(self, jobs: Sequence[Job]) -> list[str]:
        """The ids of those that wait or run, whoever submitted them, from whichever study."""
        return []

    def check(self, job: Job) -> str | None:
        """Raise InputError if such a job would be refused. Says what it found, if it asked."""
        return None

    def import_allowance_s(self, job: Job) -> float:
        """How much longer than others this job may be silent at first, as it imports an image."""
        return 0.0

    def write(self, job: Job) -> None:  # noqa: B027 - a simulated job has no files
        """The job's folder, as it would be at submission."""

    def close(self) -> None:  # noqa: B027 - only a held allocation has anything to give back
        """Give back what the launcher holds."""

    def now(self) -> float:
        return time.monotonic()

    def wait(self) -> None:
        """Let a short time pass."""
        time.sleep(min(self.poll_s, 0.2))
