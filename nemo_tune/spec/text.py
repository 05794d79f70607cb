"""Read a text file as editors and spreadsheets save it."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

import chardet

from nemo_tune.errors import InputError

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_PIECE_BYTES = 2**22


def read_text(path: Path, limit_mb: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > limit_mb * 2**20:
        raise InputError(f"{path}: is over the limit of {limit_mb} MB. Is it the right file?")
    text = data.decode(_encoding_of(data, (*_UNICODE, "cp1252")), "replace")
    if "\0" in text:
        raise InputError(f"{path}: is not a text file. Save it as plain UTF-8 text.")
    return io.StringIO(text, newline=None).read().rstrip("\x1a")


def log_pieces(path: Path) -> Iterator[str]:
    """A log of any size, piece by piece. Raises ValueError, with the fix."""
    try:
        with path.open("rb") as file:
            if (head := file.peek()).startswith(b"\x1f\x8b"):
                raise ValueError("is compressed. Unpack it with gunzip first.")
            pieces = iter(lambda: file.read(_PIECE_BYTES), b"")
            # Only Unicode: a start in plain ASCII says nothing of the rest.
            yield from codecs.iterdecode(pieces, _encoding_of(head, _UNICODE), "replace")
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}. Check the path.") from None


def _encoding_of(data: bytes, among: tuple[str, ...]) -> str:
    found = chardet.detect(
        data, include_encodings=among, max_bytes=len(data) + 1, no_match_encoding=among[0]
    )
    return found["encoding"] or among[0]  # chardet takes a terminal's colours for binary data
