"""Run candidates as jobs, and return their records. Every job of ours is launched through here."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from nemo_tune.launch import Job, Site, launcher_for
from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.policy.blame import HANGS, weighed
from nemo_tune.policy.scheduler import Launch
from nemo_tune.run.describing import STALE, Describing, Redescribed
from nemo_tune.run.monitor import CancelKind, Cancellation, Judge, Monitor, Watch
from nemo_tune.run.preparation import Preparation
from nemo_tune.run.result import concluded, planned
from nemo_tune.run.retry import Retry
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Ledger, Record, Store, StoredStudy

logger = logging.getLogger(__name__)


def trial_folder(study: StoredStudy, record: Record) -> str:
    return f"trials/{record.number:04}-{study.state.uid}"


def _by_step_time(record: Record) -> Record:
    return replace(record, values=(record.step_time_s,)) if record.step_time_s else record


class Trials:
    """The study's loop starts several and finishes them as they end. Others `measure` one."""

    def __init__(
        self,
        space: Space,
        site: Site,
        ledger: Ledger,
        retry: Retry | None = None,
        *,
        folder: str = "trials",
        score: Callable[[Record], Record] = _by_step_time,
        on_update: Callable[[StoredStudy], object] | None = None,
    ) -> None:
        """`score` gives an ended trial its values. Only a stored study may hold an allocation."""
        self.site, self.study = site, ledger.study
        holder = self.study.state.uid if isinstance(ledger, Store) else None
        self.monitor = Monitor(site.spec, launcher_for(site, space, holder), retry)
        self.preparation = Preparation(site, self.monitor, self.study)
        self.describing = Describing(space, site, self.study)
        self._stale: set[int] = set()
        self.running: dict[int, Watch] = {}
        self._ledger, self._folder = ledger, folder
        self._score, self._on_update = score, on_update

    # One job at a time

    def measure(
        self,
        candidate: Candidate,
        time_limit_s: int | None = None,
        judge: Judge | None = None,
        variables: dict[str, str] | None = None,
    ) -> Record:
        """See a trial to its end. It runs again after a fault of the cluster.

        `variables` take the place of those that the candidate implies.
        """
        intended = self._planned(candidate, Role.SEARCH, time_limit_s)
        if variables is not None:
            intended = replace(intended, variables=variables)
        for _ in range(self.site.spec.cluster.max_retries + 1):
            record = self._ledger.add(intended, {})
            watch = self.monitor.run(self._trial_job(record, candidate), adopt=True, judge=judge)
            self.monitor.retry.until_done(partial(self.describing.hear, watch))
            record = self._conclude(record, watch)
            if record.blame != Blame.CLUSTER:
                break
        return record

    def run(self, label: str, **fields: Any) -> Watch:
        """See a job that times nothing to its end. `fields` are the Job's."""
        return self.monitor.run(self.job(label, **fields), adopt=True)

    def job(self, label: str, **fields: Any) -> Job:
        label, prepared = f"{label}-{self.study.state.uid}", self.study.state.prepared
        name = self.site.spec.job_name(label)
        return Job(name, f"{self._folder}/{label}", prepared=prepared, **fields)

    # Several at once

    def adopt(self, space: Space) -> None:
        """Watch the trials that an earlier driver left running, each as its record has it."""
        self.describing.assume(space)
        for record in self.study.records:
            if record.outcome == Outcome.RUNNING and record.number not in self.running:
                logger.info(f"Trial {record.number} adopted: {record.settings}")
                job = self._trial_job(record, record.candidate_in(space))
                self.running[record.number] = self.monitor.add(job, adopt=True)

    def start(self, launch: Launch, space: Space, bad_nodes: Iterable[str]) -> None:
        """The trial is stored before its job is submitted, so no job is ever unknown."""
        record = self._planned(launch.candidate, launch.role, launch.time_limit_s)
        if launch.waiting_number is None:
            record = self._ledger.add(record, space.choices)
        else:
            record = replace(record, number=launch.waiting_number)
            self._ledger.claim(record, space.choices)
        varied = {k: v for k, v in record.settings.items() if space.choices.get(k) != (v,)}
        role = "" if record.role == Role.SEARCH else f" ({record.role})"
        logger.info(f"Trial {record.number} launched{role}: {Settings(varied or record.settings)}")
        job = self._trial_job(record, launch.candidate, bad_nodes)
        self.running[record.number] = self.monitor.add(job)

    def submit(self) -> bool:
        """Whether every trial now has a job. Raises Redescribed."""
        self._hear()
        if self.describing.space:
            raise Redescribed
        self.monitor.submit()
        for number, watch in self.running.items():
            record = self.study.records[number]
            if watch.job_id and watch.job_id != record.job_id:
                self._ledger.update(replace(record, job_id=watch.job_id))
        return all(watch.job_id for watch in self.running.values())

    def _hear(self) -> None:
        with self.monitor.retry.skipping_outages():
            for watch in self.running.values():
                self.describing.hear(watch)
        for number, watch in self.running.items():
            record = self.study.records[number]
            corrected = self.describing.corrected(record)
            if not corrected:
                self._stale.add(number)
                if watch in self.monitor.watches:
                    self.monitor.cancel(watch, Cancellation(CancelKind.CANCELLED, STALE))
            elif corrected is not record:
                self._ledger.update(corrected)

    def finish(self, ended: list[Watch]) -> None:
        self._hear()
        for number in [number for number, watch in self.running.items() if watch in ended]:
            record = self._conclude(self.study.records[number], self.running[number])
            del self.running[number]
            result = f"{record.step_time_s:.4g} s a step" if record.step_time_s else record.reason
            logger.info(f"Trial {number} {record.outcome}: {result}")
            if self._on_update:
                self._on_update(self.study)

    def _planned(self, candidate: Candidate, role: Role, time_limit_s: int | None) -> Record:
        variables = self.site.framework_variables(candidate)
        return replace(planned(candidate, role, time_limit_s), variables=variables)

    def _conclude(self, record: Record, watch: Watch) -> Record:
        ended = concluded(record, watch, self.site.spec)
        if record.number in self._stale:
            paid = {name: getattr(ended, name) for name in ("job_id", "log", "gpu_hours")}
            record = replace(record, outcome=Outcome.CANCELLED, reason=STALE, **paid)
        else:
            record = weighed(self._score(ended), self.study.records)
        self._ledger.update(record)
        return record

    def _trial_job(self, record: Record, candidate: Candidate, slow: Iterable[str] = ()) -> Job:
        """It avoids slow and failed nodes, and any that may have been unfair to these settings."""
        records = self.study.records
        own = (r for r in records if r.resolved == record.resolved)
        unfair = (
            r for r in own if r.is_unproved or r.cause in HANGS or record.role == Role.RECHECK
        )
        suspects: dict[str, None] = {}
        for earlier in records:
            if earlier.outcome == Outcome.OK:  # a node that has since run a window has recovered
                suspects = {node: None for node in suspects if node not in earlier.nodes}
            suspects |= dict.fromkeys(earlier.suspect_nodes)
        bad = dict.fromkeys([*slow, *reversed(suspects)])
        doubted = dict.fromkeys(node for r in unfair for node in r.nodes if node not in bad)
        return self.job(
            f"{record.number:04}",
            candidate=candidate,
            variables=record.variables,
            describes=self.describing.is_due,
            time_limit_s=record.time_limit_s,
            avoid=(*bad, *doubted),
            doubted=tuple(doubted),
        )
