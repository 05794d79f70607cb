"""Reach the study's database, and never show its password."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import RDBStorage

from nemo_tune.errors import InputError, Unavailable
from nemo_tune.spec import Spec

_LOCK_WAIT_S = 2
_PASSING = re.compile(r"locked|is full|disk I/O|starting up|shutting down|too many (clients|conn)")
# Another study is making the tables of a new database at this moment.
_BEING_MADE = re.compile(r"already exists|UNIQUE constraint|duplicate key")
# SQLite calls a file read-only once it has been moved or deleted.
_PERMANENT = re.compile(
    r"malformed|not a database|readonly database|unable to open database|no such (table|column)"
    r"|does not exist|permission denied|authentication failed|read-only transaction"
)


class BrokenDatabase(InputError):
    """The database is corrupt, moved or closed to us, so waiting for it is of no use."""


def shown(url: str) -> str:
    """The URL without its password."""
    if url.startswith("sqlite:"):
        return url
    return sqlalchemy.make_url(url).difference_update_query(["password"]).render_as_string()


def sqlite_file(spec: Spec) -> Path | None:
    url = spec.storage_url
    return Path(url.removeprefix("sqlite:///")) if url.startswith("sqlite:///") else None


def connect(spec: Spec) -> RDBStorage:
    """Raises Unavailable for a database that is busy, and InputError for one that is wrong."""
    file = sqlite_file(spec)
    if not file:
        _require_clear_url(spec)
    elif file.is_file() and not file.stat().st_size and (spec.output_folder / "trials").exists():
        raise _broken(spec, "the file is empty, though trials have run")
    try:
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            url = sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()
            with _one_at_a_time(file.parent):
                return RDBStorage(url, {"connect_args": {"timeout": _LOCK_WAIT_S}})
        return RDBStorage(spec.storage_url, {"pool_pre_ping": True})
    except ImportError:
        fix = "Its driver is missing. For PostgreSQL, install nemo-tune's postgres extra."
    except Exception as error:
        problem = _problem(error)
        if _PASSING.search(problem) or _BEING_MADE.search(problem):
            raise Unavailable(f"the database is busy ({problem})") from None
        fix = f"{problem}. Check that it is the right URL, and that you may write there."
    raise spec.error(("storage",), f"{shown(spec.storage_url)} cannot be opened. {fix}")


@contextmanager
def reaching(spec: Spec) -> Iterator[None]:
    """Turn the faults of an open database into Unavailable, or BrokenDatabase if they will stay."""
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        require_in_place(spec)
        problem = _problem(error)
        if _PERMANENT.search(problem):
            raise _broken(spec, problem) from None
        raise Unavailable(f"the database is busy ({problem})") from None


def require_in_place(spec: Spec) -> None:
    file = sqlite_file(spec)
    if file and not os.path.exists(file):
        raise _broken(spec, "the file has been moved or deleted")


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Without its notices, and with the caller's level back afterwards."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _broken(spec: Spec, problem: str) -> BrokenDatabase:
    return BrokenDatabase(
        f"The study's database {shown(spec.storage_url)} cannot be used: {problem}. "
        "Put it back or restore a copy, or remove it to start afresh."
    )


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Studies that start together would each make the tables of a new database."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _require_clear_url(spec: Spec) -> None:
    """The rest of a password with an @ in it would be taken for the host, and so be shown."""
    try:
        url = sqlalchemy.make_url(spec.storage_url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if not url or spec.storage_url.count("@") > 1 + f"{url.username}{url.query}".count("@"):
        problem = "is not a URL such as postgresql://user:password@host/db. Spell @ as %40."
        raise spec.error(("storage",), problem)


def _problem(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return (str(error).splitlines() or [type(error).__name__])[0]
