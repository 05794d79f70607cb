"""Profile a trial's settings with Nsight Systems, in a job that is never stored as a timing."""

import secrets
from collections.abc import Sequence

from nemo_tune.driver.chosen import choose
from nemo_tune.driver.result import failure_of
from nemo_tune.errors import InputError
from nemo_tune.launch import Job, write_scripts
from nemo_tune.spec import Spec


def profile(
    spec: Spec, number: int | None, steps: tuple[int, int], ranks: Sequence[int], dry_run: bool
) -> str:
    """Returns the job's folder, as the cluster sees it."""
    chosen = choose(spec, number, dry_run=dry_run)
    if outside := [rank for rank in ranks if rank not in range(chosen.candidate.gpus)]:
        raise InputError(
            f"--ranks: there is no rank {outside[0]}. Use 0 to {chosen.candidate.gpus - 1}."
        )
    label = f"{chosen.number:04}-{secrets.token_hex(3)}"
    details = {
        "prepared": chosen.prepared,
        "steps": steps[1] + 2,
        "profile": {"start_step": steps[0], "end_step": steps[1], "ranks": list(ranks)},
    }
    job = Job(
        spec.job_name(f"profile-{label}"), f"profiles/{label}", chosen.candidate, details=details
    )
    if dry_run:
        write_scripts(chosen.site, job)
        return str(spec.output_folder / job.folder)
    with chosen.monitor as monitor:
        watch = monitor.run(job)
    if watch.status.exit_code != 0:
        raise failure_of("The profile's job", watch, spec)
    return chosen.site.folder(job)
