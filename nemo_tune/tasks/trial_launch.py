"""A stored trial's settings, made ready to run outside the study: to train, or to profile."""

import dataclasses
import logging
import secrets
from dataclasses import dataclass

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch import Site, launcher_for
from nemo_tune.run.monitor import Monitor
from nemo_tune.run.preparation import Preparation, require_inputs
from nemo_tune.run.study import require_secrets
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, StoredStudy, read_study

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialLaunch:
    number: int
    candidate: Candidate
    prepared: dict[str, str]
    site: Site
    monitor: Monitor


def record_numbered(study: StoredStudy, number: int) -> Record:
    if number not in range(len(study.records)):
        raise InputError(f"There is no trial {number}. The study has {len(study.records)}, from 0.")
    return study.records[number]


def trial_launch(spec: Spec, number: int | None, *, dry_run: bool = False) -> TrialLaunch:
    """The numbered trial, or the winner. The study file may name other data than was tuned on."""
    if Action.TRAIN not in framework_of(spec).actions or spec.cluster.table:
        fix = "For a command, `nemo-tune export --format overrides` prints the winner's."
        raise spec.error(("workload",), f"only a recipe that really runs can be launched so. {fix}")
    study = read_study(spec)
    spec = study.as_begun(spec)
    if number is None:
        if not study.winner:
            raise StudyError("The study has no winner. Run `nemo-tune optimize`, or give --trial.")
        number = study.winner.number
    record = record_numbered(study, number)
    space = build_space(spec, description=study.state.description)
    candidate = space.candidate(record.settings)
    if rejection := space.rejection(candidate):
        raise InputError(
            f"Trial {record.number} is not valid: {rejection.message}. Choose another."
        )
    if record.gpus and record.gpus != candidate.gpus:
        logger.warning(
            f"Trial {record.number} ran on {record.gpus} GPUs, and this run has {candidate.gpus}. "
            "Other settings may be faster here."
        )
    site = Site(spec, connect=not dry_run)
    monitor = Monitor(spec, launcher_for(site, space))
    if dry_run:
        return TrialLaunch(record.number, candidate, site.prepared_folders(), site, monitor)
    require_secrets(spec)
    require_inputs(site)
    # A study of its own, so that its jobs' names are not those of a driver that may be running.
    state = dataclasses.replace(study.state, uid=secrets.token_hex(3))
    with monitor:
        Preparation(site, monitor, scratch := StoredStudy(study.name, state, [])).run()
    return TrialLaunch(record.number, candidate, scratch.state.prepared, site, monitor)
