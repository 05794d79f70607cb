"""The files of a job that runs a copy of the user's script."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from shlex import join, quote

from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.launch.host import Host, SshHost
from nemo_tune.launch.job import Job
from nemo_tune.launch.site import Site
from nemo_tune.script import copies, sbatch
from nemo_tune.script.reading import Script
from nemo_tune.space.settings import variables_in
from nemo_tune.spec.script import without_secrets

# The local launcher starts a task for each GPU, and the script starts its own.
_ONE_TASK = """\
[ "${RANK:-0}" = 0 ] || exit 0
unset RANK LOCAL_RANK GROUP_RANK NODE_RANK"""
_LOGIN = "export NEMO_TUNE_LOGIN=$SLURM_JOB_ID; unset SLURM_JOB_ID SLURM_JOBID"
# What the script wrote or printed may hold secrets, as with `env` or `set -x`. The log keeps its
# length, since the driver reads it by offsets.
_TIDY = """\
tidy() {
  rm -rf "$own/files"
  [ -n "$secrets" ] || return
  for name in $secrets; do
    value=${!name}
    [ ${#value} -lt 8 ] || echo "s/${value//[^[:alnum:]]/.}/${value//?/*}/g"
  done | sed -f - "$own/job.log" 1<>"$own/job.log"
}
trap tidy EXIT"""
_RUN = """\
mkdir -m 700 -p "$own/files" && chmod +x "$own"/entry.py "$own"/copies/* || exit
mkdir "$own/files/.node-${{SLURMD_NODENAME:-$HOSTNAME}}" && bash "$own/hardware.sh"
SLURM_SUBMIT_DIR=$PWD NEMO_TUNE_BATCH=1 {command}
status=$?
[ -s "$own/over" ] && exit "$(head -n 1 "$own/over")"
grep -qsE 'nemo-tune (error|result)|iteration' "$own/job.log" && exit $status
said=$(grep -v '^nemo-tune' "$own/job.log" | tail -n 1)
{in_own_files}
echo "nemo-tune error: the script ended with status $status before its program started: $said"
exit 2"""
# Bash names a line of a copy, and the user must mend the original.
_IN_OWN_FILES = """\
originals=({originals}) added_lines=({added_lines})
if [[ $said =~ ^"$own"/copies/([0-9]+)[.]sh:\\ line\\ ([0-9]+)(.*) ]]; then
  copy=${{BASH_REMATCH[1]}} line=${{BASH_REMATCH[2]}}
  said="${{originals[copy]}}: line $((line - added_lines[copy]))${{BASH_REMATCH[3]}}"
fi"""


def script_files(site: Site, job: Job, spec: JobSpec, hardware: Sequence[str]) -> dict[str, bytes]:
    """`hardware` is bash that tells of a node's GPUs. The entry point runs it on other nodes."""
    script, folder, home = site.spec.script, site.folder(job), _home(site, job)
    texts, public = dict(script.texts), spec
    if spec.stretch:  # its text may hold secrets, as the script does
        texts[script.path] = spec.stretch.text
        public = replace(spec, stretch=replace(spec.stretch, text=""))
    texts = {
        _moved(path, script.folder, home): without_secrets(text, script)
        for path, text in texts.items()
    }
    settings = job.candidate.resolved if job.candidate else {}
    implied = job.variables
    if implied is None:
        implied = site.framework_variables(job.candidate) if job.candidate else {}
    _keep_private(site, job)
    return {
        "task.sh": copies.encoded(_task_script(site, job, home)),
        "hardware.sh": "\n".join(
            [f"LOCAL_RANK=0 LOCAL_WORLD_SIZE={job.tasks_per_node}", *hardware]
        ).encode(),
        **copies.guarded_copies(
            texts, script.program, folder, site.root, script.walk.way, script.walk.route.markers
        ),
        **(_shipped(script, texts, home) if home == f"{folder}/code" else {}),
        **site.framework.entry_files(spec, job.candidate, {**implied, **variables_in(settings)}),
        "job.json": public.to_json().encode(),  # last: it shows that all are there
    }


def _keep_private(site: Site, job: Job) -> None:
    """The copies may be of files that only their owner reads, with secrets that we cannot tell."""
    places = {str(site.spec.output_folder / job.folder): Host()}
    if isinstance(site.host, SshHost):
        places[site.folder(job)] = site.host
    for folder, host in places.items():
        host.run(f"mkdir -p {quote(folder)} && chmod go-rwx {quote(folder)}")


def _task_script(site: Site, job: Job, home: str) -> str:
    script, folder = site.spec.script, site.folder(job)
    shebang = re.match(r"#!.*sh((?: +-[\w-]+)*)", script.texts[script.path])
    command = ["bash", *(shebang[1].split() if shebang else ()), f"{folder}/copies/0.sh"]
    command += copies.marked(script.arguments, script.program)
    added_lines = ("0" if text.startswith("#!") else "1" for text in script.texts.values())
    in_own_files = _IN_OWN_FILES.format(originals=join(script.texts), added_lines=join(added_lines))
    lines = [
        "#!/bin/bash",
        "# Runs the copy of the user's script, once.",
        *([_ONE_TASK, *_allocation(site, job)] if site.spec.cluster.executor == "local" else []),
        *_exports(copies.job_variables(script.options, script.path) | _environment(site)),
        *([_LOGIN] if script.walk.route.is_login else []),
        f"own={quote(folder)} secrets={quote(' '.join(site.spec.cluster.secret_env()))}",
        _TIDY,
        f"cd {quote(home)} || exit",
        _RUN.format(command=join(command), in_own_files=in_own_files),
    ]
    return without_secrets("\n".join([*lines, ""]), script)


def _home(site: Site, job: Job) -> str:
    """Where the script starts. Over SSH that is the folder of the same name, if there is one."""
    script, cluster = site.spec.script, site.spec.cluster
    if not cluster.ssh:
        return script.folder
    if "chdir" in cluster.sbatch:
        return str(cluster.sbatch["chdir"])
    return f"{site.folder(job)}/code" if site.missing([script.folder]) else script.folder


def _shipped(script: Script, texts: Mapping[str, str], home: str) -> dict[str, bytes]:
    """The files of the script's folder that we know it to use."""
    files = {path: copies.encoded(text) for path, text in texts.items()}
    if script.walk.program and os.path.isfile(script.walk.program):
        moved = _moved(script.walk.program, script.folder, home)
        files[moved] = Path(script.walk.program).read_bytes()
    inside = (path for path in files if path.startswith(f"{home}/"))
    return {f"code{path.removeprefix(home)}": files[path] for path in inside}


def _moved(path: str, folder: str, home: str) -> str:
    return home + path.removeprefix(folder) if Path(path).is_relative_to(folder) else path


def _allocation(site: Site, job: Job) -> list[str]:
    """Outside an allocation, the script still expects Slurm's variables."""
    tasks = sbatch.tasks_per_node(site.spec.script.options)
    variables = copies.allocation_variables(1, job.tasks_per_node, tasks)
    return [f'[ -n "$SLURM_JOB_ID" ] || {line}' for line in _exports(variables)]


def _environment(site: Site) -> dict[str, str]:
    cluster = site.spec.cluster
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"} if cluster.offline else {}
    return offline | cluster.public_env


def _exports(variables: Mapping[str, str]) -> list[str]:
    return ["export " + " ".join(f"{name}={quote(value)}" for name, value in variables.items())]
