"""Profile a trial's settings with Nsight Systems, in a job that is never stored as a timing."""

from collections.abc import Sequence
from typing import Any

from nemo_tune.errors import InputError
from nemo_tune.frameworks.worker.job import Profile
from nemo_tune.launch import Job
from nemo_tune.run.result import failure_of
from nemo_tune.run.side import side_trials
from nemo_tune.spec import Spec
from nemo_tune.tasks.trial_launch import trial_launch


def profile(
    spec: Spec, number: int | None, steps: tuple[int, int], ranks: Sequence[int], dry_run: bool
) -> str:
    """Returns the job's folder, as the cluster sees it."""
    launch = trial_launch(spec, number, dry_run=dry_run)
    if outside := [rank for rank in ranks if rank not in range(launch.candidate.gpus)]:
        raise InputError(
            f"--ranks: there is no rank {outside[0]}. Use 0 to {launch.candidate.gpus - 1}."
        )
    label, recorded = f"profile-{launch.number:04}", Profile(*steps, list(ranks))
    fields: dict[str, Any] = {
        "candidate": launch.candidate,
        "variables": launch.variables,
        "steps": steps[1] + 2,
        "profile": recorded,
    }
    if dry_run:
        job = Job(
            spec.job_name(label), f"profiles/{label}", prepared=launch.state.prepared, **fields
        )
        launch.monitor.launcher.write(job)
        return str(spec.output_folder / job.folder)
    with side_trials(launch.space, launch.site, "profiles", fields, launch.state) as trials:
        watch = trials.run(label, **fields)
    if watch.status.exit_code != 0:
        raise failure_of("The profile's job", watch, spec)
    return launch.site.folder(watch.job)
