"""The long run: experiments of one seed each, as chains of jobs that resume from each other."""

import dataclasses
import json
import logging
import secrets
from functools import partial
from pathlib import Path

from nemo_tune.driver.result import failure_of
from nemo_tune.errors import InputError
from nemo_tune.frameworks.worker.job import Action, Training
from nemo_tune.launch import Job
from nemo_tune.launch.batch_script import DEFAULT_TIME_LIMIT_S, batch_script
from nemo_tune.launch.host import Host
from nemo_tune.launch.slurm import SlurmLauncher
from nemo_tune.spec import Spec
from nemo_tune.tasks.trial_launch import TrialLaunch, trial_launch

logger = logging.getLogger(__name__)

# A job that has failed for good cancels the rest of its chain. One that Slurm ends, at its time
# limit for instance, does not: the next goes on from the last checkpoint.
_GIVE_UP = """\
give_up() {{
  (( ${{exitcode:-0}} && ${{SLURM_RESTART_COUNT:-0}} >= {retries} )) || return
  [ "$(squeue -h -j "$SLURM_JOB_ID" -o %T)" = RUNNING ] || return
  for name in {later}; do scancel --user="$(id -un)" --name="$name"; done
}}
trap give_up EXIT"""


def train(spec: Spec, number: int | None, dry_run: bool) -> list[str]:
    """Returns what to print. Chains on Slurm are queued and need no driver; local ones run now."""
    launch = trial_launch(spec, number, dry_run=dry_run)
    if spec.workload.task == "pretrain" and not spec.workload.data.files:
        logger.warning("With no workload.data, this run has the recipe's own: usually mock data.")
    elif spec.workload.task != "pretrain" and not spec.workload.checkpoint:
        logger.warning(
            "With no workload.checkpoint, this run needs the recipe's own weights imported "
            "already, or has random ones if the study changes the model or its data."
        )
    start = spec.train.start_from
    if start and not dry_run and launch.site.missing([start]):
        raise spec.error(("train", "start_from"), f"{start} does not exist. Check the path.")
    folder = f"train/trial-{launch.number}"
    seeds = _seeds(spec, spec.output_folder / folder, record=not dry_run)
    label = "dry-run" if dry_run else f"launch-{secrets.token_hex(3)}"
    chains = {seed: _chain(launch, folder, label, seed) for seed in seeds}
    launcher = launch.monitor.launcher
    if isinstance(launcher, SlurmLauncher) and not dry_run:
        _refuse_if_queued(launcher, [job for chain in chains.values() for job in chain])

    lines = [f"Trial {launch.number}: {launch.candidate.settings}"]
    for seed, chain in chains.items():
        lines.append(f"Seed {seed}, with checkpoints in {chain[0].train.checkpoint_folder}")
        if isinstance(launcher, SlurmLauncher):
            lines += _queue(launch, launcher, chain, dry_run)
        else:
            lines += [_run_here(launch, job, dry_run) for job in chain]
    return lines


def _seeds(spec: Spec, folder: Path, record: bool) -> list[int]:
    """The study's own, then those that an earlier launch generated, then new ones."""
    file, wanted = folder / "seeds.json", spec.train.experiments
    recorded = json.loads(file.read_text()) if file.exists() else []
    seeds = list(dict.fromkeys([*spec.train.seeds, *recorded]))
    while len(seeds) < wanted:
        seeds = list(dict.fromkeys([*seeds, secrets.randbelow(2**30) + 1]))
    if record:
        Host().write(
            str(folder), {file.name: json.dumps(seeds[: max(wanted, len(recorded))]).encode()}
        )
    return seeds[:wanted]


def _chain(launch: TrialLaunch, folder: str, label: str, seed: int) -> list[Job]:
    spec, plan = launch.site.spec, launch.site.spec.train
    limit_s = plan.time or spec.cluster.time
    if launch.monitor.launcher.queues_jobs:
        limit_s = limit_s or DEFAULT_TIME_LIMIT_S
    checkpoints = plan.checkpoint_folder or f"{launch.site.root}/{folder}/checkpoints"
    names = {field.name for field in dataclasses.fields(Training)} - {"checkpoint_folder"}
    training = Training(
        **plan.model_dump(include=names),
        checkpoint_folder=f"{checkpoints}/seed-{seed}",
        # The rest of the limit is for the container's start, before the worker's clock runs.
        max_time_s=limit_s and limit_s - min(limit_s // 2, 900),
    )
    return [
        Job(
            name=spec.job_name(f"train-{launch.number}-{seed}-{index}"),
            folder=f"{folder}/{label}/seed-{seed}/job-{index}",
            candidate=launch.candidate,
            action=Action.TRAIN,
            prepared=launch.prepared,
            seed=seed,
            train=training,
            time_limit_s=limit_s,
        )
        for index in range(1, plan.jobs + 1)
    ]


def _refuse_if_queued(launcher: SlurmLauncher, jobs: list[Job]) -> None:
    """Two chains must never write one checkpoint folder."""
    queue = launcher.queue([job.name for job in jobs]).values()
    if active := [job_id for job_id, status in queue if status.state != "ended"]:
        raise InputError(
            f"This run is already in the queue. Wait for it, or `scancel {' '.join(active)}`."
        )


def _queue(
    launch: TrialLaunch, launcher: SlurmLauncher, chain: list[Job], dry_run: bool
) -> list[str]:
    site, retries, lines = launch.site, launch.site.spec.train.retries, []
    after: list[str] = []
    for index, job in enumerate(chain):
        setup = _GIVE_UP.format(retries=retries, later=" ".join(j.name for j in chain[index + 1 :]))
        script = batch_script(site, job, setup=setup, retries=retries)
        if dry_run:
            launcher.write(job, script)
            lines.append(f"  written: {site.spec.output_folder / job.folder}")
        else:
            job_id = launch.monitor.retry.until_done(
                partial(launcher.submit_script, job, script, after)
            )
            after = [f"--dependency=afterany:{job_id}"]
            lines.append(f"  job {job_id}: {site.folder(job)}")
    return lines


def _run_here(launch: TrialLaunch, job: Job, dry_run: bool) -> str:
    spec = launch.site.spec
    if dry_run:
        launch.monitor.launcher.write(job)
        return f"  written: {launch.site.folder(job)}"
    for retry in range(spec.train.retries + 1):
        attempt = dataclasses.replace(job, folder=f"{job.folder}-retry-{retry}") if retry else job
        logger.info(f"Training in {launch.site.folder(attempt)}")
        with launch.monitor as monitor:
            watch = monitor.run(attempt)
        if watch.status.exit_code == 0:
            return f"  done: {launch.site.folder(attempt)}"
    raise failure_of("The training job", watch, spec)
