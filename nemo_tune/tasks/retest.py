"""Measure a study's winner again, under a changed study file, and store nothing."""

import logging

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.launch import Site
from nemo_tune.outcomes import Outcome
from nemo_tune.reports.comparison import require_comparable
from nemo_tune.reports.outcome import winner_of
from nemo_tune.run.preparation import require_inputs
from nemo_tune.run.result import planned
from nemo_tune.run.side import side_trials
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy, StudyState
from nemo_tune.tasks.again import as_measured

logger = logging.getLogger(__name__)


def retest(spec: Spec, study: StoredStudy) -> StoredStudy:
    """Returns a study in memory, whose winner is the new job, to compare with the stored one."""
    winner, spec = winner_of(study), study.resumed(spec)
    is_same_recipe = spec.workload.recipe == study.state.spec["workload"]["recipe"]
    is_same = is_same_recipe and not study.is_edited(framework_of(spec).code_digest())
    description = study.state.description if is_same else None
    space = build_space(spec, description=description)
    candidate, variables = as_measured(study, winner.records[0], space)
    name, state = (
        f"{study.name} (retest)",
        StudyState(spec=spec.public_dump(), description=description),
    )
    require_comparable(study, StoredStudy(name, state, [planned(candidate)]))
    if rejection := space.rejection(candidate):
        raise InputError(f"The winner is no longer valid: {rejection.message}. Undo that change.")
    site = Site(spec)
    require_inputs(site)
    logger.info(f"Measuring trial {winner.number} again: {winner.settings}")
    with side_trials(space, site, "retests", winner.resolved, state) as trials:
        trials.preparation.run()
        if not description and trials.study.state.description:
            space = build_space(spec, description=trials.study.state.description)
            candidate, variables = as_measured(study, winner.records[0], space)
        record = trials.measure(candidate, variables=variables)
    if record.outcome != Outcome.OK:
        raise StudyError(f"The retest failed: {record.reason}\n{record.advice}\nLog: {record.log}")
    logger.info(f"Log: {record.log}")
    return StoredStudy(name, trials.study.state, trials.study.records)
