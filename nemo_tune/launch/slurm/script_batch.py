"""The sbatch script of a job that runs the user's own: it asks Slurm for what theirs does."""

from shlex import quote

from nemo_tune.launch.job import LOG, Job
from nemo_tune.launch.site import Site
from nemo_tune.script import sbatch
from nemo_tune.script.copies import encoded


def script_batch(site: Site, job: Job, time: str, has_gres: bool, setup: str) -> bytes:
    """`setup` is bash that runs first."""
    script, cluster, folder = site.spec.script, site.spec.cluster, site.folder(job)
    gpus = cluster.gpus_per_node
    options = sbatch.for_trials(script.options_for(job.nodes, gpus))
    if any(name == "gres" or name.startswith("gpus") for name in cluster.sbatch):
        options = {k: v for k, v in options.items() if k != "gres" and not k.startswith("gpus")}
    elif not script.options and has_gres and not cluster.is_cpu:
        options["gpus-per-node"] = str(gpus)
    if "container-image" in options:  # the script itself runs in it
        mounts = [options.get("container-mounts"), f"{site.root}:{site.root}"]
        options["container-mounts"] = ",".join(map(str, filter(None, mounts)))
    if "export" in options:  # task.sh gives the values, which may be secrets
        names = [word.partition("=")[0] for word in str(options["export"]).split(",")]
        names = [name for name in names if name != "NONE"] + list(cluster.secret_env())
        options["export"] = ",".join(names) or "NONE"
    own = {
        "account": cluster.account or options.get("account"),
        "partition": cluster.partition or options.get("partition"),
        "job-name": job.name,
        "time": time,
        "output": f"{folder}/{LOG}",
        "open-mode": "append",
        "no-requeue": True,
    }
    given = {
        k: v
        for k, v in (options | own | cluster.sbatch).items()
        if v is not None and v is not False
    }
    directives = (
        f"--{name}" if value is True else f"--{name}={quote(str(value))}"
        for name, value in given.items()
    )
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        setup,
        f"bash {folder}/task.sh",
        "exitcode=$?",
        "exit $exitcode",
    ]
    return encoded("\n".join([*lines, ""]))
