"""Read a stored study's jobs, and never write to its database."""

from pathlib import Path
from urllib.parse import quote

import optuna
import sqlalchemy
from optuna.storages import RDBStorage

from nemo_tune.errors import InputError
from nemo_tune.frameworks import framework_of
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.search import Observation
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec import Spec, read
from nemo_tune.storage import Record, StoredStudy, StudyState
from nemo_tune.storage.database import shown
from nemo_tune.storage.study import FORMAT_VERSION

_LOCK_WAIT_S = 10
_MACHINE_KEYS = ("executor", "nodes", "gpus_per_node", "gpu", "table", "image")


class Unusable(Exception):
    """A source teaches nothing. The message is the reason, as a clause."""


def stored_studies(url: str, name: str | None = None) -> list[StoredStudy]:
    """Ours in that database: all, or the one of that name."""
    try:
        storage = _opened(url)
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
        raise Unusable(f"{shown(url)} cannot be read as a study's database") from None
    if not found:
        raise Unusable("it has not run yet")
    if any(study.user_attrs["format_version"] > FORMAT_VERSION for study, _ in found):
        raise Unusable("a later release of nemo-tune stored it")
    return [
        StoredStudy(study.study_name, StudyState.of(study.user_attrs), [*map(Record.of, trials)])
        for study, trials in found
    ]


def as_run(study: StoredStudy) -> tuple[Spec, Scenario]:
    """The workload and the machines of a study's jobs, from what it stored."""
    stored = study.state.spec
    if not stored:
        raise Unusable("it has not run yet")
    cluster = {key: stored["cluster"].get(key) for key in _MACHINE_KEYS}
    try:
        spec = read({"workload": stored["workload"], "cluster": cluster})
        return spec, framework_of(spec).scenario(study.state.description)
    except InputError as error:
        raise Unusable(f"its workload cannot be understood here ({error})") from None


def history_of(study: StoredStudy, scenario: Scenario) -> list[Observation]:
    """The jobs that ended by their own settings' doing."""
    return [
        Observation.of(record, candidate_of(record.resolved, scenario))
        for record in study.counted
        if record.outcome in (Outcome.OK, Outcome.STOPPED, Outcome.OOM, Outcome.FAILED)
        if record.blame in (None, Blame.SETTINGS)
    ]


def _opened(url: str) -> RDBStorage:
    options = {}
    if url.startswith("sqlite:///"):
        if not (file := Path(url.removeprefix("sqlite:///"))).is_file():
            raise Unusable("it has not run yet")
        query = {"mode": "ro", "uri": "true"}
        uri = sqlalchemy.URL.create("sqlite", database=f"file:{quote(str(file))}", query=query)
        url, options = uri.render_as_string(), {"connect_args": {"timeout": _LOCK_WAIT_S}}
    return RDBStorage(url, options, skip_compatibility_check=True, skip_table_creation=True)
