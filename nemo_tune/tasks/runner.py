"""Launch jobs from an Optuna objective of one's own."""

import dataclasses
import secrets
import threading
from typing import Any

import optuna

from nemo_tune.digest import digest
from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space
from nemo_tune.launch import Site, launcher_for
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.policy.blame import weighed
from nemo_tune.run.fingerprint import fingerprint_of, placement_of
from nemo_tune.run.monitor import Monitor
from nemo_tune.run.objective import Result
from nemo_tune.run.preparation import Preparation
from nemo_tune.run.rejections import invalid_record
from nemo_tune.run.result import concluded, planned
from nemo_tune.run.study import require_secrets
from nemo_tune.run.trials import trial_job
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.knobs import knob_named
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, StoredStudy, StudyState


class Runner:
    """Runs a study's workload on its cluster, one job for each call of `run`.

    Args:
        spec: The study, from `nemo_tune.load`. Its search and storage are not used.

    Example:
        >>> runner = nemo_tune.Runner(spec)
        >>> def objective(trial):
        ...     return runner.run(trial, tp=trial.suggest_categorical("tp", [1, 2])).step_time_s
        >>> optuna.create_study().optimize(objective, n_trials=2)
    """

    def __init__(self, spec: Spec) -> None:
        require_secrets(spec)
        self._spec, self._space = spec, build_space(spec)
        self._jobs = StoredStudy(spec.name, StudyState(uid=secrets.token_hex(3)), [])
        self._site: Site | None = None
        self._fingerprint = ""
        self._lock = threading.Lock()  # for Optuna's n_jobs

    def run(self, trial: optuna.Trial, /, **settings: Any) -> Result:
        """Measure these settings, and set the trial's user attributes.

        Args:
            trial: The Optuna trial that the job belongs to.
            **settings: Knob: value. A knob left out has the one value that the study's space
                gives it, or else the recipe's.

        Returns:
            What the job measured. Settings that were measured before are not launched again.

        Raises:
            optuna.TrialPruned: The settings are invalid, ran out of memory or crashed.
            StudyError: A fault of the set-up, or one of the cluster that outlasted its retries.
        """
        with self._lock:
            site = self._prepared_site(trial.study)
        candidate = self._space.candidate(self._settings(settings))
        if rejection := self._space.rejection(candidate):
            record = invalid_record(rejection)
        elif earlier := self._answer(trial.study, candidate):
            record = earlier
        else:
            record = self._measure(site, candidate)
        attributes = record.attributes() | {"meaning": self._fingerprint}
        if not rejection and earlier:
            attributes |= {
                "steps_run": 0,
                "gpu_hours": 0.0,
                "reason": "answered by an earlier trial",
            }
            attributes.pop("job_id", None)
        for name, value in attributes.items():
            trial.set_user_attr(name, value)
        if record.outcome == Outcome.OK:
            return Result._of(record)
        if record.state == optuna.trial.TrialState.PRUNED:
            raise optuna.TrialPruned(record.reason)
        raise StudyError(f"{record.reason}\n{record.advice}\nLog: {record.log}")

    def _prepared_site(self, study: optuna.Study) -> Site:
        if self._site is None:
            self._spec, self._fingerprint = _as_begun(self._spec, study)
            site = Site(self._spec)
            with self._monitor(site) as monitor:
                Preparation(site, monitor, self._jobs).run()
            self._site = site
            self._space = build_space(self._spec, description=self._jobs.state.description)
        return self._site

    def _settings(self, given: dict[str, Any]) -> Settings:
        choices = self._space.choices if self._spec.space is not None else {}
        settings = {knob: values[0] for knob, values in choices.items() if len(values) == 1}
        for name, value in given.items():
            try:
                knob = knob_named(name, self._space.scenario.paths)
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
        alike = [Record.of(t) for t in trials if t.user_attrs.get("meaning") == self._fingerprint]
        for record in (*self._jobs.records, *alike):
            has_answer = (record.job_id and record.step_time_s) or (
                record.blame == Blame.SETTINGS and not record.is_unproved
            )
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
            record = jobs.records[record.number] = weighed(
                concluded(record, watch, self._spec), jobs.records
            )
            if record.blame != Blame.CLUSTER:
                break
        return record

    def _monitor(self, site: Site) -> Monitor:
        return Monitor(self._spec, launcher_for(site, self._space))


def _as_begun(spec: Spec, study: optuna.Study) -> tuple[Spec, str]:
    """The spec to run, and a digest that its results share. Version 0.1's trials keep theirs."""

    def fingerprint(spec: Spec) -> dict[str, Any]:
        return fingerprint_of(build_space(spec), Site(spec), [])

    if known := {trial.user_attrs.get("meaning") for trial in study.get_trials(False)} - {None}:
        plain = spec.with_plain_defaults()
        if (old := digest(fingerprint(plain))) in known:
            return plain, old
    return spec, digest([fingerprint(spec), placement_of(spec.cluster.model_dump())])
