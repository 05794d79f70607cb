"""Read a text file as editors and spreadsheets save it."""

import codecs
from pathlib import Path

from nemo_tune.errors import InputError


def encoding_of(head: bytes) -> str:
    """The encoding of a file that starts with these bytes."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if head[1:4:2] == b"\0\0" and all(head[0:4:2]):
        return "utf-16-le"
    if head[0:4:2] == b"\0\0" and all(head[1:4:2]):
        return "utf-16-be"
    return "utf-8-sig"


def read_text(path: Path, limit_mb: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if len(data) > limit_mb * 2**20:
        raise InputError(f"{path}: is over the limit of {limit_mb} MB. Is it the right file?")
    encoding = encoding_of(data[:4])
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8-sig" else encoding, errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: is not a text file. Save it as plain UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
