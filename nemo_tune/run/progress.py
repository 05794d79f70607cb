"""A snapshot of a running study, for the live view and for `status`."""

import json
import statistics
from collections.abc import Mapping, Sequence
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
    step: int | None = None
    step_time_s: float | None = None  # of its last few steps
    hours: float = 0.0  # since it left the queue
    gpu_hours: float = 0.0


@dataclass(frozen=True)
class Progress:
    jobs: list[JobProgress]
    outcomes: dict[str, int]
    best: str | None
    gpu_hours: float
    budget_gpu_hours: float | None
    is_cpu: bool
    # Estimates, which an Outlook adds.
    planned_gpu_hours: float | None = None
    remaining_gpu_hours: float | None = None
    remaining_hours: float | None = None


def watched_jobs(study: StoredStudy, running: Mapping[int, Watch]) -> list[JobProgress]:
    jobs = []
    for number, watch in running.items():
        recent = list(watch.log.step_times.values())[-5:]
        step_time_s = statistics.median(recent) if recent else None
        now = (watch.job_id, _state(watch), watch.log.last_step, step_time_s)
        spent = (watch.status.elapsed_s / 3600, watch.gpu_hours)
        jobs.append(JobProgress(number, str(study.records[number].settings), *now, *spent))
    return jobs


def save_jobs(jobs: Sequence[JobProgress], path: Path) -> None:
    """For `status`, which reads all else from the stored study."""
    # A full disk must not end the study.
    with suppress(OSError), atomic_save(str(path), overwrite_part=True) as file:
        file.write(json.dumps({"jobs": list(map(vars, jobs))}).encode())


def load_jobs(path: Path) -> list[JobProgress]:
    with suppress(OSError, ValueError):
        return [JobProgress(**job) for job in json.loads(path.read_text())["jobs"]]
    return []


def progress_of(spec: Spec, study: StoredStudy, watched: Sequence[JobProgress]) -> Progress:
    known = {job.trial: job for job in watched}
    jobs = [
        known.get(r.number) or JobProgress(r.number, str(r.settings), r.job_id, "not watched")
        for r in study.records
        if r.outcome == Outcome.RUNNING
    ]
    return Progress(
        jobs=jobs,
        outcomes={name: count for name, count in study.outcomes.items() if name != Outcome.RUNNING},
        best=_leader(study),
        gpu_hours=study.gpu_hours + sum(job.gpu_hours for job in jobs),
        budget_gpu_hours=spec.search.budget.gpu_hours,
        is_cpu=spec.cluster.is_cpu,
    )


def _leader(study: StoredStudy) -> str | None:
    """Until a trial is measured whole, the fastest screen."""
    leader = study.winner or next(iter(study.screened), None)
    if not leader:
        return None
    about = "" if leader.is_measured else "about "
    return f"{about}{leader.step_time_s:.4g} s a step, trial {leader.number}: {leader.settings}"


def _state(watch: Watch) -> str:
    if not watch.job_id:
        return "not submitted"
    if watch.status.state != "queued":
        return "running"
    return f"queued ({watch.status.note})" if watch.status.note else "queued"
