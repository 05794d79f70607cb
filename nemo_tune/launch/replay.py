"""Serve a table of measured rows as jobs, on a simulated clock."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nemo_tune.errors import Unavailable
from nemo_tune.launch.host import Host
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.table import Row
from nemo_tune.spec import Spec

STARTUP_S = 120
WARM_UP_STEPS = 2  # a job that trains pays for this many steps that it does not log


@dataclass(frozen=True)
class Script:
    """What a simulated job will do."""

    lines: list[tuple[float, str]]  # each with its time from the job's start
    exit_code: int
    nodes: tuple[str, ...] = ()


@dataclass
class _Run:
    script: Script
    began: float
    lines: list[tuple[float, str]]  # each with the time at which it is logged, the last first
    log: bytes = b""
    elapsed_s: float | None = None  # once it has ended


class ReplayLauncher(Launcher):
    poll_s = 0.0
    is_simulated = True

    def __init__(self, spec: Spec, rows: Mapping[Candidate, Row]) -> None:
        self._spec, self._rows = spec, rows
        self._clock = 0.0
        self._runs: dict[str, _Run] = {}

    def submit(self, job: Job) -> str:
        if job.name not in self._runs:
            script = self.script(job)
            timed = [(self._clock + after_s, line) for after_s, line in reversed(script.lines)]
            self._runs[job.name] = _Run(script, self._clock, timed)
        return f"replay-{job.folder.rpartition('/')[2].partition('-')[0]}"

    def script(self, job: Job) -> Script:
        assert job.candidate
        return script_of(self._rows[job.candidate], steps=self._spec.objective.steps[1] + 1)

    def find(self, job: Job) -> None:
        """A simulated job ends with its driver."""

    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        return [self._status(job) for job in jobs]

    def read(self, job: Job, offset: int) -> bytes:
        return self._runs[job.name].log[offset:]

    def cancel(self, job: Job) -> None:
        run = self._runs[job.name]
        if run.elapsed_s is None:
            run.lines, run.elapsed_s = [], self._clock - run.began

    def now(self) -> float:
        return self._clock

    def wait(self) -> None:
        """Go on to the next line that any job logs."""
        running = [run for run in self._runs.values() if run.lines]
        self._clock = min((run.lines[-1][0] for run in running), default=self._clock)
        for run in running:
            while run.lines and run.lines[-1][0] <= self._clock:
                run.log += run.lines.pop()[1].encode()
            if not run.lines:
                run.elapsed_s = self._clock - run.began

    def _status(self, job: Job) -> Status:
        run = self._runs[job.name]
        if run.elapsed_s is None:
            return Status("running", self._clock - run.began, nodes=run.script.nodes)
        with suppress(Unavailable):  # only `nemo-tune logs` reads the file
            Host().write(str(self._spec.output_folder / job.folder), {LOG: run.log})
        return Status("ended", run.elapsed_s, None, run.script.exit_code, run.script.nodes)


def script_of(row: Row, steps: int) -> Script:
    return Script(_log_of(row, steps), exit_code=int(row.status != "ok"))


def _log_of(row: Row, steps: int) -> list[tuple[float, str]]:
    """Lines as NeMo 2 prints them, each with its time from the job's start."""
    if row.status == "oom":
        return [(STARTUP_S, "torch.OutOfMemoryError: CUDA out of memory (replayed)\n")]
    if row.status == "failed" or not row.step_time_s:
        return [(STARTUP_S, f"RuntimeError: the table has a failure for {row.settings}\n")]
    peak = ""
    if row.peak_memory_gb:
        peak = f" | peak_memory_usage: {math.ceil(row.peak_memory_gb * 2**30)}"
    lines = []
    for step, time_s in enumerate(row.step_times[:steps] or [row.step_time_s] * steps):
        logged_at_s = STARTUP_S + (step + 1 + WARM_UP_STEPS) * row.step_time_s
        line = f"Replayed | global_step: {step}{peak} | train_step_timing in s: {time_s!r}\n"
        lines.append((logged_at_s, line if time_s else ""))
    return lines
