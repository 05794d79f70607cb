"""The trials that run: each a stored record and a watched job."""

import dataclasses
import logging
from collections.abc import Callable

from nemo_tune.driver.monitor import Monitor, Watch
from nemo_tune.driver.result import CustomObjective, concluded, scored
from nemo_tune.launch import Job
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, Store, StoredStudy

logger = logging.getLogger(__name__)


def trial_folder(study: StoredStudy, record: Record) -> str:
    return f"trials/{record.number:04}-{study.state.uid}"


def trial_job(spec: Spec, study: StoredStudy, record: Record, candidate: Candidate) -> Job:
    return Job(
        name=spec.job_name(f"{record.number:04}-{study.state.uid}"),
        folder=trial_folder(study, record),
        candidate=candidate,
        prepared=study.state.prepared,
        time_limit_s=record.time_limit_s,
        avoid=tuple(dict.fromkeys(node for r in study.records for node in r.suspect_nodes)),
    )


def outcome_line(record: Record) -> str:
    result = f"{record.step_time_s:.4g} s a step" if record.step_time_s else record.reason
    return f"Trial {record.number} {record.outcome}: {result}"


class Trials:
    def __init__(
        self,
        store: Store,
        monitor: Monitor,
        objective: CustomObjective | None = None,
        on_update: Callable[[StoredStudy], object] | None = None,
    ) -> None:
        self._store, self._monitor, self._objective = store, monitor, objective
        self._on_update = on_update
        self.running: dict[int, Watch] = {}

    def adopt(self, space: Space) -> None:
        """Watch the trials that an earlier driver left running."""
        for record in self._store.study.records:
            if record.outcome == Outcome.RUNNING and record.number not in self.running:
                logger.info(f"Trial {record.number} adopted: {record.settings}")
                self._watch(record, space.candidate(record.resolved), adopt=True)

    def start(self, record: Record, candidate: Candidate, space: Space) -> None:
        """The trial is stored before its job is submitted, so no job is ever unknown."""
        record = self._store.add(record, space.choices)
        role = "" if record.role == Role.SEARCH else f" ({record.role})"
        logger.info(f"Trial {record.number} launched{role}: {record.settings}")
        self._watch(record, candidate, adopt=False)

    def submit(self) -> bool:
        """Whether every trial now has a job."""
        self._monitor.submit()
        for number, watch in self.running.items():
            record = self._store.study.records[number]
            if watch.job_id and watch.job_id != record.job_id:
                self._store.update(dataclasses.replace(record, job_id=watch.job_id))
        return all(watch.job_id for watch in self.running.values())

    def finish(self, ended: list[Watch]) -> None:
        spec, study = self._monitor.spec, self._store.study
        for number, watch in list(self.running.items()):
            if any(watch is each for each in ended):
                record = concluded(study.records[number], watch, spec)
                self._store.update(record := scored(record, spec, self._objective))
                del self.running[number]
                logger.info(outcome_line(record))
                if self._on_update:
                    self._on_update(study)

    def _watch(self, record: Record, candidate: Candidate, adopt: bool) -> None:
        job = trial_job(self._monitor.spec, self._store.study, record, candidate)
        self.running[record.number] = self._monitor.add(job, adopt=adopt)
