"""One writer for a checkpoint folder. A file beside it names the chain of jobs that has it now, so
that any study or user who would write there finds that chain."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from shlex import quote

from nemo_tune.launch import Job, Site


@dataclass(frozen=True)
class Claim:
    label: str  # of the launch, and in the names of its jobs
    plan: str  # a digest of what the chain runs
    folders: dict[str, str]  # of each job, by its name

    @classmethod
    def of(cls, site: Site, label: str, plan: str, chain: Sequence[Job]) -> "Claim":
        return cls(label, plan, {job.name: site.folder(job) for job in chain})

    @classmethod
    def read(cls, site: Site, checkpoint_folder: str) -> "Claim | None":
        try:
            return cls(**json.loads(site.host.read(_file(checkpoint_folder))))
        except (TypeError, ValueError):
            return None

    @property
    def jobs(self) -> list[Job]:
        return [Job(name, folder) for name, folder in self.folders.items()]

    def write(self, site: Site, checkpoint_folder: str) -> None:
        file, text = PurePosixPath(_file(checkpoint_folder)), json.dumps(dataclasses.asdict(self))
        site.host.write(str(file.parent), {file.name: text.encode()})


def guard(checkpoint_folder: str, label: str) -> str:
    """Bash for the start of a job. Of two launches at one instant, only the later one trains."""
    file = quote(_file(checkpoint_folder))
    said = quote(f"nemo-tune error: another launch has taken {checkpoint_folder}")
    return f"[ ! -e {file} ] || grep -qF {label} {file} || {{ echo {said}; exit 1; }}"


def _file(checkpoint_folder: str) -> str:
    return f"{checkpoint_folder}.writer.json"
