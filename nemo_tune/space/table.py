"""A replay table: a CSV of measured rows, as people and spreadsheets save it."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nemo_tune.errors import InputError, suggestion
from nemo_tune.space.knobs import Knob, knob_named, known_knob
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Settings
from nemo_tune.spec.document import Unquoted
from nemo_tune.spec.text import read_text

MAX_TABLE_MB = 100
_RESULTS = ("status", "step_time_s", "peak_memory_gb", "step_times")
_UNITS = {"step_time_s": "s", "peak_memory_gb": "gb"}
_STATUSES = ("ok", "oom", "failed")
_EMPTY = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DELIMITERS = ",;\t|"
_HEADER = re.compile(r"(?! *#)(?=.*\bstatus\b).*\bstep[ _-]+time[ _-]+s\b", re.I)
_MOST_TITLE_LINES = 50
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?$)")  # a spreadsheet's #N/A or #DIV/0! is a cell


@dataclass(frozen=True)
class Row:
    settings: Settings
    status: str
    step_time_s: float | None
    peak_memory_gb: float | None
    step_times: tuple[float | None, ...]  # from step 0; None for a step that has no time


def read_table(path: Path, paths: RecipePaths) -> list[Row]:
    text, line = read_text(path, MAX_TABLE_MB), 1
    try:
        lines = _from_header(text)
        line, header = next(lines)
        columns = [_column(title, paths) for title in header]
        for title, column in zip(header, columns, strict=True):
            if column and columns.count(column) > 1:
                raise ValueError(f"column {title} is there twice. Keep one.")
        rows: dict[Settings, Row] = {}
        for line, cells in lines:  # noqa: B007 - the error below names the line
            if any(cells) and cells != header and not _COMMENT.match(cells[0]):
                row = _row(columns, cells)
                if rows.setdefault(row.settings, row) != row:
                    raise ValueError(f"{row.settings} has another result above. Keep one row.")
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}:{line}: {error}") from None
    if not rows:
        raise InputError(f"{path}: has a header and no rows. Add the measured rows.")
    return list(rows.values())


def _from_header(text: str) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows of cells, without the title above the header."""
    lines = text.splitlines(keepends=True)
    for skipped, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if _HEADER.match(line):
            delimiter = csv.Sniffer().sniff(line, _DELIMITERS).delimiter
            reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
            return ((skipped + reader.line_num, [c.strip() for c in row]) for row in reader)
    raise ValueError("has no header. It needs the columns: knobs, status, step_time_s.")


def _column(title: str, paths: RecipePaths) -> Knob | str | None:
    """Its knob, the name of its result, or None if it has no title."""
    name = re.sub(r"[\s-]+", "_", title.lower())
    if not title or name.startswith("unnamed:"):
        return None
    if name in _RESULTS:
        return name
    try:
        return known_knob(name, paths) or knob_named(title, paths)
    except ValueError as error:
        raise ValueError(f"column {title} {error} The others are {', '.join(_RESULTS)}.") from None


def _row(columns: list[Knob | str | None], cells: list[str]) -> Row:
    if any(cells[len(columns) :]):
        raise ValueError(f"has {len(cells)} cells under {len(columns)} titles. Write 1.5, not 1,5.")
    settings, results = {}, dict.fromkeys(_RESULTS, "")
    for column, cell in zip(columns, cells + [""] * len(columns), strict=False):
        if isinstance(column, Knob):
            try:
                settings[column.name] = column.parse(Unquoted(cell))
            except ValueError as error:
                raise ValueError(f"{column.name}: {error}") from None
        elif column:
            results[column] = cell
    status = results["status"].lower()
    if status not in _STATUSES:
        raise ValueError(f"status {status!r} is not known. {suggestion(status, _STATUSES)}")
    row = Row(
        Settings(settings),
        status,
        _number("step_time_s", results["step_time_s"]),
        _number("peak_memory_gb", results["peak_memory_gb"]),
        tuple(_number("step_times", word) for word in results["step_times"].split()),
    )
    if status == "ok" and row.step_time_s is None:
        raise ValueError("is ok and has no step_time_s. Give it, or set the status to failed.")
    return row


def _number(column: str, cell: str) -> float | None:
    if cell.lower() in _EMPTY:
        return None
    # No step takes thousands of seconds, so 1,234 can only be a decimal.
    text = cell.lower().removesuffix(_UNITS.get(column, "")).strip().replace(",", ".")
    if not _NUMBER.fullmatch(text) or not 0 < float(text) < math.inf:
        raise ValueError(
            f"{column}: {cell!r} is not a number above 0. Write it as 1.25, with no unit."
        )
    return float(text)
