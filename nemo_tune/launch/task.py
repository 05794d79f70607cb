"""The files of a job's folder that every launcher needs: what each task runs, and with what."""

import os
from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote
from typing import cast

from nemo_tune.frameworks.numa import binds_to_numa
from nemo_tune.frameworks.worker.job import JobSpec, WorkloadSection
from nemo_tune.launch.container import enter_lines
from nemo_tune.launch.job import Job
from nemo_tune.launch.script_job import script_files
from nemo_tune.launch.site import Site
from nemo_tune.space.settings import variables_in
from nemo_tune.spec import Spec

_MAX_SHIPPED_MB = 10
LINKED_RANKS = "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"

# Both print a name and MiB for each of the job's GPUs on this node. A sick GPU can make them hang.
_NVIDIA_GPUS = """\
visible=(${CUDA_VISIBLE_DEVICES//,/ })
[ -n "$visible" ] || visible=($(seq 0 $((LOCAL_WORLD_SIZE - 1))))
nvidia_gpus() {
  local IFS=, query=--query-gpu=name,memory.total
  timeout 20 nvidia-smi "$query" --format=csv,noheader,nounits -i "${visible[*]:0:LOCAL_WORLD_SIZE}"
}"""
_AMD_GPUS = """\
amd_gpus() {
  timeout 20 rocminfo | awk -F': *' '
    /^  Name:|^  Marketing Name: *[^ ]/ { name = $2; sub(/ +$/, "", name) }
    /Device Type:/ { is_gpu = $2 ~ /^GPU/ }
    is_gpu && /^ +Size:.*KB/ { print name ", " int($2) / 1024; is_gpu = 0 }'
}"""
# A MIG slice has no memory figure.
_SAY_HARDWARE = r"""[ "$LOCAL_RANK" = 0 ] &&
  { found=$(nvidia_gpus) || found=$(amd_gpus); } 2>/dev/null &&
  echo "$found" | LC_ALL=C awk -F', *' -v node="${SLURMD_NODENAME:-$HOSTNAME}" '
    NF == 2 && !said[$0]++ {
      memory = $2 + 0 ? sprintf("%.1f", $2 / 1024) : "null"
      format = "nemo-tune hardware: {\"node\": \"%s\", \"gpu\": \"%s\", \"gpu_memory_gb\": %s}\n"
      printf format, node, $1, memory
    }'"""
_BIND = """\
# Use the CPUs and the memory next to this rank's GPU, if the node and the job allow it.
gpu=${visible[LOCAL_RANK]:-$LOCAL_RANK}
numa=$(timeout 20 nvidia-smi topo -C -i "$gpu" 2>/dev/null |
  sed -n 's/.*closest CPU: *\\([0-9]*\\).*/\\1/p')
bind=(numactl --cpunodebind="$numa" --membind="$numa")
[ -n "$numa" ] && "${bind[@]}" true >/dev/null 2>&1 || bind=()"""


def task_files(site: Site, job: Job, ranks: Sequence[str] = ()) -> dict[str, bytes]:
    """`ranks` are lines of bash that set torchrun's rank variables, where the launcher has not."""
    if site.spec.workload.script:
        return script_files(site, job, job_spec(site, job), _hardware_lines(site))
    return {
        "task.sh": _task_script(site, job, ranks).encode(errors="surrogateescape"),
        **{f"code/{name}": path.read_bytes() for name, path in _shipped(site).items()},
        "code/.keep": b"",  # nemo_run starts its tasks in this folder
        **site.framework.files(),
        "job.json": job_spec(site, job).to_json().encode(),  # last: it shows that all are there
    }


def job_spec(site: Site, job: Job) -> JobSpec:
    spec = site.spec
    workload = cast(WorkloadSection, spec.workload.model_dump(mode="json"))
    if spec.cluster.ssh and (file := spec.workload.recipe_file):
        shipped = f"{site.folder(job)}/code/{Path(file).name}"
        workload["recipe"] = workload["recipe"].replace(file, shipped)
    return JobSpec(
        workload=workload,
        action=job.action,
        settings=dict(job.candidate.resolved) if job.candidate else {},
        nodes=job.nodes,
        gpus_per_node=job.tasks_per_node,
        cpu=spec.cluster.is_cpu,
        gpu=spec.cluster.gpu.name if spec.cluster.gpu else "",
        steps=job.steps or spec.objective.steps[1] + 1,
        seed=job.seed,
        folder=site.folder(job),
        prepared=job.prepared,
        output=job.output,
        describes=job.describes,
        profile=job.profile,
        train=job.train,
        stretch=job.stretch,
        blackwell=bool(spec.cluster.gpu and spec.cluster.gpu.mxfp8),
    )


def linked_ranks(site: Site, job: Job) -> int:
    """How many neighbouring ranks HybridEP takes to share NVLink. 1 for a job without it."""
    told = _environment(site, job).get(LINKED_RANKS, "")
    if told.isdecimal() and int(told):
        return int(told)
    gpu, settings = site.spec.cluster.gpu, job.candidate.resolved if job.candidate else {}
    has_other_backend = settings.get("deepep") or settings.get("nccl_ep")
    is_hybrid = settings.get("moe_dispatcher") == "flex" and not has_other_backend
    if not (is_hybrid and gpu and gpu.link_domain):
        return 1
    ranks = settings.get("ep", 1) * (settings.get("etp") or 1)
    return max(n for n in range(1, gpu.link_domain + 1) if ranks % n == 0)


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


def _task_script(site: Site, job: Job, ranks: Sequence[str]) -> str:
    """Users' text is quoted here, and goes nowhere near nemo_run's script, which quotes nothing."""
    lines = [
        "#!/bin/bash",
        "# One task of the job. It runs once per GPU.",
        *ranks,
        *enter_lines(site, job),
        *(f"export {name}={quote(value)}" for name, value in _environment(site, job).items()),
        f"cd {quote(site.working_folder(job))} || exit",
        *([site.image.import_script()] if job.imports_image else _command_lines(site, job)),
    ]
    return "\n".join([*lines, ""])


def _hardware_lines(site: Site) -> list[str]:
    return [] if site.spec.cluster.is_cpu else [_NVIDIA_GPUS, _AMD_GPUS, _SAY_HARDWARE]


def _command_lines(site: Site, job: Job) -> list[str]:
    folder = site.folder(job)
    command = join(site.framework.command(job_spec(site, job), job.candidate, site.python))
    lines = _hardware_lines(site)
    if job.candidate and binds_to_numa(site.spec):
        lines.append(_BIND)
        command = f'"${{bind[@]}}" {command}'
    lines += job.prelude
    if job.profile and site.spec.cluster.is_amd:
        problem = "is AMD's, and profile uses NVIDIA's Nsight Systems. Run rocprof on the export."
        raise site.spec.error(("cluster", "gpu"), problem)
    if job.profile:
        nsys = "nsys profile -s none -t nvtx,cuda --capture-range=cudaProfilerApi"
        options = f'--capture-range-end=stop --force-overwrite=true -o {quote(folder)}/rank"$RANK"'
        profiled = "|".join(map(str, job.profile.ranks))
        lines.append(f'case "$RANK" in {profiled}) exec {nsys} {options} {command} ;; esac')
    return [*lines, f"exec -- {command}"]


def _environment(site: Site, job: Job) -> dict[str, str]:
    cluster = site.spec.cluster
    settings = job.candidate.resolved if job.candidate else {}
    own = {
        "WORLD_SIZE": str(job.gpus),
        "LOCAL_WORLD_SIZE": str(job.tasks_per_node),
        "PYTHONUNBUFFERED": "1",
    }
    if job.tasks_per_node > 1:
        own["OMP_NUM_THREADS"] = "1"  # as torchrun does
    if cluster.offline:
        own |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    implied = site.framework_variables(job.candidate) if job.variables is None else job.variables
    return {**own, **implied, **cluster.public_env, **site.caches, **variables_in(settings)}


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
