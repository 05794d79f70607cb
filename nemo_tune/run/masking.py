"""Keep secrets out of all that is quoted from a log."""

import re
from collections.abc import Mapping

_HF_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{24,}")


def redacted(text: str, secrets: Mapping[str, str]) -> str:
    """A job may print its own secrets. They go no further than its log."""
    for secret in secrets.values():
        for piece in (piece for piece in secret.split() if len(piece) >= 4):
            text = text.replace(piece, "***")
    return _HF_TOKEN.sub("***", text)  # for a shell that lacks the variable
