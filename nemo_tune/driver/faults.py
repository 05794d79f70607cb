"""What the failed trials mean for the study: which run again, and when to halt."""

from collections.abc import Sequence

from nemo_tune.measure.causes import signature
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy

HALT_AFTER = 3
# Other settings, or the next try, may well be spared these.
_NO_SIGN_OF_A_BAD_SETUP = ("out_of_memory", "preemption", "node_failure", "lost")
_OF_MANY_KINDS = ("crash", "setup", "void")


def unforgiven(study: StoredStudy) -> list[Record]:
    """The launched trials that still count."""
    forgiven = set(study.facts.forgiven)
    return [
        record
        for record in study.records
        if record.outcome != "invalid"
        and record.number not in forgiven
        and (record.outcome != "cancelled" or record.blame)
    ]


def unlucky(records: Sequence[Record]) -> list[list[Record]]:
    """For each candidate whose last jobs were lost to the cluster, those jobs."""
    streaks: dict[Settings, list[Record]] = {}
    for record in records:
        if record.blame == "cluster":
            streaks.setdefault(record.resolved, []).append(record)
        else:
            streaks.pop(record.resolved, None)
    return list(streaks.values())


def repeated_startup_error(study: StoredStudy) -> Record | None:
    """A trial of the error that several candidates died of, if none has trained."""
    if any(record.steps_run for record in study.records):
        return None
    victims: dict[tuple[str, str], set[Settings]] = {}
    for record in unforgiven(study):
        if record.cause and record.cause not in _NO_SIGN_OF_A_BAD_SETUP:
            error = signature(record.line) if record.cause in _OF_MANY_KINDS else ""
            same = victims.setdefault((record.cause, error), set())
            same.add(record.resolved)
            if len(same) >= HALT_AFTER:
                return record
    return None


def forgive_mended(study: StoredStudy, circumstances: str) -> None:
    """At a run's start: failures run again once the user has changed what may have caused them."""
    if study.facts.circumstances not in ("", circumstances):
        mended = [r.number for r in unforgiven(study) if r.blame and r.outcome != "oom"]
        study.facts.forgiven = study.facts.forgiven + mended
    study.facts.circumstances = circumstances


def forgive(study: StoredStudy) -> None:
    """At a run's end: failures that the user can mend outside the study file may run again."""
    has_trained = any(record.steps_run for record in study.records)
    study.facts.forgiven = study.facts.forgiven + [
        record.number
        for record in unforgiven(study)
        if record.blame == "setup" or (record.blame and not has_trained and record.outcome != "oom")
    ]
