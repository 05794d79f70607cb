"""What `verify` found, and which export it found it of."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from nemo_tune.digest import digest
from nemo_tune.storage import Standing, StoredStudy
from nemo_tune.verify.curves import SPAN

STEPS = 300  # a new router runs out of memory within these, if it is going to
RESUMED_STEPS = SPAN


class Verdict(StrEnum):
    SAFE = "safe"
    DEPARTS = "departs"
    FAILS = "fails"


@dataclass(frozen=True)
class Run:
    steps: list[int]
    losses: list[float]
    step_time_s: float | None
    peak_memory_gb: float | None
    validation_loss: float | None
    log: str


@dataclass(frozen=True)
class Verification:
    verdict: str
    reason: str
    trial: int
    export: str  # see `export_key`
    steps: int
    loss_gap: float | None  # the widest, as a share of the workload's loss
    loss_gap_limit: float
    runs: dict[str, Run]  # of workload, export and resumed, as far as it got
    checkpoint: str | None  # the folder of the export's
    gpu_hours: float
    unproved: list[str] = field(default_factory=list)

    @property
    def speed_up(self) -> float | None:
        own, export = (self.runs.get(name) for name in ("workload", "export"))
        if own and export and own.step_time_s and export.step_time_s:
            return own.step_time_s / export.step_time_s
        return None

    def data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, data: dict[str, Any]) -> Self:
        runs: Any = {name: Run(**run) for name, run in data["runs"].items()}
        return cls(**data | {"runs": runs})


def export_key(study: StoredStudy, winner: Standing) -> str:
    """A digest of all that the winner's export follows from."""
    state, record = study.state, winner.records[0]
    job = [state.fingerprint, state.description]
    return digest([job, record.number, dict(record.resolved), record.variables])


def verification_of(study: StoredStudy) -> Verification | None:
    """That of today's export. A new winner does not inherit it."""
    stored, winner = study.state.verification, study.winner
    is_current = stored and winner and stored["export"] == export_key(study, winner)
    return Verification.of(stored) if stored and is_current else None


def job_seconds(study: StoredStudy, winner: Standing, steps: int, is_own: bool = False) -> float:
    """An estimate. The workload's own settings are taken as half as fast until they are timed."""
    record = winner.records[0]
    step_time_s = record.step_time_s or 0.0
    if is_own:
        timed = (*study.standings, *study.screened)
        own = (each.step_time_s for each in timed if each.resolved == study.state.baseline)
        step_time_s = next(own, None) or 2 * step_time_s
    return (record.startup_s or 0.0) + steps * step_time_s


def estimated_gpu_hours(study: StoredStudy, winner: Standing, steps: int = STEPS) -> float:
    """Of the four jobs, without the time to save and load."""
    jobs = ((1, True), (steps + RESUMED_STEPS, True), (steps, False), (RESUMED_STEPS, False))
    return winner.gpus * sum(job_seconds(study, winner, *job) for job in jobs) / 3600
