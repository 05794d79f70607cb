"""The study's container image. A runtime would fetch a registry's image again in every job, on paid
GPUs, so one job imports it to a file first."""

import re
from functools import cached_property
from shlex import quote

from nemo_tune.digest import digest
from nemo_tune.launch.host import Host
from nemo_tune.launch.runtimes import Runtime, runtime_for
from nemo_tune.spec import Spec

_IMPORT_S = 35 * 60  # what NVIDIA allows for one of its images

# The file appears only when it is whole. XDG_RUNTIME_DIR names a folder of the login node.
_IMPORT = """\
program=$({runtime.program}) || {{ echo "This node cannot import an image."; exit 0; }}
unset XDG_RUNTIME_DIR
file={file} part={file}.${{SLURM_JOB_ID:-$$}}.part
trap 'rm -f "$part"' EXIT
mkdir -p "${{file%/*}}" && "$program" {runtime.pull} "$part" {address} && mv "$part" "$file" && exit
echo "nemo-tune: ${{program##*/}} could not import" {name}
exit 1"""


class Image:
    def __init__(self, spec: Spec, host: Host, root: str, *, may_ask: bool) -> None:
        """`root` is the study's folder on the cluster. With `may_ask`, `host` is that cluster's."""
        self._cluster, self._host, self._may_ask = spec.cluster, host, may_ask
        self._name, self._folder = spec.cluster.image or "", spec.cluster.nemo_home or root
        self._is_imported = False  # when that was last looked at

    @cached_property
    def runtime(self) -> Runtime | None:
        """None if jobs run in no container."""
        return runtime_for(self._cluster, self._host if self._may_ask else None)

    @property
    def file(self) -> str | None:
        """Where a registry's image is imported to."""
        if not self.runtime or self._name.startswith("/"):
            return None
        label = re.sub(r"[^\w.]+", "-", self._name.rpartition("/")[2], flags=re.ASCII)
        return f"{self._folder}/images/{label}-{digest(self._name)}{self.runtime.suffix}"

    @property
    def import_allowance_s(self) -> float:
        """How long a job may be silent at first, as it fetches the image."""
        return _IMPORT_S if self.file and not self._is_imported else 0

    def for_jobs(self) -> str:
        """The imported file once there is one, and else what the study names."""
        if not (self.runtime and self.file):
            return self._name
        if not self.needs_import():
            return self.file
        return self._name if self.runtime.is_in_srun else self.runtime.address(self._name)

    def needs_import(self) -> bool:
        if not self.file:
            return False
        self._is_imported = self._host.run(f"[ -s {quote(self.file)} ]")[0] == 0
        return not self._is_imported

    def import_script(self) -> str:
        assert self.runtime and self.file
        return _IMPORT.format(
            runtime=self.runtime,
            file=quote(self.file),
            address=quote(self.runtime.address(self._name)),
            name=quote(self._name),
        )
