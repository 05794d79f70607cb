"""What the failed trials mean for the study: which run again, and when to halt."""

from collections.abc import Sequence

from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.policy.blame import error_of
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy

HALT_AFTER = 3
# Other settings, or the next try, may well be spared these.
_NO_SIGN_OF_A_BAD_SETUP = ("out_of_memory", "preemption", "node_failure", "lost")

Streak = list[Record]  # a candidate's last jobs, which all failed without proof against it


def streaks(records: Sequence[Record]) -> list[Streak]:
    found: dict[Settings, Streak] = {}
    for record in records:
        if record.is_open_failure:
            found.setdefault(record.resolved, []).append(record)
        else:
            found.pop(record.resolved, None)
    return list(found.values())


def may_retry(streak: Streak, max_retries: int) -> bool:
    # A time limit that we chose too short uses up none of the user's retries.
    is_ours = any(record.cause == "time_limit" for record in streak)
    return len(streak) - is_ours <= max_retries


def is_urgent(streak: Streak, records: Sequence[Record]) -> bool:
    """Whether it runs again at once. The others wait to see if they are still promising."""
    last, trained = streak[-1], [record for record in records if record.steps_run]
    if last.cause == "silence":  # before any job has trained, the set-up is the likelier cause
        return bool(trained)
    has_trained = any(r.resolved == last.resolved and not r.blame for r in trained)
    return last.blame == Blame.CLUSTER or has_trained


def is_common(streak: Streak, records: Sequence[Record]) -> bool:
    """Whether other settings failed in the same way, and none has a result: it is no accident."""
    last = streak[-1]
    return not any(record.step_time_s for record in records) and any(
        record.resolved != last.resolved and error_of(record) == error_of(last)
        for record in records
    )


def lost_without_proof(records: Sequence[Record], max_retries: int) -> list[Record]:
    """The last trial of each candidate that was given up with no proof against it."""
    measured = {record.resolved for record in records if record.step_time_s}
    if not measured:  # there is no winner to doubt
        return []
    last = {record.resolved: record for record in records}
    lost = [record for record in last.values() if record.blame in (Blame.CLUSTER, Blame.SETUP)]
    given_up = [streak[-1] for streak in streaks(records) if not may_retry(streak, max_retries)]
    lost += [record for record in given_up if record.is_unproved]
    return [record for record in lost if record.resolved not in measured]


def repeated_startup_error(study: StoredStudy) -> Record | None:
    """A trial of the error that several candidates died of, if none has trained."""
    if any(record.steps_run for record in study.records):
        return None
    died_of: dict[object, set[object]] = {}
    for record in study.counted:
        if record.cause and record.cause not in _NO_SIGN_OF_A_BAD_SETUP:
            same = died_of.setdefault(error_of(record), set())
            # Silence is the dearest failure, so each such job counts.
            same.add(record.number if record.cause == "silence" else record.resolved)
            if len(same) >= HALT_AFTER:
                return record
    return None


def mended_failures(study: StoredStudy, retry_key: str) -> list[int]:
    """At a run's start: the failures whose possible cause the user has changed since the last."""
    if study.state.retry_key in ("", retry_key):
        return []
    return [r.number for r in study.counted if r.blame and r.outcome != Outcome.OOM]


def setup_failures(study: StoredStudy) -> list[int]:
    """At a run's end: the failures that the user can mend outside the study file."""
    has_trained = any(record.steps_run for record in study.records)
    return [
        record.number
        for record in study.counted
        if record.blame == Blame.SETUP
        or (record.blame and not has_trained and record.outcome != Outcome.OOM)
    ]
