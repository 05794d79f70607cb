"""Write a study's migration to its database.

It is one transaction, so a kill leaves the study whole in one format or the other. It goes to
Optuna's tables directly, since Optuna's own calls cannot change a trial that has finished.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from optuna.storages import RDBStorage
from optuna.storages._rdb import models
from sqlalchemy import orm

from nemo_tune.errors import Unavailable
from nemo_tune.spec import Spec
from nemo_tune.storage import format_1
from nemo_tune.storage.database import sqlite_file
from nemo_tune.storage.lease import is_live


def migrate(spec: Spec, storage: RDBStorage, study_id: int) -> None:
    """Raises Unavailable while the old release's driver runs, or there is no room for a copy."""
    with orm.Session(storage.engine) as session, session.begin():
        study_rows = session.query(models.StudyUserAttributeModel).filter_by(study_id=study_id)
        # This takes the lock. Of two processes that migrate at once, the second finds no such row.
        old_version = study_rows.filter_by(key="format_version", value_json="1")
        if not old_version.update({"value_json": "2"}):
            return
        before = _attributes(study_rows.all())
        if is_live(before.get("lease")):
            raise Unavailable("a driver of an earlier release runs the study")
        if file := sqlite_file(spec):
            _copy(file, file.with_name(f"{file.name}.format-1-{before.get('uid', '')}"))

        query = session.query(models.TrialModel).filter_by(study_id=study_id).order_by("number")
        trials = query.options(orm.selectinload(models.TrialModel.user_attributes)).all()
        attributes = [_attributes(trial.user_attributes) for trial in trials]
        after, attributes = format_1.upgraded(before, attributes, spec.cluster.public_env)

        study_rows.delete()
        for key, value in after.items():
            row = {"study_id": study_id, "key": key, "value_json": json.dumps(value)}
            session.add(models.StudyUserAttributeModel(**row))
        for trial, values in zip(trials, attributes, strict=True):
            for stored in trial.user_attributes:
                stored.value_json = json.dumps(values[stored.key])
            if after.get("kept_settings"):
                _rename_choices(trial)


def _attributes(rows: list[Any]) -> format_1.Attributes:
    return {row.key: json.loads(row.value_json) for row in rows}


def _rename_choices(trial: Any) -> None:
    """So that Optuna's `params` say what the trial's settings do."""
    for param in trial.params:
        if param.param_name == "switches":
            for old, new in format_1.SWITCH_WORDS.items():
                param.distribution_json = param.distribution_json.replace(old, new)


def _copy(file: Path, copy: Path) -> None:
    """Through a connection of its own, which sees nothing of the open transaction."""
    part = copy.with_name(f"{copy.name}.part")
    try:
        part.write_bytes(b"")
        shutil.copymode(file, part)
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(part)) as target:
            source.backup(target)
        part.replace(copy)
    except (OSError, sqlite3.Error) as error:
        raise Unavailable(f"{file} cannot be copied before its migration ({error})") from None
