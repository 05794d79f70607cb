"""The trials that run: each a stored record and a watched job."""

import dataclasses
import logging
from collections.abc import Callable, Iterable

from nemo_tune.launch import Job
from nemo_tune.measure import CAUSES
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.policy.blame import HANGS, weighed
from nemo_tune.policy.scheduler import Launch
from nemo_tune.run.monitor import Monitor, Watch
from nemo_tune.run.objective import CustomObjective, scored
from nemo_tune.run.result import concluded, planned
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, Store, StoredStudy

logger = logging.getLogger(__name__)


def trial_folder(study: StoredStudy, record: Record) -> str:
    return f"trials/{record.number:04}-{study.state.uid}"


def trial_job(
    spec: Spec, study: StoredStudy, record: Record, candidate: Candidate, slow: Iterable[str] = ()
) -> Job:
    """It avoids slow and failed nodes, and those that may have been unfair to these settings."""
    own = (r for r in study.records if r.resolved == record.resolved)
    unfair = (r for r in own if r.is_unproved or r.cause in HANGS or record.role == Role.RECHECK)
    suspects: dict[str, None] = {}
    for earlier in study.records:
        if earlier.outcome == Outcome.OK:  # a node that has since run a whole window has recovered
            suspects = {node: None for node in suspects if node not in earlier.nodes}
        suspects |= dict.fromkeys(earlier.suspect_nodes)
    bad = dict.fromkeys([*slow, *reversed(suspects)])
    doubted = dict.fromkeys(node for r in unfair for node in r.nodes if node not in bad)
    return Job(
        name=spec.job_name(f"{record.number:04}-{study.state.uid}"),
        folder=trial_folder(study, record),
        candidate=candidate,
        prepared=study.state.prepared,
        time_limit_s=record.time_limit_s,
        avoid=(*bad, *doubted),
        doubted=tuple(doubted),
    )


def outcome_line(record: Record) -> str:
    result = f"{record.step_time_s:.4g} s a step" if record.step_time_s else record.reason
    return f"Trial {record.number} {record.outcome}: {result}"


def _unquoted(record: Record) -> Record:
    reason = CAUSES[record.cause].summary if record.cause else record.reason
    return dataclasses.replace(record, reason=reason, line="", log_tail="")


class Trials:
    def __init__(
        self,
        store: Store,
        monitor: Monitor,
        objective: CustomObjective | None = None,
        on_update: Callable[[StoredStudy], object] | None = None,
        quotes_logs: bool = True,
    ) -> None:
        self._store, self._monitor, self._objective = store, monitor, objective
        self._on_update, self._quotes_logs = on_update, quotes_logs
        self.running: dict[int, Watch] = {}

    def adopt(self, space: Space) -> None:
        """Watch the trials that an earlier driver left running."""
        for record in self._store.study.records:
            if record.outcome == Outcome.RUNNING and record.number not in self.running:
                logger.info(f"Trial {record.number} adopted: {record.settings}")
                self._watch(record, space.candidate(record.resolved), adopt=True)

    def start(self, launch: Launch, space: Space, slow_nodes: Iterable[str]) -> None:
        """The trial is stored before its job is submitted, so no job is ever unknown."""
        record = planned(launch.candidate, launch.role, launch.time_limit_s)
        if launch.waiting_number is None:
            record = self._store.add(record, space.choices)
        else:
            record = dataclasses.replace(record, number=launch.waiting_number)
            record = self._store.claim(record, space.choices)
        varied = Settings(
            {k: v for k, v in record.settings.items() if space.choices.get(k) != (v,)}
        )
        role = "" if record.role == Role.SEARCH else f" ({record.role})"
        logger.info(f"Trial {record.number} launched{role}: {varied or record.settings}")
        self._watch(record, launch.candidate, adopt=False, slow_nodes=slow_nodes)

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
                record = scored(
                    concluded(study.records[number], watch, spec), spec, self._objective
                )
                record = weighed(record, study.records)
                self._store.update(record := record if self._quotes_logs else _unquoted(record))
                del self.running[number]
                logger.info(outcome_line(record))
                if self._on_update:
                    self._on_update(study)

    def _watch(
        self, record: Record, candidate: Candidate, adopt: bool, slow_nodes: Iterable[str] = ()
    ) -> None:
        job = trial_job(self._monitor.spec, self._store.study, record, candidate, slow_nodes)
        self.running[record.number] = self._monitor.add(job, adopt=adopt)
