"""Read and write a study in Optuna's storage."""

import copy
import dataclasses
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import optuna
from optuna.storages import BaseStorage, RDBStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from nemo_tune.errors import Unavailable
from nemo_tune.metrics import sign_of
from nemo_tune.spec import Spec
from nemo_tune.storage import format_1
from nemo_tune.storage.database import BrokenDatabase, quiet_optuna, reaching, require_in_place
from nemo_tune.storage.lease import Lease
from nemo_tune.storage.migration import migrate
from nemo_tune.storage.parameters import Parameters
from nemo_tune.storage.record import Record
from nemo_tune.storage.study import FORMAT_VERSION, StoredStudy, StudyState

Choices = Mapping[str, Sequence[Any]]


def study_of(
    name: str,
    attributes: dict[str, Any],
    trials: Sequence[FrozenTrial],
    env: Mapping[str, str] | None = None,
) -> StoredStudy:
    """From what Optuna has, in any format up to ours. `env` is the study file's, if it is known."""
    if attributes.get("format_version") == 1:
        before = [trial.user_attrs for trial in trials]
        attributes, after = format_1.upgraded(attributes, before, env or {})
        trials = [copy.copy(trial) for trial in trials]
        for trial, values in zip(trials, after, strict=True):
            trial.user_attrs = values
    state = StudyState.of(copy.deepcopy(attributes))
    return StoredStudy(name, state, [Record.of(trial) for trial in trials])


class Ledger:
    """Keeps trials in memory alone."""

    def __init__(self, study: StoredStudy) -> None:
        self.study = study
        self._lock = threading.Lock()

    def add(self, record: Record, choices: Choices) -> Record:
        """Keep a new trial, and give it its number."""
        with self._lock:
            record = dataclasses.replace(record, number=len(self.study.records))
            self.study.records.append(record)
        return record

    def claim(self, record: Record, choices: Choices) -> None:
        """Keep the record in place of the waiting trial that has its number."""
        self.study.records[record.number] = record

    def update(self, record: Record) -> None:
        self.study.records[record.number] = record


class Store(Ledger):
    """Changes wait in memory until `flush`, so a locked or full database holds up no job.

    Every method that reaches the database raises Unavailable while it cannot.
    """

    def __init__(self, spec: Spec, storage: BaseStorage, study_id: int) -> None:
        self.storage, self._spec, self._id = storage, spec, study_id
        with reaching(spec):
            self._is_old = storage.get_study_user_attrs(study_id).get("format_version") == 1
        with suppress(Unavailable, BrokenDatabase):  # it can still be read, as if it were migrated
            self._migrate()
        with reaching(spec):
            self._written_state = copy.deepcopy(storage.get_study_user_attrs(study_id))
            trials = storage.get_all_trials(study_id, deepcopy=False)
        version = self._written_state.get("format_version")
        has_run = any(trial.state != TrialState.WAITING for trial in trials)
        _check_format(spec, version, has_run)
        super().__init__(study_of(spec.name, self._written_state, trials, spec.cluster.public_env))
        self._parameters = Parameters(trials)
        self._written: dict[int, dict[str, Any]] = {}  # the attributes of running trials
        self._changed: dict[int, Record] = {}

    @classmethod
    def find(cls, spec: Spec, storage: BaseStorage) -> "Store | None":
        with reaching(spec):
            try:
                study_id = storage.get_study_id_from_name(spec.name)
            except KeyError:
                return None
        return cls(spec, storage, study_id)

    @classmethod
    def create(cls, spec: Spec, storage: BaseStorage, metrics: Sequence[str]) -> "Store":
        directions = [
            StudyDirection.MINIMIZE if sign_of(metric) > 0 else StudyDirection.MAXIMIZE
            for metric in metrics
        ]
        with reaching(spec), quiet_optuna():
            store = cls(spec, storage, storage.create_new_study(directions, spec.name))
        store.study = StoredStudy(spec.name, StudyState(metrics=list(metrics)), [])
        return store

    def delete(self) -> None:
        with reaching(self._spec):
            self.storage.delete_study(self._id)

    def stored_lease(self) -> Lease | None:
        with reaching(self._spec):
            return self.storage.get_study_user_attrs(self._id).get("lease")

    def add(self, record: Record, choices: Choices) -> Record:
        """Store a new trial now, in one transaction, and give it its number."""
        self.flush()
        params, distributions = self._parameters.of(record.settings, choices)
        trial = optuna.trial.create_trial(
            state=record.state,
            params=params,
            distributions=distributions,
            user_attrs=record.attributes(),
        )
        trial.datetime_start = datetime.now()
        with reaching(self._spec):
            trial_id = self.storage.create_new_trial(self._id, trial)
            number = self.storage.get_trial_number_from_id(trial_id)
            if number > len(self.study.records):  # another program has enqueued some meanwhile
                between = self.storage.get_all_trials(self._id)[len(self.study.records) : number]
                self.study.records += map(Record.of, between)
        record = dataclasses.replace(record, number=number)
        self.study.records.append(record)
        if record.state == TrialState.RUNNING:
            self._written[record.number] = record.attributes()
        return record

    def claim(self, record: Record, choices: Choices) -> None:
        """Store the record now, in place of the waiting trial that has its number."""
        params, distributions = self._parameters.of(record.settings, choices)
        with reaching(self._spec):
            trial_id = self.storage.get_trial_id_from_study_id_trial_number(self._id, record.number)
            for name, distribution in distributions.items():
                value = distribution.to_internal_repr(params[name])
                self.storage.set_trial_param(trial_id, name, value, distribution)
            self._write(record)
            if record.state == TrialState.RUNNING:
                self.storage.set_trial_state_values(trial_id, record.state)
        super().claim(record, choices)

    def enqueue(self, settings: Mapping[str, Any]) -> None:
        """As Optuna's enqueue_trial does."""
        trial = optuna.trial.create_trial(
            state=TrialState.WAITING, system_attrs={"fixed_params": dict(settings)}
        )
        with reaching(self._spec):
            trial_id = self.storage.create_new_trial(self._id, trial)
            self.study.records.append(Record.of(self.storage.get_trial(trial_id)))

    def update(self, record: Record) -> None:
        self.study.records[record.number] = self._changed[record.number] = record

    def flush(self) -> None:
        if isinstance(self.storage, RDBStorage):
            require_in_place(self._spec)
        self._migrate()
        with reaching(self._spec):
            self._write_state()
            for record in list(self._changed.values()):
                self._write(record)
                del self._changed[record.number]

    def _migrate(self) -> None:
        if self._is_old and isinstance(self.storage, RDBStorage):
            with reaching(self._spec):
                migrate(self._spec, self.storage, self._id)
            self._is_old = False

    def _write_state(self) -> None:
        winner = self.study.winner  # for other programs, whose best_trial knows only the values
        named = {"winner": winner.number if winner else None}
        for name, value in (vars(self.study.state) | named).items():
            if name not in self._written_state or self._written_state[name] != value:
                if name == "metrics":  # optuna-dashboard labels its plots with these
                    self.storage.set_study_system_attr(self._id, "study:metric_names", value)
                self.storage.set_study_user_attr(self._id, name, value)
                self._written_state[name] = copy.deepcopy(value)

    def _write(self, record: Record) -> None:
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(self._id, record.number)
        written = self._written.setdefault(record.number, {})
        try:
            for name, value in record.attributes().items():
                if name not in written or written[name] != value:
                    self.storage.set_trial_user_attr(trial_id, name, value)
                    written[name] = value
            if record.state.is_finished():
                if len(self.study.state.metrics) == 1:  # Optuna has none with several objectives
                    for step, time_s in record.intermediate_values().items():
                        self.storage.set_trial_intermediate_value(trial_id, step, time_s)
                # Not Study.tell, which gives a pruned trial its last step time as a value.
                self.storage.set_trial_state_values(trial_id, record.state, record.values)
                del self._written[record.number]
        except optuna.exceptions.UpdateFinishedTrialError:
            del self._written[record.number]  # a write that seemed to fail had gone through


def _check_format(spec: Spec, version: int | None, has_run: bool) -> None:
    if version is None and has_run:
        raise spec.error(("name",), "is the name of another program's study there. Change it.")
    if version is not None and version > FORMAT_VERSION:
        problem = f"holds a study of format {version}, and this release reads {FORMAT_VERSION}."
        raise spec.error(("storage",), f"{problem} Upgrade nemo-tune.")
