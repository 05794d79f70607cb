"""A snapshot of a running study, for the live view and for `status`."""

import dataclasses
import json
import statistics
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from boltons.fileutils import atomic_save

from nemo_tune.outcomes import Outcome
from nemo_tune.run.monitor import Watch
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy


@dataclass(frozen=True)
class JobProgress:
    trial: int
    settings: str
    job_id: str | None
    state: str
    step: int | None
    step_time_s: float | None  # of its last few steps


@dataclass(frozen=True)
class Progress:
    jobs: list[JobProgress]
    outcomes: dict[str, int]
    best: str | None
    gpu_hours: float
    budget_gpu_hours: float | None
    is_cpu: bool

    def save(self, path: Path) -> None:
        # A full disk must not end the study.
        with suppress(OSError), atomic_save(str(path), overwrite_part=True) as file:
            file.write(json.dumps(dataclasses.asdict(self)).encode())

    @classmethod
    def load(cls, path: Path) -> "Progress | None":
        with suppress(OSError, ValueError):
            saved = json.loads(path.read_text())
            return cls(**saved | {"jobs": [JobProgress(**job) for job in saved["jobs"]]})
        return None


def progress_of(spec: Spec, study: StoredStudy, running: Mapping[int, Watch]) -> Progress:
    jobs = []
    for record in (record for record in study.records if record.outcome == Outcome.RUNNING):
        if watch := running.get(record.number):
            recent = list(watch.log.step_times.values())[-5:]
            step_time_s = statistics.median(recent) if recent else None
            now = (watch.job_id, _state(watch), watch.log.last_step, step_time_s)
        else:
            now = (record.job_id, "not watched", None, None)
        jobs.append(JobProgress(record.number, str(record.settings), *now))
    winner, best = study.winner, None
    if winner:
        best = f"{winner.step_time_s:.4g} s a step, trial {winner.number}: {winner.settings}"
    return Progress(
        jobs=jobs,
        outcomes={name: count for name, count in study.outcomes.items() if name != Outcome.RUNNING},
        best=best,
        gpu_hours=study.gpu_hours + sum(watch.gpu_hours for watch in running.values()),
        budget_gpu_hours=spec.search.budget.gpu_hours,
        is_cpu=spec.cluster.is_cpu,
    )


def _state(watch: Watch) -> str:
    if not watch.job_id:
        return "not submitted"
    if watch.status.state != "queued":
        return "running"
    return f"queued ({watch.status.note})" if watch.status.note else "queued"
