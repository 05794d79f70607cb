"""See jobs through: submit them, follow their logs, and cancel those that can only waste time."""

import dataclasses
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from nemo_tune.driver.retry import Retry
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch import Job, Launcher, Status
from nemo_tune.launch.host import PIECE_BYTES
from nemo_tune.measure import Log, measure
from nemo_tune.spec import Spec

logger = logging.getLogger(__name__)

_TEARDOWN_S = 60  # for a job that has logged its whole window
_WIND_DOWN_S = 90


@dataclass(frozen=True)
class Verdict:
    """Why the driver cancelled a job: stopped, cancelled, silence, or done (its log says why)."""

    kind: str
    reason: str = ""


@dataclass
class Watch:
    job: Job
    log: Log
    is_adopted: bool = False  # an earlier driver may have submitted it
    job_id: str | None = None
    status: Status = dataclasses.field(default_factory=lambda: Status("queued"))
    verdict: Verdict | None = None
    has_new_steps: bool = False
    heard_at_s: float = 0.0  # on the job's own clock

    @property
    def gpu_hours(self) -> float:
        return self.job.gpus * self.status.elapsed_s / 3600


class Monitor:
    def __init__(self, spec: Spec, launcher: Launcher, retry: Retry | None = None) -> None:
        self.spec, self.launcher, self.retry = spec, launcher, retry or Retry()
        self.watches: list[Watch] = []
        self._looked_at = launcher.now()

    def __enter__(self) -> "Monitor":
        """For jobs that no later driver will adopt: they are cancelled on any way out."""
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel_all("interrupted")

    def add(self, job: Job, *, adopt: bool = False) -> Watch:
        self.watches.append(watch := Watch(job, Log(self.spec.objective.steps), adopt))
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
        self.watches = [watch for watch in self.watches if all(watch is not e for e in ended)]
        return ended

    def cancel(self, watch: Watch, verdict: Verdict) -> None:
        if watch.verdict is None:
            watch.verdict = verdict
            with suppress(OSError):  # so that the next driver knows why, should this one die
                file = self.spec.output_folder / watch.job.folder / "verdict.json"
                file.write_text(json.dumps(dataclasses.asdict(verdict)))
        if watch.job_id:
            with self.retry.skipping_outages():
                self.launcher.cancel(watch.job)

    def cancel_all(self, reason: str) -> list[Watch]:
        """Returns those that ended. Any others are left for the next driver."""
        for watch in self.watches:
            self.cancel(watch, Verdict("cancelled", reason))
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

    def run(
        self, job: Job, *, adopt: bool = False, each_poll: Callable[[], object] | None = None
    ) -> Watch:
        """See one job to its end."""
        watch = self.add(job, adopt=adopt)
        while True:
            self.submit()
            if each_poll:
                each_poll()
            self.wait()
            if any(ended is watch for ended in self.look()):
                return watch

    def _adopt(self, watch: Watch) -> None:
        watch.job_id, watch.is_adopted = self.launcher.find(watch.job), False
        if watch.job_id and not watch.verdict:
            with suppress(OSError, ValueError):
                file = self.spec.output_folder / watch.job.folder / "verdict.json"
                watch.verdict = Verdict(**json.loads(file.read_text()))

    def _follow(self, watch: Watch, status: Status) -> None:
        log, steps_before = watch.log, watch.log.steps_run
        while status.state != "queued" and (data := self.launcher.read(watch.job, log.bytes_read)):
            log.feed(data)
            watch.heard_at_s = status.elapsed_s
            if len(data) < PIECE_BYTES and status.state != "ended":
                break  # a busy log must not hold the driver
        if status.state != "queued" or watch.status.state == "queued":
            watch.status = status
        watch.has_new_steps = log.steps_run > steps_before

    def _verdict(self, watch: Watch) -> Verdict | None:
        log, silent_s = watch.log, watch.status.elapsed_s - watch.heard_at_s
        if log.fault and log.fault.cause.is_fatal:
            return Verdict("done")
        cluster, slowest_s = self.spec.cluster, max(log.step_times.values(), default=0)
        is_past_window = (
            watch.job.action == Action.BENCHMARK and (log.last_step or 0) >= log.window[1]
        )
        if is_past_window and not measure(log).fault and not watch.job.profile:
            is_running_on = (log.last_step or 0) > log.window[1] + 1
            if is_running_on or silent_s > min(_TEARDOWN_S, cluster.max_silence):
                return Verdict("done")
        elif silent_s > max(cluster.max_silence, 3 * slowest_s) and not self.launcher.is_simulated:
            return Verdict("silence", f"nothing was logged for {silent_s:.0f} s")
        return None
