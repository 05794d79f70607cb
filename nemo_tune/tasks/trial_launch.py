"""A stored trial's settings, made ready to run outside the study: to train, or to profile."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch import Site
from nemo_tune.run.monitor import Monitor
from nemo_tune.run.preparation import require_inputs
from nemo_tune.run.side import side_trials
from nemo_tune.run.trials import Trials
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Ledger, Record, StoredStudy, StudyState, read_study
from nemo_tune.tasks.again import as_measured

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrialLaunch:
    number: int
    candidate: Candidate
    variables: dict[str, str]
    space: Space
    site: Site
    state: StudyState  # with the folders that are prepared for it
    monitor: Monitor  # for jobs that no later command adopts


def record_numbered(study: StoredStudy, number: int) -> Record:
    if number not in range(len(study.records)):
        raise InputError(f"There is no trial {number}. The study has {len(study.records)}, from 0.")
    return study.records[number]


def trial_launch(
    spec: Spec,
    number: int | None,
    *,
    dry_run: bool = False,
    check: Callable[[StoredStudy], object] | None = None,
) -> TrialLaunch:
    """The numbered trial, or the winner. The study file may name other data than was tuned on.

    `check` may refuse it before any job prepares it.
    """
    if Action.TRAIN not in framework_of(spec).actions or spec.cluster.table:
        fix = "For a command, `nemo-tune export --format overrides` prints the winner's."
        raise spec.error(("workload",), f"only a recipe that really runs can be launched so. {fix}")
    study = read_study(spec)
    spec = study.resumed(spec)
    if number is None:
        if not study.winner:
            raise StudyError("The study has no winner. Run `nemo-tune optimize`, or give --trial.")
        number = study.winner.number
    record = record_numbered(study, number)
    space = build_space(spec, description=study.state.description)
    candidate, variables = as_measured(study, record, space)
    if rejection := space.rejection(candidate):
        raise InputError(f"Trial {number} is not valid: {rejection.message}. Choose another.")
    if record.gpus and record.gpus != candidate.gpus:
        logger.warning(
            f"Trial {record.number} ran on {record.gpus} GPUs, and this run has {candidate.gpus}. "
            "Other settings may be faster here."
        )
    if check:
        check(study)
    site = Site(spec, connect=not dry_run)
    state = StudyState(description=study.state.description)
    if dry_run:
        state = replace(state, prepared=site.prepared_folders())
        trials = Trials(space, site, Ledger(StoredStudy(spec.name, state, [])))
    else:
        require_inputs(site)
        with side_trials(space, site, "preparation", known=state) as trials:
            trials.preparation.run()
    return TrialLaunch(
        record.number, candidate, variables, space, site, trials.study.state, trials.monitor
    )
