"""Read a text file as editors and spreadsheets save it."""

import io
from pathlib import Path

import chardet

from nemo_tune.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def encoding_of(data: bytes) -> str | None:
    """None for data with control characters, such as a terminal's colours."""
    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]


def read_text(path: Path, limit_mb: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > limit_mb * 2**20:
        raise InputError(f"{path}: is over the limit of {limit_mb} MB. Is it the right file?")
    text = data.decode(encoding_of(data) or "utf-8", "replace")
    if "\0" in text:
        raise InputError(f"{path}: is not a text file. Save it as plain UTF-8 text.")
    return io.StringIO(text, newline=None).read().rstrip("\x1a")
