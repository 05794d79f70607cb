"""Trials in Optuna's storage, and the ranking of their results."""

from nemo_tune.storage.ranking import Standing
from nemo_tune.storage.reading import read_only_studies, read_study
from nemo_tune.storage.record import Record
from nemo_tune.storage.store import Ledger, Store, study_of
from nemo_tune.storage.study import StoredStudy, StudyState

__all__ = [
    "Ledger",
    "Record",
    "Standing",
    "Store",
    "StoredStudy",
    "StudyState",
    "read_only_studies",
    "read_study",
    "study_of",
]
