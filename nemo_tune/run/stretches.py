"""Run the jobs of `verify`, and read their loss curves."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

from nemo_tune.frameworks.worker.job import EXPORTED_FILE, Action, Stretch
from nemo_tune.launch import LOG, Job
from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.measure import Fault, fault
from nemo_tune.outcomes import Blame
from nemo_tune.policy.blame import HANGS
from nemo_tune.run.masking import redacted
from nemo_tune.run.monitor import Watch
from nemo_tune.run.result import failure_of, fault_of
from nemo_tune.run.trials import Trials
from nemo_tune.space.candidate import Candidate
from nemo_tune.verify.curves import Curve, curve_of
from nemo_tune.verify.verdict import Run

logger = logging.getLogger(__name__)

_SLOWER_BY = 1.5  # than a trial: the router is real, and so is the data
_TIME_TO_SAVE_S = 600


@dataclass(frozen=True)
class Subject:
    """What is run: the export, or what it is compared with."""

    candidate: Candidate
    text: str
    variables: dict[str, str] | None = None


@dataclass(frozen=True)
class Ended:
    watch: Watch
    curve: Curve
    fault: Fault | None
    log: Path

    @property
    def checkpoints(self) -> str:
        return self.watch.job.stretch.save if self.watch.job.stretch else ""

    def figures(self) -> Run:
        curve, validation = self.curve, self.curve.validation_loss
        return Run(
            steps=list(curve.losses),
            losses=list(curve.losses.values()),
            step_time_s=curve.step_time_s,
            peak_memory_gb=self.watch.log.peak_memory_gb,
            validation_loss=validation if math.isfinite(validation or 0) else None,
            log=str(self.log),
        )


class Stretches:
    def __init__(self, trials: Trials) -> None:
        self._trials, self._site, self._spec = trials, trials.site, trials.site.spec
        self.gpu_hours = 0.0

    def run(
        self, label: str, subject: Subject, stretch: Stretch, seconds: float, saves: bool = False
    ) -> Ended:
        """Raises StudyError where the cluster is at fault each time, since that proves nothing.

        `seconds` is an estimate of its length.
        """
        for attempt in range(self._spec.cluster.max_retries + 1):
            job = self._job(f"{label}-{attempt}" if attempt else label, subject, seconds)
            job = self._with_stretch(job, replace(stretch, text=subject.text), saves)
            logger.info(f"Verifying: {label}, to step {stretch.steps}.")
            ended = self._ended(self._trials.monitor.run(job, adopt=True))
            self.gpu_hours += ended.watch.gpu_hours
            cause = ended.fault and ended.fault.cause
            if cause and cause.name == "time_limit":
                break
            if not cause or cause.blame != Blame.CLUSTER:
                return ended
        if cause and cause.name in HANGS:
            return ended
        raise failure_of("A job of the verification", ended.watch, self._spec)

    def _job(self, label: str, subject: Subject, seconds: float) -> Job:
        needed_s = int(_SLOWER_BY * seconds) + _TIME_TO_SAVE_S
        is_longer = needed_s > (self._spec.cluster.time or DEFAULT_TIME_LIMIT_S)
        return self._trials.job(
            f"verify-{label}",
            action=Action.VERIFY,
            candidate=subject.candidate,
            variables=subject.variables,
            time_limit_s=needed_s if is_longer else None,
            seed=0,  # the file's own
        )

    def _with_stretch(self, job: Job, stretch: Stretch, saves: bool) -> Job:
        folder, text = self._site.folder(job), stretch.text
        recipe_file = self._spec.workload.recipe_file
        if recipe_file and self._spec.cluster.ssh:  # the cluster has only the job's copy
            text = text.replace(recipe_file, f"{folder}/code/{Path(recipe_file).name}")
        if Action.TRAIN in self._site.framework.actions:
            files = {EXPORTED_FILE: text.encode()}
            self._trials.monitor.retry.until_done(lambda: self._site.write(job, files))
        return replace(job, stretch=replace(stretch, save=f"{folder}/checkpoints" * saves))

    def _ended(self, watch: Watch) -> Ended:
        log, curve = self._spec.output_folder / watch.job.folder / LOG, Curve()
        if log.exists():
            with log.open(errors="replace") as lines:
                curve = curve_of(lines)
        found = None
        if watch.mismatches:
            found = fault("void", "; ".join(watch.mismatches))
        elif watch.status.exit_code != 0 or watch.verdict:
            found = fault_of(watch, watch.log.fault)
        if found:
            found = Fault(found.cause, redacted(found.line, self._spec.cluster.secret_env()))
        return Ended(watch, curve, found, log)
