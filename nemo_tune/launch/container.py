"""A job's container: what is mounted in it, and how srun or the task itself starts it."""

from pathlib import PurePosixPath
from shlex import join, quote

from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch.job import Job
from nemo_tune.launch.site import Site
from nemo_tune.spec import Spec
from nemo_tune.spec.cluster import slurm_word
from nemo_tune.spec.document import KeyPath

# Each of our flags, and the one in cluster.srun that takes it back.
_FLAGS = {
    "--container-writable": "--container-readonly",  # imports write their caches
    "--no-container-mount-home": "--container-mount-home",  # ~/.local would shadow its packages
}
_MADE_BY_JOBS = ("nemo_home", "index_folder", "checkpoint_folder")

# What the task was given, and no line of its script sets again.
_GIVEN = (
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT"),
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
)
# The script starts itself again in the container. An image's variables win over those outside, and
# Apptainer evaluates those that it is told to set, so the task's cross under a name of our own.
_ENTER = """if [ "$1" != inside ]; then
  {settings}
  program=$({program}) || {{ echo {missing}; exit 1; }}
  unset XDG_RUNTIME_DIR {{APPTAINER,SINGULARITY}}_{{CLEANENV,CONTAINALL,COMPAT}}
  export NEMO_TUNE_GIVEN=$(declare -p {given} 2>/dev/null)
  exec "$program" --quiet exec {options} bash {script} inside
fi
eval "$NEMO_TUNE_GIVEN"
unset NEMO_TUNE_GIVEN"""


def enter_lines(site: Site, job: Job) -> list[str]:
    """Bash that takes a task into its container, where srun has not."""
    runtime, cluster = site.image.runtime, site.spec.cluster
    if not runtime or runtime.is_in_srun or job.imports_image:
        return []
    options = ["--no-privs"]  # so root runs it as others do, even where it lacks a capability
    if not cluster.is_cpu:
        options.append("--rocm" if cluster.is_amd else "--nv")
    options += [f"--bind={mount}" for mount in mounts_of(site, job)]
    missing = (
        f"this node has no {runtime.title}. Load its module first, or change cluster.container"
    )
    enter = _ENTER.format(
        settings=_runtime_settings(site.spec),
        program=runtime.program,
        missing=quote(f"nemo-tune error: {missing}"),
        given=join([*_GIVEN, *sorted(cluster.secret_env())]),
        options=join([*options, site.image.for_jobs()]),
        script=quote(f"{site.folder(job)}/task.sh"),
    )
    # The image is read-only, so caches need the home. But ~/.local would shadow its packages.
    return [enter] if site.spec.workload.command else [enter, "export PYTHONNOUSERSITE=1"]


def _runtime_settings(spec: Spec) -> str:
    """Each of Apptainer's options is also a variable, which cluster.env may set."""
    settings = [
        f"{name}={value}"
        for name, value in spec.cluster.public_env.items()
        if name.startswith(("APPTAINER", "SINGULARITY"))
    ]
    return f"export {join(settings)}" if settings else ":"


def make_mounted_folders(site: Site, job: Job) -> None:
    """A container cannot mount what is not there."""
    mounted = mounted_paths(site, job) if site.image.runtime else {}
    if paths := [path for path, key in mounted.items() if key[-1] in _MADE_BY_JOBS]:
        site.host.run(f"mkdir -p {join(paths)}")


def container_flags(spec: Spec) -> list[str]:
    """For srun, with pyxis."""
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
        (site.working_folder(job), ("workload",)),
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
        return slurm_word(path) if site.spec.cluster.executor == "slurm" else path
    except ValueError as error:
        raise site.spec.error(key, str(error)) from None
