"""Read a text file as editors and spreadsheets save it."""

import io
from collections.abc import Iterator
from pathlib import Path

import chardet

from nemo_tune.errors import InputError

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_GZIP = b"\x1f\x8b"
_PIECE_CHARACTERS = 2**22


def read_text(path: Path, limit_mb: int = 1) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > limit_mb * 2**20:
        raise InputError(f"{path}: is over the limit of {limit_mb} MB. Is it the right file?")
    found = chardet.detect(
        data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1, no_match_encoding=None
    )
    if not found["encoding"]:
        raise InputError(f"{path}: is not a text file. Save it as plain UTF-8 text.")
    return io.TextIOWrapper(io.BytesIO(data), found["encoding"], errors="replace").read()


def log_pieces(path: Path) -> Iterator[str]:
    """A log of any size, piece by piece. Raises ValueError, with the fix."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(_GZIP):
                raise ValueError("is compressed. Unpack it with gunzip first.")
            text = io.TextIOWrapper(file, "utf-8-sig", errors="replace", newline="")
            while piece := text.read(_PIECE_CHARACTERS):
                # All that a log is searched for is ASCII, which UTF-16 only pads with NULs.
                yield piece.replace("\0", "")
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}. Check the path.") from None
