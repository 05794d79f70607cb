"""A stored trial's settings, made ready to run outside the study: to train, or to profile."""

import dataclasses
import logging
import secrets
from dataclasses import dataclass

from nemo_tune.driver.monitor import Monitor
from nemo_tune.driver.patience import Patience
from nemo_tune.driver.preparation import Preparation, prepared_folders, require_inputs
from nemo_tune.driver.study import require_secrets
from nemo_tune.errors import InputError, StudyError
from nemo_tune.launch import Site, launcher_for
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, StoredStudy, read_study

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chosen:
    number: int
    candidate: Candidate
    prepared: dict[str, str]
    site: Site
    monitor: Monitor


def record_numbered(study: StoredStudy, number: int) -> Record:
    if number not in range(len(study.records)):
        raise InputError(f"There is no trial {number}. The study has {len(study.records)}, from 0.")
    return study.records[number]


def choose(spec: Spec, number: int | None, *, dry_run: bool = False) -> Chosen:
    """The numbered trial, or the winner. The study file may name other data than was tuned on."""
    if not spec.workload.recipe or spec.cluster.executor == "replay":
        fix = "For a command, `nemo-tune export --format overrides` prints the winner's."
        raise spec.error(("workload",), f"only a recipe that really runs can be launched so. {fix}")
    study = read_study(spec)
    if number is None:
        if not study.winner:
            raise StudyError("The study has no winner. Run `nemo-tune optimize`, or give --trial.")
        number = study.winner.number
    record = record_numbered(study, number)
    space = Space(spec, description=study.facts.description)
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
    monitor = Monitor(spec, launcher_for(site, space), Patience())
    facts = dataclasses.replace(study.facts, uid=secrets.token_hex(3))
    if dry_run:
        facts.prepared = prepared_folders(site)
    else:
        require_secrets(spec)
        require_inputs(site)
        with monitor:
            Preparation(site, monitor, facts).run()
    return Chosen(record.number, candidate, facts.prepared, site, monitor)
