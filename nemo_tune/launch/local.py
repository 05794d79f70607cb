"""Jobs on this machine."""

import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nemo_tune.errors import Unavailable
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch.container import make_mounted_folders
from nemo_tune.launch.host import Host
from nemo_tune.launch.job import LOG, Job, Launcher, Status
from nemo_tune.launch.runtimes import runtime_for
from nemo_tune.launch.site import Site
from nemo_tune.launch.task import task_files
from nemo_tune.spec import Spec


class LocalLauncher(Launcher):
    """A job's supervisor inherits a lock on its folder, which so tells whether it still runs."""

    runs_here = True

    @classmethod
    def notes(cls, spec: Spec) -> list[str]:
        notes = []
        if spec.cluster.image and not runtime_for(spec.cluster, Host()):
            notes.append("Jobs run outside cluster.image, as this machine has nothing to run it.")
        if spec.search.parallel > 1:
            notes.append("Local jobs that run at once share this machine, and slow each other.")
        return notes

    def __init__(self, site: Site) -> None:
        self._site = site
        self._children: list[subprocess.Popen[bytes]] = []
        self.poll_s = site.spec.cluster.poll or 0.1

    def write(self, job: Job) -> None:
        self._site.write(job, task_files(self._site, job))

    def submit(self, job: Job) -> str:
        if job_id := self.find(job):
            return job_id
        if not self._site.is_written(job):
            self.write(job)
        make_mounted_folders(self._site, job)
        folder = self._folder(job)
        is_real_run = job.action in (Action.TRAIN, Action.VERIFY)
        limit_s = None if is_real_run else self._site.spec.cluster.time
        supervisor = Path(__file__).with_name("supervisor.py")
        with _disk(), (folder / "lock").open("w") as lock, (folder / LOG).open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            child = subprocess.Popen(
                [sys.executable, "-I", supervisor, str(job.tasks_per_node), str(limit_s or "inf")],
                cwd=folder,
                env={**os.environ, **self._site.spec.cluster.secret_env()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._children.append(child)
        return str(child.pid)

    def find(self, job: Job) -> str | None:
        while self._is_running(job) and not self._words(job, "started"):
            time.sleep(0.02)
        return next(iter(self._words(job, "started")), None)

    def poll(self, jobs: Sequence[Job]) -> list[Status]:
        self._children = [child for child in self._children if child.poll() is None]
        return [self._status(job) for job in jobs]

    def read(self, job: Job, offset: int) -> bytes:
        return self._site.read_log(job, offset)

    def cancel(self, job: Job) -> None:
        with _disk(), suppress(FileNotFoundError):  # a job whose folder is gone ends by itself
            (self._folder(job) / "cancel").touch()

    def active(self, jobs: Sequence[Job]) -> list[str]:
        running = (job for job in jobs if self._is_running(job))
        return [pid for pid in map(self.find, running) if pid]

    def import_allowance_s(self, job: Job) -> float:
        return self._site.image.import_allowance_s

    def _status(self, job: Job) -> Status:
        is_running = self._is_running(job)
        started, ended = self._words(job, "started"), self._words(job, "ended")
        began = float(started[1]) if started else time.time()
        if is_running:
            return Status("running", time.time() - began)
        if not ended:
            log = self._folder(job) / LOG
            last_written = log.stat().st_mtime if log.exists() else began
            return Status("ended", max(0, last_written - began), "lost")
        if ended[0].isdigit():
            return Status("ended", float(ended[1]) - began, exit_code=int(ended[0]))
        return Status("ended", float(ended[1]) - began, ended[0])

    def _is_running(self, job: Job) -> bool:
        try:
            with (self._folder(job) / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def _words(self, job: Job, name: str) -> list[str]:
        return self._site.host.read(str(self._folder(job) / name)).decode().split()

    def _folder(self, job: Job) -> Path:
        return Path(self._site.folder(job))


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{error.filename}: {error.strerror}") from None
