"""Trials in Optuna's storage, and the ranking of their results."""

from nemo_tune.storage.ranking import Standing
from nemo_tune.storage.record import Record
from nemo_tune.storage.store import Store, as_begun, read_study
from nemo_tune.storage.study import StoredStudy, StudyState

__all__ = ["Record", "Standing", "Store", "StoredStudy", "StudyState", "as_begun", "read_study"]
