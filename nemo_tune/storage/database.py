"""Reach the study's database, and never show its password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import RDBStorage

from nemo_tune.errors import Unavailable
from nemo_tune.spec import Spec

_LOCK_WAIT_S = 2
_PASSING = re.compile(r"locked|is full|disk I/O|starting up|shutting down|too many (clients|conn)")


def shown(url: str) -> str:
    """The URL without its password."""
    return re.sub(
        r"(?i)(password=)[^&]*", r"\1***", re.sub(r"(://[^:/]*:).*@", r"\1***@", url, flags=re.S)
    )


def sqlite_file(spec: Spec) -> Path | None:
    url = spec.storage_url
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:///") else None


def connect(spec: Spec) -> RDBStorage:
    """Raises Unavailable for a database that is busy, and InputError for one that is wrong."""
    optuna.logging.set_verbosity(max(optuna.logging.get_verbosity(), optuna.logging.WARNING))
    try:
        if file := sqlite_file(spec):
            file.parent.mkdir(parents=True, exist_ok=True)
            url = sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()
            return RDBStorage(url, {"connect_args": {"timeout": _LOCK_WAIT_S}})
        return RDBStorage(spec.storage_url, {"pool_pre_ping": True})
    except ImportError:
        fix = "Its driver is missing. For PostgreSQL, install nemo-tune's postgres extra."
    except Exception as error:
        problem = _problem(error, spec)
        if _PASSING.search(problem):
            raise Unavailable(f"the database is busy ({problem})") from None
        fix = f"{problem}. Check that it is the right URL, and that you may write there."
    raise spec.error(("storage",), f"{shown(spec.storage_url)} cannot be opened. {fix}")


@contextmanager
def reaching(spec: Spec) -> Iterator[None]:
    """Turn the faults of an open database into Unavailable."""
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise Unavailable(f"the database is busy ({_problem(error, spec)})") from None


def _problem(error: BaseException, spec: Spec) -> str:
    while error.__cause__:
        error = error.__cause__
    text = (str(error).splitlines() or [type(error).__name__])[0]
    # A password with an unescaped @ or / comes back in pieces, as a host or a port.
    if password := re.search(r"://[^:/]*:(.+)@", spec.storage_url, flags=re.S):
        for piece in filter(None, re.split(r"[@/:?]", password[1])):
            text = text.replace(piece, "***")
    return text
