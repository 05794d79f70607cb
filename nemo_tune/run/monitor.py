"""See jobs through: submit them, follow their logs, and cancel those that can only waste time."""

import dataclasses
import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch import Job, Launcher, Status
from nemo_tune.launch.host import PIECE_BYTES
from nemo_tune.measure import Log, measure
from nemo_tune.run.masking import redacted
from nemo_tune.run.retry import Retry
from nemo_tune.spec import Spec

logger = logging.getLogger(__name__)

_TEARDOWN_S = 60  # for a job that has logged its whole window
_WIND_DOWN_S = 90
_CHATTY_START = 3  # a start-up that keeps printing may take this many times max_silence

Judge = Callable[[dict[int, float]], str | None]  # of a job's steps so far: why it should stop


class CancelKind(StrEnum):
    """Why the driver cancelled a job."""

    STOPPED = "stopped"  # by the search
    CANCELLED = "cancelled"  # by the user, or at the study's end
    SILENCE = "silence"
    DONE = "done"  # its log says why


@dataclass(frozen=True)
class Cancellation:
    kind: CancelKind
    reason: str = ""


@dataclass(eq=False)
class Watch:
    job: Job
    log: Log
    is_adopted: bool = False  # an earlier driver may have submitted it
    job_id: str | None = None
    status: Status = dataclasses.field(default_factory=lambda: Status("queued"))
    verdict: Cancellation | None = None
    has_new_steps: bool = False
    mismatches: Sequence[str] = ()  # settings that the log shows not to be in effect
    # On the job's own clock.
    heard_at_s: float = 0.0
    stepped_at_s: float = 0.0

    @property
    def gpu_hours(self) -> float:
        return self.job.gpus * self.status.elapsed_s / 3600


class Monitor:
    def __init__(self, spec: Spec, launcher: Launcher, retry: Retry | None = None) -> None:
        self.spec, self.launcher, self.retry = spec, launcher, retry or Retry()
        self.watches: list[Watch] = []
        self.each_poll: Callable[[], object] = lambda: None  # for `run`, to store what it may lose
        self._framework = framework_of(spec)
        self._looked_at = launcher.now()

    def __enter__(self) -> "Monitor":
        """For jobs that no later driver will adopt: they are cancelled on any way out."""
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel_all("interrupted")

    def add(self, job: Job, *, adopt: bool = False) -> Watch:
        mask = partial(redacted, secrets=self.spec.cluster.secret_env())
        watch = Watch(job, Log(self.spec.objective.steps, mask), adopt)
        self.watches.append(watch)
        return watch

    def submit(self) -> None:
        """Submit what waits, in order. What cannot be submitted now goes on waiting."""
        with self.retry.skipping_outages():
            for watch in self.watches:  # all that already run are known before a new one starts
                if watch.is_adopted:
                    self._adopt(watch)
            for watch in self.watches:
                if watch.job_id is None and watch.verdict is None:
                    watch.job_id = self.launcher.submit(watch.job)

    def look(self) -> list[Watch]:
        """One poll. Returns the jobs that have ended, which are then no longer watched."""
        self._looked_at = self.launcher.now()
        ended = []
        with self.retry.skipping_outages():
            for watch in self.watches:
                if watch.verdict and not watch.job_id:
                    watch.job_id = self.launcher.find(watch.job)
                    if not watch.job_id:
                        ended.append(watch)
            submitted = [watch for watch in self.watches if watch.job_id]
            # The status comes first, so that an ended job's log is whole when it is read.
            statuses = self.launcher.poll([watch.job for watch in submitted])
            for watch, status in zip(submitted, statuses, strict=True):
                self._follow(watch, status)
                if status.state == "ended":
                    watch.log.close()
                    ended.append(watch)
                elif verdict := watch.verdict or self._verdict(watch):
                    self.cancel(watch, verdict)
        self.watches = [watch for watch in self.watches if watch not in ended]
        return ended

    def cancel(self, watch: Watch, verdict: Cancellation) -> None:
        if watch.verdict is None:
            watch.verdict = verdict
            with suppress(OSError):  # so that the next driver knows why, should this one die
                self._verdict_file(watch).write_text(json.dumps(dataclasses.asdict(verdict)))
        if watch.job_id:
            with self.retry.skipping_outages():
                self.launcher.cancel(watch.job)

    def cancel_all(self, reason: str) -> list[Watch]:
        """Returns those that ended. Any others are left for the next driver."""
        for watch in self.watches:
            self.cancel(watch, Cancellation(CancelKind.CANCELLED, reason))
        ended, deadline = self.look(), time.monotonic() + _WIND_DOWN_S
        while self.watches and time.monotonic() < deadline:
            time.sleep(min(self.launcher.poll_s, 0.5))
            ended += self.look()
        if self.watches:
            names = ", ".join(watch.job_id or watch.job.name for watch in self.watches)
            logger.warning(f"These jobs may still run: {names}. Run `nemo-tune stop` again.")
        return ended

    def wait(self) -> None:
        """Until the next poll is due."""
        while True:
            self.retry.interrupt.raise_if_requested()
            self.launcher.wait()
            if self.launcher.now() - self._looked_at >= self.launcher.poll_s:
                return

    def run(self, job: Job, *, adopt: bool = False, judge: Judge | None = None) -> Watch:
        """See one job to its end."""
        watch = self.add(job, adopt=adopt)
        while watch in self.watches:
            self.each_poll()
            self.submit()
            self.wait()
            self.look()
            reason = judge(watch.log.step_times) if judge else None
            if reason and watch in self.watches:
                self.cancel(watch, Cancellation(CancelKind.STOPPED, reason))
        return watch

    def _verdict_file(self, watch: Watch) -> Path:
        return self.spec.output_folder / watch.job.folder / "verdict.json"

    def _adopt(self, watch: Watch) -> None:
        watch.job_id, watch.is_adopted = self.launcher.find(watch.job), False
        if watch.job_id and not watch.verdict:
            with suppress(OSError, ValueError):
                watch.verdict = Cancellation(**json.loads(self._verdict_file(watch).read_text()))

    def _follow(self, watch: Watch, status: Status) -> None:
        log, steps_before = watch.log, watch.log.steps_run
        while status.state != "queued":
            data = self.launcher.read(watch.job, log.bytes_read)
            if not data:
                break
            log.feed(data)
            watch.heard_at_s = status.elapsed_s
            if len(data) < PIECE_BYTES and status.state != "ended":
                break  # a busy log must not hold the driver
        if status.state != "queued" or watch.status.state == "queued":
            watch.status = status
        watch.has_new_steps = log.steps_run > steps_before
        if watch.has_new_steps:
            watch.stepped_at_s = status.elapsed_s
        if candidate := watch.job.candidate:
            watch.mismatches = self._framework.mismatches(candidate.resolved, log.arguments)

    def _verdict(self, watch: Watch) -> Cancellation | None:
        log, job, elapsed_s = watch.log, watch.job, watch.status.elapsed_s
        if watch.mismatches or log.is_doomed:
            return Cancellation(CancelKind.DONE)
        is_timed = job.action == Action.BENCHMARK and not job.profile
        if is_timed and (log.last_step or 0) >= log.window[1] and not measure(log).fault:
            is_running_on = (log.last_step or 0) > log.window[1] + 1
            teardown_s = min(_TEARDOWN_S, self.spec.cluster.max_silence)
            is_over = is_running_on or elapsed_s - watch.stepped_at_s > teardown_s
            return Cancellation(CancelKind.DONE) if is_over else None
        return None if self.launcher.is_simulated else self._hang(watch, is_timed)

    def _hang(self, watch: Watch, is_timed: bool) -> Cancellation | None:
        """A timing run with no new step is hung, however much it prints."""
        log, elapsed_s, allowed_s = watch.log, watch.status.elapsed_s, self.spec.cluster.max_silence
        stepless_s = _CHATTY_START * allowed_s
        if log.steps_run:
            # A log may print only every tenth step.
            stride = log.steps_run / max(len(log.step_times), 1) if is_timed else 1
            allowed_s = max(allowed_s, int(3 * stride * max(log.step_times.values(), default=0)))
            stepless_s = allowed_s
        else:
            elapsed_s -= self.launcher.import_allowance_s(watch.job)
        silent_s, idle_s = elapsed_s - watch.heard_at_s, elapsed_s - watch.stepped_at_s
        if silent_s > allowed_s:
            return Cancellation(CancelKind.SILENCE, f"nothing was logged for {silent_s:.0f} s")
        if is_timed and idle_s > stepless_s:
            return Cancellation(CancelKind.SILENCE, f"no new step was logged for {idle_s:.0f} s")
        return None
