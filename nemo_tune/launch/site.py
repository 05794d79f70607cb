"""Where a study's files are, as its jobs see them."""

import logging
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from nemo_tune.errors import Unavailable
from nemo_tune.launch.host import Host, SshHost
from nemo_tune.launch.job import LOG, Job
from nemo_tune.spec import Spec

logger = logging.getLogger(__name__)

_CACHE_VARIABLES = ("NEMO_HOME", "NEMO_DATASETS_CACHE", "HF_HOME")


class Site:
    def __init__(self, spec: Spec, *, connect: bool = True) -> None:
        """Without `connect`, for a dry run, nothing is asked of a login node or written there."""
        self.spec = spec
        ssh = spec.cluster.ssh
        self.host = SshHost(ssh) if ssh and connect else Host()
        self._is_mirrored = bool(ssh and connect)
        if not ssh:
            found = {"HOME": str(Path.home()), **os.environ}
        else:
            found = self._remote_variables() if connect else {"HOME": f"/home/{ssh.user or 'user'}"}
        self.root = str(spec.output_folder)
        if ssh:
            folder = ssh.job_folder.removeprefix("~").removeprefix(
                "/" * ssh.job_folder.startswith("~")
            )
            self.root = str(PurePosixPath(found["HOME"], folder, spec.slug))
        self.caches = self._caches(found) if spec.workload.recipe else {}

    @property
    def python(self) -> str:
        cluster = self.spec.cluster
        is_elsewhere = cluster.ssh or (cluster.image and cluster.executor == "slurm")
        return cluster.python or ("python" if is_elsewhere else sys.executable)

    def folder(self, job: Job) -> str:
        return f"{self.root}/{job.folder}"

    def write(self, job: Job, files: Mapping[str, bytes]) -> None:
        Host().write(str(self.spec.output_folder / job.folder), files)
        if self._is_mirrored:
            self.host.write(self.folder(job), files)

    def read_log(self, job: Job, offset: int) -> bytes:
        data = self.host.read(f"{self.folder(job)}/{LOG}", offset)
        if data and self._is_mirrored:
            with suppress(OSError):  # the copy is only a convenience
                path = self.spec.output_folder / job.folder / LOG
                path.touch()
                with path.open("r+b") as copy:
                    copy.seek(offset)
                    copy.write(data)
        return data

    def fetch_diff(self, job: Job) -> None:
        if self._is_mirrored and (diff := self.host.read(f"{self.folder(job)}/config.diff")):
            Host().write(str(self.spec.output_folder / job.folder), {"config.diff": diff})

    def missing(self, paths: list[str]) -> list[str]:
        script = "\n".join(f"[ -e {shlex.quote(p)} ] || echo {n}" for n, p in enumerate(paths))
        return [paths[int(n)] for n in self.host.run(script or ":")[1].split()]

    def _remote_variables(self) -> dict[str, str]:
        names = ("HOME", *_CACHE_VARIABLES)
        try:
            _, output, _ = self.host.run("\n".join(f'echo "${name}"' for name in names))
        except Unavailable as error:
            fix = "Make `ssh HOST true` work without a prompt: by a key, or an open connection."
            raise self.spec.error(("cluster", "ssh"), f"{error}. {fix}") from None
        return dict(zip(names, output.split("\n"), strict=False))

    def _caches(self, found: Mapping[str, str]) -> dict[str, str]:
        cluster = self.spec.cluster
        found = {**found, **cluster.public_env}
        caches = {name: found[name] for name in _CACHE_VARIABLES if found.get(name)}
        if cluster.nemo_home:
            if (other := caches.get("NEMO_HOME")) and os.path.normpath(other) != cluster.nemo_home:
                logger.warning(
                    f"cluster.nemo_home ({cluster.nemo_home}) wins over NEMO_HOME ({other})."
                )
            caches["NEMO_HOME"] = cluster.nemo_home
        caches.setdefault("NEMO_HOME", f"{found['HOME']}/.cache/nemo")
        caches.setdefault("NEMO_DATASETS_CACHE", f"{caches['NEMO_HOME']}/datasets")
        caches.setdefault("HF_HOME", f"{found['HOME']}/.cache/huggingface")
        return caches
