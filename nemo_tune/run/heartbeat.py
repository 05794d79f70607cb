"""Keep the stored study up to date while the driver lives: changes, time spent, and the lease."""

import math
import time
from collections.abc import Mapping

from nemo_tune.run.lock import driver_file, refuse_if_taken
from nemo_tune.run.monitor import Monitor, Watch
from nemo_tune.run.progress import Progress, progress_of, save_jobs, watched_jobs
from nemo_tune.storage import Store
from nemo_tune.storage.lease import RENEW_S, own_lease

_PROGRESS_S = 0.5


class Heartbeat:
    def __init__(self, store: Store, monitor: Monitor) -> None:
        self._store, self._monitor, self._spec = store, monitor, monitor.spec
        self._counted_at = monitor.launcher.now()
        self._unsaved_s = self._unsaved_idle_gpu_s = 0.0
        self._renewed_at = self._shown_at = time.monotonic()

    def settle(self) -> None:
        """Move the time that has passed into the study."""
        self._count()
        self._store.study.spend(self._unsaved_s / 3600, self._unsaved_idle_gpu_s / 3600)
        self._unsaved_s = self._unsaved_idle_gpu_s = 0.0

    def beat(self) -> None:
        """Called at each poll. Writes to the database only what has changed."""
        self._count()
        budget_s = (self._spec.search.budget.hours or math.inf) * 3600
        is_due = time.monotonic() - self._renewed_at > RENEW_S
        with self._monitor.retry.skipping_outages():
            if is_due or self._unsaved_s > budget_s / 100:
                self.settle()
            if is_due:
                refuse_if_taken(self._spec, self._store.stored_lease())
                self._store.study.set_lease(own_lease())
                self._renewed_at = time.monotonic()
            self._store.flush()

    def progress(self, running: Mapping[int, Watch]) -> Progress | None:
        """A new snapshot, if one is due."""
        if time.monotonic() - self._shown_at < _PROGRESS_S:
            return None
        self._shown_at = time.monotonic()
        jobs = watched_jobs(self._store.study, running)
        save_jobs(jobs, driver_file(self._spec, "progress"))
        return progress_of(self._spec, self._store.study, jobs)

    def _count(self) -> None:
        launcher = self._monitor.launcher
        passed_s, self._counted_at = launcher.now() - self._counted_at, launcher.now()
        busy = sum(w.job.gpus for w in self._monitor.watches if w.status.state == "running")
        self._unsaved_s += passed_s
        self._unsaved_idle_gpu_s += passed_s * max(0, launcher.held_gpus - busy)
