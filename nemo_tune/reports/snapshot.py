"""A copy of the study in memory, arranged for optuna-dashboard."""

import copy
import io
import json
import uuid
from pathlib import Path
from typing import Any, BinaryIO

import optuna
from optuna.artifacts.exceptions import ArtifactNotFound
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial
from optuna_dashboard import save_note

from nemo_tune.metrics import sign_of
from nemo_tune.reports import about, outcome
from nemo_tune.reports.cautions import cautions
from nemo_tune.reports.figures import metrics_of
from nemo_tune.reports.importance import importance_of
from nemo_tune.reports.settings import settings_text
from nemo_tune.reports.starts import speed_ups
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.database import quiet_optuna

_ATTRIBUTES = (
    *("outcome", "reason", "advice", "step_time_s", "screened_step_time_s", "peak_memory_gb"),
    *("tokens_per_second_per_gpu", "mfu", "steps_run", "gpu_hours", "job_id"),
)
_MOST_DIFF_BYTES = 2**20
# An artifact keeps its address from one copy to the next, and no other site can guess it.
_ARTIFACT_NAMESPACE = uuid.uuid4()


class _Storage(InMemoryStorage):
    """The dashboard's best trial is the winner, which need not have the best value."""

    def __init__(self, study: StoredStudy) -> None:
        super().__init__()
        self._winner = study.winner

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        trials = self.get_all_trials(study_id, deepcopy=False)
        if self._winner and self._winner.number < len(trials):
            return trials[self._winner.number]
        return super().get_best_trial(study_id)


class Snapshot:
    """A storage, and the store of its artifacts. The real study's trials cannot be added to."""

    def __init__(self, study: StoredStudy, trials: list[FrozenTrial]) -> None:
        self.storage = _Storage(study)
        self._artifacts: dict[str, bytes] = {}
        metrics = study.state.metrics
        with quiet_optuna():
            shown = optuna.create_study(
                storage=self.storage,
                study_name=study.name,
                directions=["minimize" if sign_of(name) > 0 else "maximize" for name in metrics],
            )
        origin = {"replayed": ", replayed", "cpu": ", on CPU", "gpu": ""}[about.timings(study)]
        names = [figure.title + origin for figure in metrics_of(study)]
        self.storage.set_study_system_attr(shown._study_id, "study:metric_names", names)
        for name, sentence in _about(study).items():
            shown.set_user_attr(name, sentence)
        save_note(shown, "This view is read-only. " + about.provenance(study))
        for record, trial in zip(study.records, trials, strict=False):
            self.storage.create_new_trial(shown._study_id, self._arranged(record, trial))

    def open_reader(self, artifact_id: str) -> BinaryIO:
        if artifact_id not in self._artifacts:
            raise ArtifactNotFound(artifact_id)
        return io.BytesIO(self._artifacts[artifact_id])

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        self._artifacts[artifact_id] = content_body.read()

    def remove(self, artifact_id: str) -> None:
        del self._artifacts[artifact_id]

    def _arranged(self, record: Record, stored: FrozenTrial) -> FrozenTrial:
        """Flat attributes, which the dashboard's table shows as columns, and the artifacts."""
        trial = copy.copy(stored)
        values = {name: record.plain(name) for name in _ATTRIBUTES}
        trial.user_attrs = {
            name: float(f"{value:.6g}") if isinstance(value, float) else value
            for name, value in values.items()
            if value not in (None, "")
        }
        trial.system_attrs = dict(stored.system_attrs)
        files = {
            "log-tail.txt": record.log_tail.encode(errors="replace"),
            "config.diff": _diff(record),
        }
        for name, content in files.items():
            if content:
                key = str(uuid.uuid5(_ARTIFACT_NAMESPACE, f"{record.number}/{name}"))
                self.write(key, io.BytesIO(content))
                facts = {"artifact_id": key, "filename": name, "encoding": None}
                facts["mimetype"] = "text/plain; charset=utf-8"
                trial.system_attrs[f"artifacts:{key}"] = json.dumps(facts)
        return trial


def _about(study: StoredStudy) -> dict[str, Any]:
    winner = study.winner
    sentences = {
        "winner": winner and f"trial {winner.number}: {settings_text(winner.settings)}",
        "speed-up": winner and " ".join(speed_ups(study, winner)),
        "passed over": " ".join(outcome.passed_over(study)),
        "changes": winner and " ".join(cautions(study, winner)),
        "knobs that matter": winner and importance_of(study).sentence(),
        "timings": about.provenance(study),
        "spent": outcome.spent(study),
        "ending": study.state.ending,
    }
    return {name: sentence for name, sentence in sentences.items() if sentence}


def _diff(record: Record) -> bytes:
    if not record.log:
        return b""
    try:
        with Path(record.log).with_name("config.diff").open("rb") as file:
            return file.read(_MOST_DIFF_BYTES)
    except OSError:  # a command has none, and a folder may have been cleaned away
        return b""
