"""Launch jobs from an Optuna objective of one's own."""

import secrets
import threading
from dataclasses import replace
from typing import Any

import optuna

from nemo_tune.digest import digest
from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space
from nemo_tune.launch import Site
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.run.fingerprint import fingerprint_of
from nemo_tune.run.monitor import Judge
from nemo_tune.run.objective import Result
from nemo_tune.run.preparation import require_secrets
from nemo_tune.run.pruning import StepReports
from nemo_tune.run.rejections import invalid_record
from nemo_tune.run.trials import Trials
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.knobs import knob_named
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Ledger, Record, StoredStudy, StudyState
from nemo_tune.storage.study import placement_of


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
        self._ledger = Ledger(StoredStudy(spec.name, StudyState(uid=secrets.token_hex(3)), []))
        self._site: Site | None = None
        self._fingerprint = ""
        self._lock = threading.Lock()  # for Optuna's n_jobs

    def run(self, trial: optuna.Trial, /, **settings: Any) -> Result:
        """Measure these settings, and set the trial's user attributes.

        Each step's time is reported to the trial, or its inverse if the study maximizes. The job
        is cancelled when the study's pruner says so.

        Args:
            trial: The Optuna trial that the job belongs to.
            **settings: Knob: value. A knob left out has the one value that the study's space
                gives it, or else the recipe's.

        Returns:
            What the job measured. Settings that were measured before are not launched again.

        Raises:
            optuna.TrialPruned: The settings are invalid, ran out of memory, crashed or were pruned.
            StudyError: A fault of the set-up, or one of the cluster that outlasted its retries.
        """
        return self._run(trial, settings, self._judge(trial))

    def _run(self, trial: optuna.Trial, settings: dict[str, Any], judge: Judge | None) -> Result:
        with self._lock:
            site = self._prepared_site()
        candidate = self._space.candidate(self._settings(settings))
        unpaid = {}
        if rejection := self._space.rejection(candidate):
            record = invalid_record(rejection)
        elif earlier := self._answer(trial.study, candidate):
            record = replace(earlier, job_id=None)
            unpaid = {"steps_run": 0, "gpu_hours": 0.0, "reason": "answered by an earlier trial"}
        else:
            trials = Trials(self._space, site, self._ledger)  # one for each of Optuna's threads
            with trials.monitor:
                record = trials.measure(candidate, judge=judge)
            self._space = trials.describing.space or self._space
            corrected = trials.describing.corrected(record)
            if not corrected:  # a stand-in filled in the other knobs, and was wrong
                return self._run(trial, settings, judge)
            record = corrected
        attributes = record.attributes() | unpaid | {"fingerprint": self._fingerprint}
        for name, value in attributes.items():
            trial.set_user_attr(name, value)
        if record.outcome == Outcome.OK:
            return Result._of(record)
        if record.state == optuna.trial.TrialState.PRUNED:
            raise optuna.TrialPruned(record.reason)
        raise StudyError(f"{record.reason}\n{record.advice}\nLog: {record.log}")

    def _judge(self, trial: optuna.Trial) -> Judge | None:
        """Optuna takes no reports in a study of several objectives."""
        if len(trial.study.directions) > 1:
            return None
        return StepReports(trial, self._spec.objective.steps[1]).reason_to_stop

    def _prepared_site(self) -> Site:
        if self._site is None:
            spec, site = self._spec, Site(self._spec)
            placement = placement_of(spec.cluster.model_dump())
            self._fingerprint = digest([fingerprint_of(self._space, site, []), placement])
            trials = Trials(self._space, site, self._ledger)
            with trials.monitor:
                trials.preparation.run()
            self._space = build_space(spec, description=trials.study.state.description)
            self._site = site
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
        nodes, most = settings.get("nodes", 1), self._spec.cluster.nodes
        if nodes not in range(most + 1):
            raise InputError(f"nodes: {nodes} is above cluster.nodes, {most}. Lower it.")
        return Settings(settings)

    def _answer(self, study: optuna.Study, candidate: Candidate) -> Record | None:
        """From this runner's own jobs, or from those that an earlier one left in the study."""
        trials = study.get_trials(deepcopy=False)
        alike = [t for t in trials if t.user_attrs.get("fingerprint") == self._fingerprint]
        for record in (*self._ledger.study.records, *map(Record.of, alike)):
            is_measured = record.job_id and record.step_time_s
            is_proved_bad = record.blame == Blame.SETTINGS and not record.is_unproved
            if record.resolved == candidate.resolved and (is_measured or is_proved_bad):
                return record
        return None
