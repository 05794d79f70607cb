"""Try everything cheap before anything dear."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import partial
from shlex import quote

from nemo_tune.errors import InputError, StudyError, Unavailable
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch import Site, launcher_for, study_notes
from nemo_tune.launch.runtimes import installed
from nemo_tune.run.fingerprint import fingerprint_of, refuse_to_mix
from nemo_tune.run.monitor import Watch
from nemo_tune.run.preparation import require_inputs
from nemo_tune.run.result import failure_of
from nemo_tune.run.side import side_trials
from nemo_tune.run.study import check_launcher
from nemo_tune.space import Space
from nemo_tune.spec import Spec
from nemo_tune.spec.gpus import table_name, vendor_of
from nemo_tune.storage.database import shown
from nemo_tune.storage.reading import find_study
from nemo_tune.tasks.plan import known_space
from nemo_tune.tasks.rehearsal import Check, rehearse

_MEMORY_TOLERANCE = 0.1
_TIME_LIMIT_S = 1200
_FAULTS = (InputError, StudyError, Unavailable)


def checks(spec: Spec, with_job: bool) -> Iterator[Check]:
    """Whether each check passed, and what it found or the fix. Only `with_job` costs anything."""
    yield True, "The study file is valid."
    space = known_space(spec)
    site = Site(space.spec)
    if spec.cluster.ssh:
        yield True, f"SSH reaches {spec.cluster.ssh.host}."
    has_failed = False
    for check in (_space, _paths, _container, _framework, check_launcher, _storage):
        try:
            if found := check(space, site):
                yield True, found
        except _FAULTS as error:
            has_failed = True
            yield _failed(error)
    # After a failure, a job would be paid for and fail too.
    if with_job and not has_failed and not launcher_for(site, space).is_simulated:
        try:
            yield from _jobs(space, site)
        except _FAULTS as error:
            yield _failed(error)


def _failed(error: Exception) -> Check:
    return False, f"{error}. Try again later." if isinstance(error, Unavailable) else str(error)


def _space(space: Space, site: Site) -> str:
    if space.spec.workload.script and not space.scenario.shape:
        return " ".join(study_notes(space))
    space.require_candidates()
    valid, rejected = len(space.valid), space.rejected.total()
    found = f"Candidates: {valid:,} valid, and {rejected:,} rejected."
    return " ".join([found, *study_notes(space)])


def _paths(space: Space, site: Site) -> str:
    spec = space.spec
    require_inputs(site)
    existing = next(p for p in (spec.output_folder, *spec.output_folder.parents) if p.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise spec.error(("output",), f"{existing} cannot be written. Choose another folder.")
    if missing := site.missing([mount.split(":")[0] for mount in spec.cluster.mounts]):
        raise spec.error(("cluster", "mounts"), f"{missing[0]} does not exist. Check the path.")
    program = site.framework.program or site.python
    is_hidden = site.image.runtime or "PATH" in spec.cluster.env
    is_here = launcher_for(site, space).runs_here and not is_hidden
    if is_here and not shutil.which(spec.folder / program if "/" in program else program):
        key = ("workload", "command") if spec.workload.command else ("cluster", "python")
        raise spec.error(key, f"{program} is not a program on this machine. Check its path.")
    return "The paths that the study names exist."


def _container(space: Space, site: Site) -> str | None:
    runtime, cluster = site.image.runtime, space.spec.cluster
    if not runtime:
        return None
    found = installed(site.host)
    if runtime in found:
        return f"The image runs in {runtime.title}."
    if not runtime.is_in_srun and not launcher_for(site, space).runs_here:
        return f"The login node has no {runtime.title}. `check --job` tries a compute node."
    fix = "Load a runtime's module, or remove cluster.image and set cluster.python."
    if found:
        fix = f"It has {found[0].title}: give a registry's image or a {found[0].suffix} file."
    key = "container" if cluster.container else "image"
    raise space.spec.error(
        ("cluster", key), f"needs {runtime.title}, which the cluster lacks. {fix}"
    )


def _framework(space: Space, site: Site) -> str | None:
    """Only a job can look into an image, or into an environment that the study sets up."""
    cluster, package, title = space.spec.cluster, site.framework.package, site.framework.title
    is_hidden = site.image.runtime or {"PATH", "PYTHONPATH"} & cluster.env.keys()
    if not package or launcher_for(site, space).is_simulated or is_hidden:
        return None
    find = f"import importlib.util; assert importlib.util.find_spec({package!r})"
    if site.host.run(f"{quote(site.python)} -c {quote(find)}")[0]:
        problem = f"{site.python} has no {title}. Name a Python that has, or give cluster.image."
        raise space.spec.error(("cluster", "python"), problem)
    return f"{site.python} has {title}."


def _storage(space: Space, site: Site) -> str:
    spec = space.spec
    study = find_study(spec)
    if not study:
        return f"The study will be new in {shown(spec.storage_url)}."
    refuse_to_mix(space, study, fingerprint_of(space, site, list(space.spec.objective.metric)))
    return f"The study goes on from {len(study.records)} trials in {shown(spec.storage_url)}."


def _jobs(space: Space, site: Site) -> Iterator[Check]:
    """A job on one GPU tries the set-up. Then a cut-down model trains on one node."""
    spec = space.spec
    prelude = _prelude(site)
    limit_s = min(spec.cluster.time or _TIME_LIMIT_S, _TIME_LIMIT_S)
    with side_trials(space, site, "checks") as trials:
        trials.preparation.import_image()
        watch = trials.run(
            "check",
            action=Action.DESCRIBE,
            prelude=prelude,
            time_limit_s=limit_s,
            size=site.framework.probe_size,
        )
    if watch.status.exit_code != 0 or watch.status.cause:
        raise failure_of("The test job", watch, spec)
    description = watch.log.notes.get("result")
    if description:
        space = build_space(spec, description=description)
        if found := site.framework.remember(description):
            yield True, found
            yield True, _space(space, site)
    yield True, f"A test job ran{_gpu_found(spec, watch)}{_versions(watch)}."

    small = site.framework.cut_down(space.scenario, space.choices)
    if small:
        small_space = build_space(small, description=description)
        with side_trials(small_space, Site(small), "checks") as trials:
            yield from rehearse(small_space, partial(trials.measure, time_limit_s=limit_s))


def _prelude(site: Site) -> tuple[str, ...]:
    def require(test: str, problem: str) -> str:
        return f"{test} || {{ echo {quote(f'nemo-tune error: {problem}')}; exit 1; }}"

    mounted = [m.split(":")[1] for m in site.spec.cluster.mounts if site.image.runtime]
    programs = [site.framework.program] if site.framework.program else []
    return (
        *(
            require(f"[ -e {quote(path)} ]", f"{path} is not there. Check cluster.mounts")
            for path in mounted
        ),
        *(
            require(f"command -v {quote(name)}", f"the job has no {name}. Check cluster.image")
            for name in programs
        ),
    )


def _gpu_found(spec: Spec, watch: Watch) -> str:
    named = spec.cluster.gpu
    if named and named.is_cpu:
        return " on CPU"
    found = watch.log.notes.get("hardware", {})
    name, memory_gb = found.get("gpu"), found.get("gpu_memory_gb")
    if not (name and memory_gb):
        problem = "the test job saw no GPU: nvidia-smi and rocminfo list no whole one."
        raise spec.error(("cluster", "gpu"), f"{problem} Check the partition, or set cpu.")
    if named:
        kind, words = named.name.split("-")[0], re.split(r"\W+", name.lower())
        is_unnamed = named.vendor == vendor_of(name) == "amd" and "instinct" not in words
        is_other_kind = table_name(named.name) and kind not in words and not is_unnamed
        if is_other_kind or abs(memory_gb / named.memory_gb - 1) > _MEMORY_TOLERANCE:
            raise spec.error(
                ("cluster", "gpu"),
                f"is {named.name} with {named.memory_gb:g} GB, and the job got {name} with "
                f"{memory_gb:.0f} GB. Change it, or the partition.",
            )
    return f" on {name}"


def _versions(watch: Watch) -> str:
    found = watch.log.notes.get("environment", {})
    names = {"nemo": "NeMo", "bridge": "Megatron-Bridge", "megatron_core": "Megatron Core"}
    versions = [f"{title} {found[key]}" for key, title in names.items() if found.get(key)]
    return f", with {' and '.join(versions)}" if versions else ""
