"""Open a stored study for a command that does not drive it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import optuna
import sqlalchemy
from optuna.storages import RDBStorage

from nemo_tune.errors import StudyError, Unavailable
from nemo_tune.spec import Spec
from nemo_tune.storage.database import connect, shown, sqlite_file
from nemo_tune.storage.store import Store, study_of
from nemo_tune.storage.study import FORMAT_VERSION, StoredStudy

_PATIENCE_S = 30
_LOCK_WAIT_S = 10


def find_study(spec: Spec) -> StoredStudy | None:
    """Makes no database where there is none. Raises Unavailable while it is busy."""
    file = sqlite_file(spec)
    if file and not os.path.exists(file):
        return None
    store = Store.find(spec, connect(spec))
    return store.study if store else None


def read_study(spec: Spec) -> StoredStudy:
    """For a command that needs the study to have run, and that waits only briefly."""
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            if study := find_study(spec):
                return study
            raise StudyError(
                f"The study {spec.name} has not run yet. Run `nemo-tune optimize` on it first."
            )
        except Unavailable as error:
            if time.monotonic() > deadline:
                raise StudyError(f"{error}. Close what holds it, and try again.") from None
            time.sleep(1)


def study_if_any(spec: Spec) -> StoredStudy | None:
    with suppress(StudyError):
        return read_study(spec)
    return None


def read_only_studies(url: str, name: str | None = None) -> list[StoredStudy]:
    """Ours in that database, all or the one of that name. Nothing is written to it.

    Raises StudyError with the reason as a clause.
    """
    try:
        storage = _read_only(url)
        try:
            found = [
                (study, storage.get_all_trials(study._study_id, deepcopy=False))
                for study in storage.get_all_studies()
                if name in (None, study.study_name) and "format_version" in study.user_attrs
            ]
        finally:
            storage.remove_session()
            storage.engine.dispose()
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.OptunaError, ImportError, ValueError):
        raise StudyError(f"{shown(url)} cannot be read as a study's database") from None
    if not found:
        raise StudyError("it has not run yet")
    if any(study.user_attrs["format_version"] > FORMAT_VERSION for study, _ in found):
        raise StudyError("a later release of nemo-tune stored it")
    return [study_of(study.study_name, study.user_attrs, trials) for study, trials in found]


def _read_only(url: str) -> RDBStorage:
    options = {}
    if url.startswith("sqlite:///"):
        file = Path(url.removeprefix("sqlite:///"))
        if not file.is_file():
            raise StudyError("it has not run yet")
        query = {"mode": "ro", "uri": "true"}
        uri = sqlalchemy.URL.create("sqlite", database=f"file:{quote(str(file))}", query=query)
        url, options = uri.render_as_string(), {"connect_args": {"timeout": _LOCK_WAIT_S}}
    return RDBStorage(url, options, skip_compatibility_check=True, skip_table_creation=True)
