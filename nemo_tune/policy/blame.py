"""Blame needs evidence: weigh a failure against the jobs that came before it."""

import dataclasses
from collections.abc import Iterable, Sequence

from nemo_tune.measure.causes import CAUSES, signature
from nemo_tune.outcomes import Blame
from nemo_tune.storage import Record

HANGS = ("silence", "collective_timeout")
# These causes cover many errors, which only their lines tell apart.
_CATCH_ALLS = ("crash", "refused", "setup", "void")


def error_of(record: Record) -> tuple[str | None, str]:
    """Equal for two jobs that failed in the same way."""
    return record.cause, signature(record.line) if record.cause in _CATCH_ALLS else ""


def by_error(records: Iterable[Record]) -> list[list[Record]]:
    groups: dict[object, list[Record]] = {}
    for record in records:
        groups.setdefault(error_of(record), []).append(record)
    return list(groups.values())


def weighed(record: Record, earlier: Sequence[Record]) -> Record:
    """The ended trial, with the blame that the evidence bears out."""
    own = [r for r in earlier if r.resolved == record.resolved and r.number != record.number]
    if record.cause in HANGS and any(_hung_elsewhere(r, record, earlier) for r in own):
        return dataclasses.replace(
            record,
            blame=Blame.SETTINGS,
            reason=f"{record.reason}. These settings have hung twice",
            advice=f"Leave these settings out. {record.advice}",
        )
    # A job that covered its window failed only for want of a value, and so would again.
    is_unexplained = not record.steps_counted and not CAUSES[record.cause or "crash"].is_proof
    if record.blame == Blame.SETTINGS and is_unexplained:
        is_repeat = any(error_of(r) == error_of(record) for r in own)
        return dataclasses.replace(record, is_unproved=not is_repeat)
    return record


def _hung_elsewhere(before: Record, record: Record, earlier: Sequence[Record]) -> bool:
    """Whether both hung, and no node that they share can be at fault."""
    if before.cause not in HANGS:
        return False
    trained_on = {node for r in earlier if r.step_times and not r.blame for node in r.nodes}
    return set(before.nodes) & set(record.nodes) <= trained_on
