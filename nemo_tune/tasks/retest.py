"""Measure a study's winner again, under a changed study file, and store nothing."""

import dataclasses
import logging
import secrets

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space
from nemo_tune.launch import Site, launcher_for
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.report.comparison import require_comparable
from nemo_tune.report.findings import winner_of
from nemo_tune.run.monitor import Monitor
from nemo_tune.run.preparation import Preparation, require_inputs
from nemo_tune.run.result import concluded, planned
from nemo_tune.run.study import require_secrets, without_secrets
from nemo_tune.run.trials import trial_job
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, StoredStudy, StudyState

logger = logging.getLogger(__name__)


def retest(spec: Spec, study: StoredStudy) -> StoredStudy:
    """Returns a study in memory, whose winner is the new job, to compare with the stored one."""
    winner, spec = winner_of(study), study.as_begun(spec)
    is_same_recipe = spec.workload.recipe == study.state.spec["workload"]["recipe"]
    state = StudyState(
        uid=secrets.token_hex(3),  # so that its jobs are not those of a driver that may be running
        spec=without_secrets(spec),
        expert_defaults=spec.expert_defaults,
        description=study.state.description if is_same_recipe else None,
    )
    space = build_space(spec, description=state.description)
    candidate = space.candidate(winner.settings)
    again = StoredStudy(f"{study.name} (retest)", state, [])
    require_comparable(study, dataclasses.replace(again, records=[planned(candidate)]))
    if rejection := space.rejection(candidate):
        raise InputError(f"The winner is no longer valid: {rejection.message}. Undo that change.")
    require_secrets(spec)
    require_inputs(site := Site(spec))
    logger.info(f"Measuring trial {winner.number} again: {winner.settings}")
    with Monitor(spec, launcher_for(site, space)) as monitor:
        Preparation(site, monitor, again).run()
        for _ in range(spec.cluster.max_retries + 1):
            again.records.append(record := _measured(again, candidate, monitor))
            if record.blame != Blame.CLUSTER:
                break
    if record.outcome != Outcome.OK:
        raise StudyError(f"The retest failed: {record.reason}\n{record.advice}\nLog: {record.log}")
    logger.info(f"Log: {record.log}")
    return again


def _measured(again: StoredStudy, candidate: Candidate, monitor: Monitor) -> Record:
    record = dataclasses.replace(planned(candidate), number=len(again.records))
    job = trial_job(monitor.spec, again, record, candidate)
    watch = monitor.run(dataclasses.replace(job, folder=job.folder.replace("trials", "retests")))
    record = concluded(record, watch, monitor.spec)
    return dataclasses.replace(record, values=(record.step_time_s,) if record.step_time_s else None)
