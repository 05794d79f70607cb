"""Profile a trial's settings with Nsight Systems, in a job that is never stored as a timing."""

import secrets
from collections.abc import Sequence

from nemo_tune.errors import InputError
from nemo_tune.frameworks.worker.job import Profile
from nemo_tune.launch import Job
from nemo_tune.run.result import failure_of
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
    label = f"{launch.number:04}-{secrets.token_hex(3)}"
    job = Job(
        spec.job_name(f"profile-{label}"),
        f"profiles/{label}",
        launch.candidate,
        prepared=launch.prepared,
        steps=steps[1] + 2,
        profile=Profile(*steps, list(ranks)),
    )
    if dry_run:
        launch.monitor.launcher.write(job)
        return str(spec.output_folder / job.folder)
    with launch.monitor as monitor:
        watch = monitor.run(job)
    if watch.status.exit_code != 0:
        raise failure_of("The profile's job", watch, spec)
    return launch.site.folder(job)
