"""The study's container image. pyxis would fetch a registry's image again in every job, on paid
GPUs, so one job imports it to a file first."""

import re
from shlex import quote

from nemo_tune.digest import digest
from nemo_tune.launch.host import Host
from nemo_tune.spec import Spec

IMPORT_S = 35 * 60  # what NVIDIA allows for one of its images

# The file appears only when it is whole. XDG_RUNTIME_DIR names a folder of the login node.
_IMPORT = """\
command -v enroot >/dev/null || {{ echo "This node has no enroot."; exit 0; }}
unset XDG_RUNTIME_DIR
file={file} part={file}.$SLURM_JOB_ID.part
trap 'rm -f "$part"' EXIT
mkdir -p "${{file%/*}}" && enroot import --output "$part" {uri} && mv "$part" "$file" && exit 0
echo {failure}
exit 1"""


class Image:
    def __init__(self, spec: Spec, host: Host, root: str) -> None:
        """`root` is the study's folder on the cluster."""
        self._host, self._name = host, spec.cluster.image or ""
        # Whether a job would fetch it by itself, when that was last looked at.
        self.is_from_registry = bool(self._name) and not self._name.startswith("/")
        self.file: str | None = None  # where it is imported to, if it is
        if self.is_from_registry and spec.cluster.runs_containers:
            label = re.sub(r"[^\w.]+", "-", self._name.rpartition("/")[2], flags=re.ASCII)
            self.file = f"{spec.cluster.nemo_home or root}/images/{label}-{digest(self._name)}.sqsh"

    def for_jobs(self) -> str | None:
        """The imported file once there is one, and else what the study names."""
        if self.file:
            self.is_from_registry = bool(self._host.run(f"[ -s {quote(self.file)} ]")[0])
        return (self._name if self.is_from_registry else self.file or self._name) or None

    def needs_import(self) -> bool:
        return bool(self.file) and self.for_jobs() != self.file

    def import_script(self) -> str:
        assert self.file
        return _IMPORT.format(
            file=quote(self.file),
            uri=quote(self._name if "://" in self._name else f"docker://{self._name}"),
            failure=quote(f"nemo-tune: enroot could not import {self._name}"),
        )
