"""Launch jobs from an Optuna objective of one's own."""

import dataclasses
import secrets
import threading
from typing import Any

import optuna

from nemo_tune.driver.meaning import digest, meaning_of
from nemo_tune.driver.monitor import Monitor
from nemo_tune.driver.patience import Patience
from nemo_tune.driver.preparation import Preparation
from nemo_tune.driver.rejections import invalid_record
from nemo_tune.driver.result import Result, concluded, planned
from nemo_tune.driver.study import require_secrets
from nemo_tune.driver.trials import trial_job
from nemo_tune.errors import InputError, StudyError
from nemo_tune.launch import Site, launcher_for
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.knobs import knob_named
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Facts, Record, StoredStudy


class Runner:
    """Runs the workload of `spec` on its cluster, one job for each call of `run`."""

    def __init__(self, spec: Spec) -> None:
        require_secrets(spec)
        self._spec, self._space = spec, Space(spec)
        self._jobs = StoredStudy(spec.name, Facts(uid=secrets.token_hex(3)), [])
        self._site: Site | None = None
        self._meaning = ""
        self._lock = threading.Lock()  # for Optuna's n_jobs

    def run(self, trial: optuna.Trial, /, **settings: Any) -> Result:
        """Measure these settings, and set the trial's user attributes.

        A knob left out has the one value that the study's space gives it, or else the recipe's.
        Settings that are invalid, out of memory or crash raise optuna.TrialPruned. A fault of
        the set-up, or one of the cluster that outlasts its retries, raises StudyError.
        """
        with self._lock:
            site = self._prepared_site()
        candidate = self._space.candidate(self._settings(settings))
        if rejection := self._space.rejection(candidate):
            record = invalid_record(rejection)
        elif earlier := self._answer(trial.study, candidate):
            record = earlier
        else:
            record = self._measure(site, candidate)
        attributes = record.attributes() | {"meaning": self._meaning}
        if not rejection and earlier:
            attributes |= {
                "steps_run": 0,
                "gpu_hours": 0.0,
                "reason": "answered by an earlier trial",
            }
            attributes.pop("job_id", None)
        for name, value in attributes.items():
            trial.set_user_attr(name, value)
        if record.outcome == "ok":
            return Result._of(record)
        if record.state == optuna.trial.TrialState.PRUNED:
            raise optuna.TrialPruned(record.reason)
        raise StudyError(f"{record.reason}\n{record.advice}\nLog: {record.log}")

    def _prepared_site(self) -> Site:
        if self._site is None:
            site, facts = Site(self._spec), self._jobs.facts
            if self._spec.cluster.executor != "replay":
                with self._monitor(site) as monitor:
                    Preparation(site, monitor, facts).run()
            self._site, self._space = site, Space(self._spec, description=facts.description)
            self._meaning = digest(meaning_of(self._space, site, []))
        return self._site

    def _settings(self, given: dict[str, Any]) -> Settings:
        settings = {k: values[0] for k, values in self._space.choices.items() if len(values) == 1}
        for name, value in given.items():
            try:
                knob = knob_named(name)
                settings[knob.name] = knob.parse(value)
            except ValueError as error:
                raise InputError(f"{name}: {error}") from None
        if (nodes := settings.get("nodes", 1)) not in range(self._spec.cluster.nodes + 1):
            raise InputError(
                f"nodes: {nodes} is above cluster.nodes, {self._spec.cluster.nodes}. Lower it."
            )
        return Settings(settings)

    def _answer(self, study: optuna.Study, candidate: Candidate) -> Record | None:
        """From this runner's own jobs, or from those that an earlier one left in the study."""
        trials = study.get_trials(deepcopy=False)
        alike = [Record.of(t) for t in trials if t.user_attrs.get("meaning") == self._meaning]
        for record in (*self._jobs.records, *alike):
            has_answer = (record.job_id and record.step_time_s) or record.blame == "settings"
            if has_answer and record.resolved == candidate.resolved:
                return record
        return None

    def _measure(self, site: Site, candidate: Candidate) -> Record:
        jobs = self._jobs
        for _ in range(self._spec.cluster.max_retries + 1):
            record = planned(candidate)
            with self._lock:
                record = dataclasses.replace(record, number=len(jobs.records))
                jobs.records.append(record)
            with self._monitor(site) as monitor:
                watch = monitor.run(trial_job(self._spec, jobs, record, candidate))
            record = jobs.records[record.number] = concluded(record, watch, self._spec)
            if record.blame != "cluster":
                break
        return record

    def _monitor(self, site: Site) -> Monitor:
        return Monitor(self._spec, launcher_for(site, self._space), Patience())
