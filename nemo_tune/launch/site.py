"""Where a study's files are, as its jobs see them."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from nemo_tune.errors import Unavailable
from nemo_tune.frameworks import framework_of
from nemo_tune.launch.host import Host, SshHost
from nemo_tune.launch.image import Image
from nemo_tune.launch.job import LOG, Job
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

_CACHE_VARIABLES = ("NEMO_HOME", "NEMO_DATASETS_CACHE", "HF_HOME")


class Site:
    def __init__(self, spec: Spec, *, connect: bool = True) -> None:
        """Without `connect`, for a dry run, nothing is asked of a login node or written there."""
        self.spec, self.framework = spec, framework_of(spec)
        ssh = spec.cluster.ssh
        self.host = SshHost(ssh) if ssh and connect else Host()
        self._is_mirrored = bool(ssh and connect)
        if not ssh:
            found = {"HOME": str(Path.home()), **os.environ}
        else:
            found = self._remote_variables() if connect else {"HOME": f"/home/{ssh.user or 'user'}"}
        self.root = str(spec.output_folder)
        if ssh:
            folder = re.sub(r"^~/?", "", ssh.job_folder)
            self.root = str(PurePosixPath(found["HOME"], folder, spec.slug))
        self.caches = self.framework.cache_folders({**found, **spec.cluster.public_env})
        self.image = Image(spec, self.host, self.root, may_ask=connect or not ssh)

    @property
    def python(self) -> str:
        cluster = self.spec.cluster
        is_elsewhere = cluster.ssh or self.image.runtime
        if cluster.python and "/" in cluster.python and not is_elsewhere:
            # Like the study's other paths. It is not resolved, since a venv's Python is a link.
            return os.path.normpath(self.spec.folder / cluster.python)
        return cluster.python or ("python" if is_elsewhere else sys.executable)

    def folder(self, job: Job) -> str:
        return str(PurePosixPath(self.root, job.folder))

    def working_folder(self, job: Job) -> str:
        """The user's own code runs in the study file's folder, where the job can see that."""
        workload = self.spec.workload
        is_users = (workload.command or workload.recipe_file) and not self.spec.cluster.ssh
        return str(self.spec.folder) if is_users else f"{self.folder(job)}/code"

    def framework_variables(self, candidate: Candidate | None) -> dict[str, str]:
        """Those that its settings imply, with the values of `cluster.env` where it has them."""
        cluster, framework = self.spec.cluster, self.framework
        implied = (
            framework.variables(candidate) if candidate else framework.environment({}, cluster.gpu)
        )
        return {name: cluster.public_env.get(name, value) for name, value in implied.items()}

    def is_written(self, job: Job) -> bool:
        """Whether the job's files are there, and were not copied from another study's folder."""
        folder = self.folder(job)
        return json.dumps(folder).encode() in self.host.read(f"{folder}/job.json")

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
        diff = self._is_mirrored and self.host.read(f"{self.folder(job)}/config.diff")
        if diff:
            Host().write(str(self.spec.output_folder / job.folder), {"config.diff": diff})

    def missing(self, paths: list[str]) -> list[str]:
        script = "\n".join(f"[ -e {shlex.quote(p)} ] || echo {n}" for n, p in enumerate(paths))
        return [paths[int(n)] for n in self.host.run(script or ":")[1].split()]

    def content_stamp(self, path: str) -> str:
        """Of a file or a folder's files on the cluster: names aside, their sizes and both ends."""
        each = 'wc -c <"$file"; head -c 1000000 "$file"; tail -c 1000000 "$file"'
        files = f"find -L {shlex.quote(path)} -maxdepth 1 -type f | LC_ALL=C sort"
        return self.host.run(f"{files} | while read -r file; do {each}; done | cksum")[1].split()[0]

    def prepared_folders(self) -> dict[str, str]:
        return self.framework.prepared_folders(self.caches, self.root, self.content_stamp)

    def _remote_variables(self) -> dict[str, str]:
        names = ("HOME", *_CACHE_VARIABLES)
        try:
            _, output, _ = self.host.run("\n".join(f'echo "${name}"' for name in names))
        except Unavailable as error:
            fix = "Make `ssh HOST true` work without a prompt: by a key, or an open connection."
            raise self.spec.error(("cluster", "ssh"), f"{error}. {fix}") from None
        return dict(zip(names, output.split("\n"), strict=False))
