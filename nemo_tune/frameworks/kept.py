"""Descriptions that jobs have given, kept in the user's cache so that later studies need no job."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import nemo_tune
from nemo_tune.digest import digest


def _file(key: object) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "nemo-tune/descriptions", f"{digest([nemo_tune.__version__, key])}.json")


def keep(key: object, description: dict[str, Any]) -> None:
    """A cache that cannot be written costs only another job."""
    file = _file(key)
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(description))


def kept(key: object) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(_file(key).read_text()))
    return None
