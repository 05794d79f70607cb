"""What the failed trials mean for the study: which run again, and when to halt."""

from collections.abc import Sequence

from nemo_tune.measure.causes import signature
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy

HALT_AFTER = 3
# Other settings, or the next try, may well be spared these.
_NO_SIGN_OF_A_BAD_SETUP = ("out_of_memory", "preemption", "node_failure", "lost")
_OF_MANY_KINDS = ("crash", "setup", "void")


def counted(study: StoredStudy) -> list[Record]:
    """The launched trials that still count."""
    retryable = set(study.state.retryable)
    return [
        record
        for record in study.records
        if record.outcome != Outcome.INVALID
        and record.number not in retryable
        and (record.outcome != Outcome.CANCELLED or record.blame)
    ]


def lost_to_cluster(records: Sequence[Record]) -> list[list[Record]]:
    """For each candidate whose last jobs were lost to the cluster, those jobs."""
    streaks: dict[Settings, list[Record]] = {}
    for record in records:
        if record.blame == Blame.CLUSTER:
            streaks.setdefault(record.resolved, []).append(record)
        else:
            streaks.pop(record.resolved, None)
    return list(streaks.values())


def repeated_startup_error(study: StoredStudy) -> Record | None:
    """A trial of the error that several candidates died of, if none has trained."""
    if any(record.steps_run for record in study.records):
        return None
    victims: dict[tuple[str, str], set[Settings]] = {}
    for record in counted(study):
        if record.cause and record.cause not in _NO_SIGN_OF_A_BAD_SETUP:
            error = signature(record.line) if record.cause in _OF_MANY_KINDS else ""
            same = victims.setdefault((record.cause, error), set())
            same.add(record.resolved)
            if len(same) >= HALT_AFTER:
                return record
    return None


def mended(study: StoredStudy, circumstances: str) -> list[int]:
    """At a run's start: the failures whose possible cause the user has changed since the last."""
    if study.state.circumstances in ("", circumstances):
        return []
    return [r.number for r in counted(study) if r.blame and r.outcome != Outcome.OOM]


def mendable(study: StoredStudy) -> list[int]:
    """At a run's end: the failures that the user can mend outside the study file."""
    has_trained = any(record.steps_run for record in study.records)
    return [
        record.number
        for record in counted(study)
        if record.blame == Blame.SETUP
        or (record.blame and not has_trained and record.outcome != Outcome.OOM)
    ]
