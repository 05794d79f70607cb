"""The container runtimes, one row each, and which of them a study uses."""

from collections.abc import Callable
from dataclasses import dataclass
from shlex import quote

from nemo_tune.launch.host import Host
from nemo_tune.spec.cluster import Cluster


@dataclass(frozen=True)
class Runtime:
    name: str  # as cluster.container spells it
    title: str
    is_in_srun: bool  # srun starts the container. Otherwise each task starts its own
    probe: str  # bash that succeeds where the runtime is installed
    program: str  # bash that prints the path of its program
    pull: str  # that program's arguments, before a file and the address to fetch into it
    suffix: str  # of such a file
    schemes: tuple[str, ...]  # of the addresses that no other runtime reads
    registry_sign: str  # what stands between a registry and an image's path

    def address(self, image: str) -> str:
        address = image if "://" in image else f"docker://{image}"
        return address.replace("#", self.registry_sign)


_APPTAINER_PROGRAM = "command -v apptainer || command -v singularity"
PYXIS = Runtime(
    name="pyxis",
    title="pyxis",
    is_in_srun=True,
    probe="srun --help | grep -e --container-image",
    program="command -v enroot",
    pull="import --output",
    suffix=".sqsh",
    schemes=("dockerd://", "podman://"),
    registry_sign="#",
)
APPTAINER = Runtime(
    name="apptainer",
    title="Apptainer or Singularity",
    is_in_srun=False,
    probe=_APPTAINER_PROGRAM,
    program=_APPTAINER_PROGRAM,
    pull="pull --disable-cache",  # its cache would fill the home folder
    suffix=".sif",
    schemes=("oras://", "library://", "shub://"),
    registry_sign="/",
)
RUNTIMES = (PYXIS, APPTAINER)  # where a cluster has both, the first is taken


def installed(host: Host) -> list[Runtime]:
    return [runtime for runtime in RUNTIMES if host.run(runtime.probe)[0] == 0]


def runtime_for(cluster: Cluster, host: Host | None) -> Runtime | None:
    """None if jobs run in no container. `host` is None where it may not be asked."""
    image = cluster.image
    if not image or cluster.executor == "replay":
        return None
    clues: tuple[Callable[[Runtime], bool], ...] = (
        lambda runtime: runtime.name == cluster.container,
        lambda runtime: image.endswith(runtime.suffix) or image.startswith(runtime.schemes),
        lambda runtime: runtime is APPTAINER and _is_folder(image, host),
    )
    has_srun = cluster.executor == "slurm"
    for clue in clues:
        for runtime in filter(clue, RUNTIMES):
            return runtime if has_srun or not runtime.is_in_srun else None
    found = installed(host) if host else []
    if has_srun:
        return next(iter(found), PYXIS)
    return next((runtime for runtime in found if not runtime.is_in_srun), None)


def _is_folder(image: str, host: Host | None) -> bool:
    return bool(host and image.startswith("/") and host.run(f"[ -d {quote(image)} ]")[0] == 0)
