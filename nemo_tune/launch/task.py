"""The files of a job's folder that every launcher needs: what each task runs, and with what."""

import functools
import io
import json
import os
import zipfile
from pathlib import Path
from shlex import join, quote
from typing import Any

from nemo_tune.launch.job import Job
from nemo_tune.launch.site import Site
from nemo_tune.space.candidate import implied_env
from nemo_tune.space.command import filled
from nemo_tune.space.settings import spell
from nemo_tune.spec import Spec

_MAX_SHIPPED_MB = 10
_RANKS_FROM_SLURM = (
    "export RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID",
    "export GROUP_RANK=$SLURM_NODEID NODE_RANK=$SLURM_NODEID",
)


def task_files(site: Site, job: Job) -> dict[str, bytes]:
    files = {
        "job.json": json.dumps(description(site, job), indent=2).encode(),
        "task.sh": _task_script(site, job).encode(errors="surrogateescape"),
        **{f"code/{name}": path.read_bytes() for name, path in _shipped(site).items()},
        "code/.keep": b"",  # nemo_run starts its tasks in this folder
    }
    return files | ({"worker.zip": _worker_zip()} if site.spec.workload.recipe else {})


def description(site: Site, job: Job) -> dict[str, Any]:
    """What the worker reads."""
    spec = site.spec
    workload = spec.workload.model_dump(mode="json")
    if spec.cluster.ssh and (file := spec.workload.recipe_file):
        shipped = f"{site.folder(job)}/code/{Path(file).name}"
        workload["recipe"] = workload["recipe"].replace(file, shipped)
    return {
        "action": job.action,
        "workload": workload,
        "settings": dict(job.candidate.resolved) if job.candidate else {},
        "nodes": job.nodes,
        "gpus_per_node": job.tasks_per_node,
        "cpu": spec.cluster.is_cpu,
        "steps": spec.objective.steps[1] + 1,
        "seed": 1234,  # the same for every trial, so that their losses compare
        "folder": site.folder(job),
        "prepared": {},
        **job.details,
    }


def working_folder(site: Site, job: Job) -> str:
    """The user's own code runs in the study file's folder, where the job can see that."""
    workload = site.spec.workload
    is_users = (workload.command or workload.recipe_file) and not site.spec.cluster.ssh
    return str(site.spec.folder) if is_users else f"{site.folder(job)}/code"


def command_files(spec: Spec) -> dict[str, Path]:
    """The command's words that name a small file on this machine, such as its script."""
    named = {word: spec.folder / word for word in spec.workload.command or ()}
    return {
        word: path
        for word, path in named.items()
        if os.path.isfile(path)
        and os.access(path, os.R_OK)
        and path.stat().st_size <= _MAX_SHIPPED_MB * 2**20
    }


def _task_script(site: Site, job: Job) -> str:
    """Users' text is quoted here, and goes nowhere near nemo_run's script, which quotes nothing."""
    spec, folder = site.spec, site.folder(job)
    if not spec.workload.command:
        command = [site.python, f"{folder}/worker.zip", f"{folder}/job.json"]
    elif job.candidate:
        command = filled(spec.workload.command, job.candidate, spec.objective.steps[1] + 1)
    else:
        command = ["true"]
    lines = [
        "#!/bin/bash",
        "# One task of the job. It runs once per GPU.",
        *(_RANKS_FROM_SLURM if spec.cluster.executor == "slurm" else ()),
        *(f"export {name}={quote(value)}" for name, value in _environment(site, job).items()),
        f"cd {quote(working_folder(site, job))} || exit",
        *job.prelude,
    ]
    if profile := job.details.get("profile"):
        nsys = "nsys profile -s none -t nvtx,cuda --capture-range=cudaProfilerApi"
        options = f'--capture-range-end=stop --force-overwrite=true -o {quote(folder)}/rank"$RANK"'
        ranks = "|".join(map(str, profile["ranks"]))
        lines.append(f'case "$RANK" in {ranks}) exec {nsys} {options} {join(command)} ;; esac')
    return "\n".join([*lines, f"exec -- {join(command)}", ""])


def _environment(site: Site, job: Job) -> dict[str, str]:
    cluster = site.spec.cluster
    settings = job.candidate.resolved if job.candidate else {}
    return {
        "WORLD_SIZE": str(job.gpus),
        "LOCAL_WORLD_SIZE": str(job.tasks_per_node),
        "PYTHONUNBUFFERED": "1",
        **({"OMP_NUM_THREADS": "1"} if job.tasks_per_node > 1 else {}),  # as torchrun does
        **(
            dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"), "1") if cluster.offline else {}
        ),
        **(implied_env(settings, cluster.gpu) if site.spec.workload.recipe else {}),
        **cluster.public_env,
        **site.caches,
        **{
            knob.removeprefix("env."): spell(value)
            for knob, value in settings.items()
            if knob.startswith("env.") and value is not None
        },
    }


def _shipped(site: Site) -> dict[str, Path]:
    """Over SSH: the recipe's file, and the files in the study's folder that the command names."""
    spec = site.spec
    if not spec.cluster.ssh:
        return {}
    if file := spec.workload.recipe_file:
        return {Path(file).name: Path(file)}
    return {
        word: path
        for word, path in command_files(spec).items()
        if not word.startswith("/") and ".." not in Path(word).parts
    }


@functools.cache
def _worker_zip() -> bytes:
    """The worker as one runnable file, so that the stock NeMo image needs nothing installed."""
    worker = Path(__file__).parents[1] / "worker"
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        start = "import sys\nfrom nemo_tune_worker.main import main\nsys.exit(main(sys.argv[1:]))\n"
        archive.writestr("__main__.py", start)
        for file in sorted(worker.rglob("*.py")):
            archive.writestr(f"nemo_tune_worker/{file.relative_to(worker)}", file.read_bytes())
    return buffer.getvalue()
