"""The long run: experiments of one seed each, as chains of jobs that resume from each other."""

import dataclasses
import json
import logging
import secrets
from functools import partial
from pathlib import Path

from nemo_tune.digest import digest
from nemo_tune.errors import InputError
from nemo_tune.frameworks.worker.job import Action, Training
from nemo_tune.launch import Job
from nemo_tune.launch.host import Host
from nemo_tune.launch.job import Link
from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.run.result import failure_of
from nemo_tune.spec import Spec
from nemo_tune.tasks.checkpoint_claim import Claim, guard
from nemo_tune.tasks.trial_launch import TrialLaunch, trial_launch

logger = logging.getLogger(__name__)


def train(spec: Spec, number: int | None, dry_run: bool) -> list[str]:
    """Returns what to print. Chains on Slurm are queued and need no driver; local ones run now."""
    launch = trial_launch(spec, number, dry_run=dry_run)
    if spec.workload.task == "pretrain" and not spec.workload.data.files:
        logger.warning("With no workload.data, this run has the recipe's own: usually mock data.")
    elif spec.workload.task != "pretrain" and not spec.workload.checkpoint:
        logger.warning(
            "With no workload.checkpoint, this run needs the recipe's own weights in place "
            "already. If the study changes the model or its data, it has random ones."
        )
    start = spec.train.start_from
    if start and not dry_run and launch.site.missing([start]):
        raise spec.error(("train", "start_from"), f"{start} does not exist. Check the path.")
    seeds = _seeds(spec, spec.output_folder / _folder(launch), record=not dry_run)
    label = "dry-run" if dry_run else f"launch-{secrets.token_hex(3)}"
    labels = dict.fromkeys(seeds, label) if dry_run else _labels(launch, seeds, label)
    lines = [f"Trial {launch.number}: {launch.candidate.settings}"]
    for seed in seeds:
        chain, checkpoints = _chain(launch, labels[seed], seed), _checkpoint_folder(launch, seed)
        lines.append(f"Seed {seed}, with checkpoints in {checkpoints}")
        if dry_run:
            lines += [_write(launch, job) for job in chain]
        elif not launch.monitor.launcher.queues_jobs:
            lines += [_run_here(launch, job, label) for job in chain]
        else:
            claim = Claim.of(launch.site, labels[seed], _plan(launch), chain)
            claim.write(launch.site, checkpoints)
            lines += _queue(launch, chain)
    return lines


def _labels(launch: TrialLaunch, seeds: list[int], new: str) -> dict[int, str]:
    """Each seed's launch: the new one, or an earlier one of this same run that is under way. If
    that was interrupted, submitting its chain again adds only the jobs that it lacks."""
    launcher, labels, lacks_jobs = launch.monitor.launcher, {}, False
    for seed in seeds:
        claim = Claim.read(launch.site, _checkpoint_folder(launch, seed))
        is_same_run = claim is not None and claim.plan == _plan(launch)
        if claim and is_same_run and launcher.queues_jobs and _writers(launch, seed):
            last = _chain(launch, claim.label, seed)[-1]
            labels[seed] = claim.label
            lacks_jobs |= not launch.monitor.retry.until_done(partial(launcher.find, last))
        else:
            _refuse_writers(launch, seed)
            labels[seed], lacks_jobs = new, True
    if not lacks_jobs:
        ids = " ".join(job_id for seed in seeds for job_id in _writers(launch, seed))
        raise InputError(f"This run is already in the queue. Wait for it, or `scancel {ids}`.")
    return labels


def _writers(launch: TrialLaunch, seed: int) -> list[str]:
    """The ids of the jobs that write this seed's checkpoints, or wait to."""
    claim = Claim.read(launch.site, _checkpoint_folder(launch, seed))
    if not claim:
        return []
    return launch.monitor.retry.until_done(partial(launch.monitor.launcher.active, claim.jobs))


def _refuse_writers(launch: TrialLaunch, seed: int) -> None:
    if ids := _writers(launch, seed):
        cancel = "scancel" if launch.monitor.launcher.queues_jobs else "kill"
        raise InputError(
            f"Another run is already writing to {_checkpoint_folder(launch, seed)}. Wait for it, "
            f"or `{cancel} {' '.join(ids)}`, or give another train.checkpoint_folder."
        )


def _plan(launch: TrialLaunch) -> str:
    spec = launch.site.spec
    chain = spec.train.model_dump(exclude={"experiments", "seeds"})
    workload = spec.workload.model_dump(mode="json")
    return digest([launch.site.root, launch.number, launch.candidate.gpus, workload, chain])


def _folder(launch: TrialLaunch) -> str:
    return f"train/trial-{launch.number}"


def _checkpoint_folder(launch: TrialLaunch, seed: int) -> str:
    given = launch.site.spec.train.checkpoint_folder
    return f"{given or f'{launch.site.root}/{_folder(launch)}/checkpoints'}/seed-{seed}"


def _seeds(spec: Spec, folder: Path, record: bool) -> list[int]:
    """The study's own, then those that an earlier launch generated, then new ones."""
    file, wanted = folder / "seeds.json", spec.train.experiments
    recorded = json.loads(file.read_text()) if file.exists() else []
    seeds = list(dict.fromkeys([*spec.train.seeds, *recorded]))
    while len(seeds) < wanted:
        seeds = list(dict.fromkeys([*seeds, secrets.randbelow(2**30) + 1]))
    if record:
        kept = seeds[: max(wanted, len(recorded))]
        Host().write(str(folder), {file.name: json.dumps(kept).encode()})
    return seeds[:wanted]


def _chain(launch: TrialLaunch, label: str, seed: int) -> list[Job]:
    spec, plan = launch.site.spec, launch.site.spec.train
    limit_s = plan.time or spec.cluster.time
    if launch.monitor.launcher.queues_jobs:
        limit_s = limit_s or DEFAULT_TIME_LIMIT_S
    names = {field.name for field in dataclasses.fields(Training)} - {"checkpoint_folder"}
    training = Training(
        **plan.model_dump(include=names),
        checkpoint_folder=_checkpoint_folder(launch, seed),
        # The rest of the limit is for the container's start, before the worker's clock runs.
        max_time_s=limit_s and limit_s - min(limit_s // 2, 900),
    )
    job_names = [
        spec.job_name(f"train-{launch.number}-{seed}-{index}-{label}")
        for index in range(1, plan.jobs + 1)
    ]
    return [
        Job(
            name=name,
            folder=f"{_folder(launch)}/{label}/seed-{seed}/job-{index}",
            candidate=launch.candidate,
            action=Action.TRAIN,
            prelude=(guard(training.checkpoint_folder, label),),
            link=Link(plan.retries, followers=tuple(job_names[index:])),
            prepared=launch.state.prepared,
            seed=seed,
            train=training,
            time_limit_s=limit_s,
        )
        for index, name in enumerate(job_names, start=1)
    ]


def _write(launch: TrialLaunch, job: Job) -> str:
    launch.monitor.launcher.write(job)
    return f"  written: {launch.site.spec.output_folder / job.folder}"


def _queue(launch: TrialLaunch, chain: list[Job]) -> list[str]:
    lines, job_id = [], None
    for job in chain:
        linked = dataclasses.replace(job, after=job_id)
        job_id = launch.monitor.retry.until_done(partial(launch.monitor.launcher.submit, linked))
        lines.append(f"  job {job_id}: {launch.site.folder(job)}")
    return lines


def _run_here(launch: TrialLaunch, job: Job, label: str) -> str:
    spec = launch.site.spec
    for retry in range(spec.train.retries + 1):
        attempt = dataclasses.replace(job, folder=f"{job.folder}-retry-{retry}") if retry else job
        _refuse_writers(launch, job.seed)  # one may have come while earlier jobs trained
        Claim.of(launch.site, label, "", [attempt]).write(launch.site, job.train.checkpoint_folder)
        logger.info(f"Training in {launch.site.folder(attempt)}")
        with launch.monitor as monitor:
            watch = monitor.run(attempt)
        if watch.status.exit_code == 0:
            return f"  done: {launch.site.folder(attempt)}"
    raise failure_of("The training job", watch, spec)
