"""The long run: experiments of one seed each, as chains of jobs that resume from each other."""

import dataclasses
import json
import logging
import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nemo_tune.digest import digest
from nemo_tune.errors import InputError
from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.recipe_framework import RecipeFramework
from nemo_tune.frameworks.worker.job import Action, Training
from nemo_tune.launch import Job
from nemo_tune.launch.host import Host
from nemo_tune.launch.job import Link
from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.run.result import failure_of
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy
from nemo_tune.tasks.checkpoint_claim import Claim, guard
from nemo_tune.tasks.trial_launch import TrialLaunch, trial_launch

logger = logging.getLogger(__name__)


def train(spec: Spec, number: int | None, dry_run: bool) -> list[str]:
    """Returns what to print. Chains on Slurm are queued and need no driver; local ones run now."""
    launch = trial_launch(spec, number, dry_run=dry_run, check=partial(_check_data, spec, dry_run))
    if spec.workload.task != "pretrain" and not spec.workload.checkpoint:
        logger.warning(
            "With no workload.checkpoint, this run needs the recipe's own weights in place "
            "already. If the study changes the model or its data, it has random ones."
        )
    start = spec.train.start_from
    if start and not dry_run and launch.site.missing([start]):
        raise spec.error(("train", "start_from"), f"{start} does not exist. Check the path.")
    folder = f"train/trial-{launch.number}"
    seeds = _seeds(spec, spec.output_folder / folder, record=not dry_run)
    label = "dry-run" if dry_run else f"launch-{secrets.token_hex(3)}"
    experiments = [_Experiment(launch, folder, seed, label) for seed in seeds]
    if not dry_run:
        lacks_jobs = [experiment.take_up() for experiment in experiments]
        if not any(lacks_jobs):
            ids = " ".join(job_id for experiment in experiments for job_id in experiment.writers())
            raise InputError(f"This run is already in the queue. Wait for it, or `scancel {ids}`.")
    lines = [f"Trial {launch.number}: {launch.candidate.settings}"]
    for experiment in experiments:
        lines.append(f"Seed {experiment.seed}, with checkpoints in {experiment.checkpoints}")
        lines += experiment.write() if dry_run else experiment.start()
    return lines


def _check_data(spec: Spec, dry_run: bool, study: StoredStudy) -> None:
    """A long run on mock data learns nothing, at the full price."""
    workload, framework = spec.workload, framework_of(spec)
    asks_for_mock = "data" in workload.model_fields_set and not workload.data.model_fields_set
    if asks_for_mock or spec.cluster.is_cpu or not isinstance(framework, RecipeFramework):
        return
    if framework.trains_on_mock_data(study.state.description):
        key = "files" if workload.task == "pretrain" else "source"
        error = spec.error(
            ("workload", "data"),
            f"the long run would train on mock data. Give workload.data.{key}. "
            "If mock data is what you want, add --set workload.data=mock.",
        )
        if not dry_run:
            raise error
        logger.warning(f"Without --dry-run, this is refused. {error}")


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


class _Experiment:
    """One seed's chain of jobs. `label` names the launch that it belongs to."""

    def __init__(self, launch: TrialLaunch, folder: str, seed: int, label: str) -> None:
        self._launch, self._folder, self.seed, self._label = launch, folder, seed, label
        self._site, self._spec = launch.site, launch.site.spec
        self._launcher, self._retry = launch.monitor.launcher, launch.monitor.retry
        root = self._spec.train.checkpoint_folder or f"{launch.site.root}/{folder}/checkpoints"
        self.checkpoints = f"{root}/seed-{seed}"

    def take_up(self) -> bool:
        """Join an earlier launch of this same run that is under way, and refuse any other writer.

        Returns whether it lacks jobs, as one that was interrupted does.
        """
        claim = Claim.read(self._site, self.checkpoints)
        is_same_run = claim is not None and claim.plan == self._plan()
        if claim and is_same_run and self._launcher.queues_jobs and self.writers():
            self._label = claim.label
            return not self._retry.until_done(partial(self._launcher.find, self._chain()[-1]))
        self._refuse_writers()
        return True

    def writers(self) -> list[str]:
        """The ids of the jobs that write these checkpoints, or wait to."""
        claim = Claim.read(self._site, self.checkpoints)
        return self._retry.until_done(partial(self._launcher.active, claim.jobs)) if claim else []

    def write(self) -> Iterator[str]:
        for job in self._chain():
            self._launcher.write(job)
            yield f"  written: {self._spec.output_folder / job.folder}"

    def start(self) -> Iterator[str]:
        chain, job_id = self._chain(), None
        if not self._launcher.queues_jobs:
            yield from map(self._run_here, chain)
            return
        Claim.of(self._site, self._label, self._plan(), chain).write(self._site, self.checkpoints)
        for job in chain:
            linked = dataclasses.replace(job, after=job_id)
            job_id = self._retry.until_done(partial(self._launcher.submit, linked))
            yield f"  job {job_id}: {self._site.folder(job)}"

    def _run_here(self, job: Job) -> str:
        for retry in range(self._spec.train.retries + 1):
            folder = f"{job.folder}-retry-{retry}" if retry else job.folder
            attempt = dataclasses.replace(job, folder=folder)
            self._refuse_writers()  # one may have come while earlier jobs trained
            Claim.of(self._site, self._label, "", [attempt]).write(self._site, self.checkpoints)
            logger.info(f"Training in {self._site.folder(attempt)}")
            with self._launch.monitor as monitor:
                watch = monitor.run(attempt)
            if watch.status.exit_code == 0:
                return f"  done: {self._site.folder(attempt)}"
        raise failure_of("The training job", watch, self._spec)

    def _refuse_writers(self) -> None:
        if ids := self.writers():
            cancel = "scancel" if self._launcher.queues_jobs else "kill"
            raise InputError(
                f"Another run is already writing to {self.checkpoints}. Wait for it, "
                f"or `{cancel} {' '.join(ids)}`, or give another train.checkpoint_folder."
            )

    def _plan(self) -> str:
        chain = self._spec.train.model_dump(exclude={"experiments", "seeds"})
        workload, launch = self._spec.workload.model_dump(mode="json"), self._launch
        return digest([self._site.root, launch.number, launch.candidate.gpus, workload, chain])

    def _chain(self) -> list[Job]:
        spec, plan, launch, label = self._spec, self._spec.train, self._launch, self._label
        limit_s = plan.time or spec.cluster.time
        if self._launcher.queues_jobs:
            limit_s = limit_s or DEFAULT_TIME_LIMIT_S
        keys = {field.name for field in dataclasses.fields(Training)} - {"checkpoint_folder"}
        training = Training(
            **plan.model_dump(include=keys),
            checkpoint_folder=self.checkpoints,
            # The rest of the limit is for the container's start, before the worker's clock runs.
            max_time_s=limit_s and limit_s - min(limit_s // 2, 900),
        )
        stem = f"train-{launch.number}-{self.seed}"
        names = [spec.job_name(f"{stem}-{index}-{label}") for index in range(1, plan.jobs + 1)]
        return [
            Job(
                name=name,
                folder=f"{self._folder}/{label}/seed-{self.seed}/job-{index}",
                candidate=launch.candidate,
                variables=launch.variables,
                action=Action.TRAIN,
                prelude=(guard(self.checkpoints, label),),
                link=Link(plan.retries, followers=tuple(names[index:])),
                prepared=launch.state.prepared,
                seed=self.seed,
                train=training,
                time_limit_s=limit_s,
            )
            for index, name in enumerate(names, start=1)
        ]
