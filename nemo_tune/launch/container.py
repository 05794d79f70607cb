"""The container that pyxis starts for a job: what is mounted in it, and its flags."""

from pathlib import PurePosixPath

from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch.job import Job
from nemo_tune.launch.site import Site
from nemo_tune.launch.task import working_folder
from nemo_tune.spec import Spec
from nemo_tune.spec.cluster import slurm_word
from nemo_tune.spec.document import KeyPath

# Each of our flags, and the one in cluster.srun that takes it back.
_FLAGS = {
    "--container-writable": "--container-readonly",  # imports write their caches
    "--no-container-mount-home": "--container-mount-home",  # ~/.local would shadow its packages
}


def container_flags(spec: Spec) -> list[str]:
    settled = {*spec.cluster.srun}
    if spec.workload.command:  # the user's own script may well read their home
        settled.add("--container-mount-home")
    return [flag for flag, opposite in _FLAGS.items() if not {flag, opposite} & settled]


def mounted_paths(site: Site, job: Job) -> dict[str, KeyPath]:
    """The folders that the study names or implies, each with the key to change if it is unfit."""
    spec = site.spec
    workload, data = spec.workload, spec.workload.data
    is_file = workload.tokenizer.endswith(".model")
    tokenizer = _parent(workload.tokenizer) if is_file else workload.tokenizer
    named: list[tuple[str | None, KeyPath]] = [
        (site.root, ("output",)),
        (working_folder(site, job), ("workload",)),
        (None if spec.cluster.ssh else _parent(workload.recipe_file), ("workload", "recipe")),
        (tokenizer, ("workload", "tokenizer")),
        (workload.checkpoint, ("workload", "checkpoint")),
        (_parent(data.source), ("workload", "data", "source")),
        *((_parent(prefix), ("workload", "data", "files")) for prefix in data.files),
        (data.index_folder, ("workload", "data", "index_folder")),
        # With the home not mounted, the caches in it are the job's only way to what was fetched.
        *((path, ("cluster", "nemo_home")) for path in site.caches.values()),
    ]
    if job.action in (Action.TRAIN, Action.VERIFY):
        named.append((spec.train.start_from, ("train", "start_from")))
        named.append((spec.train.checkpoint_folder, ("train", "checkpoint_folder")))
    return {path: key for path, key in named if path and path.startswith("/")}


def _parent(path: str | None) -> str | None:
    return path and str(PurePosixPath(path).parent)


def mounts_of(site: Site, job: Job) -> list[str]:
    """Each folder at its own path, so that a path means the same in and out of the container."""
    mounts = list(site.spec.cluster.mounts)
    covered = [mount.split(":")[1] for mount in mounts]
    for path, key in sorted(mounted_paths(site, job).items()):
        if not any(PurePosixPath(path).is_relative_to(folder) for folder in covered):
            mounts.append(f"{safe_path(site, path, key)}:{path}")
            covered.append(path)
    return mounts


def safe_path(site: Site, path: str, key: KeyPath) -> str:
    """Raises InputError, at `key`, for a path that Slurm's script cannot carry."""
    try:
        bad = next((sign for sign in ",:" if sign in path), None)
        if bad and site.spec.cluster.image:
            raise ValueError(f"{path!r} holds {bad!r}, so it cannot be mounted. Avoid it.")
        return slurm_word(path)
    except ValueError as error:
        raise site.spec.error(key, str(error)) from None
