"""The jobs that went wrong, grouped by cause."""

from dataclasses import dataclass

from nemo_tune.measure.causes import CAUSES
from nemo_tune.outcomes import Outcome
from nemo_tune.policy.blame import by_error
from nemo_tune.storage import Record, StoredStudy

_OUTCOMES = (Outcome.OOM, Outcome.FAILED, Outcome.INCOMPLETE, Outcome.VOID)


@dataclass(frozen=True)
class Failure:
    records: tuple[Record, ...]

    @property
    def latest(self) -> Record:
        return self.records[-1]

    @property
    def summary(self) -> str:
        cause = CAUSES.get(self.latest.cause or "")
        return cause.summary if cause else self.latest.outcome

    @property
    def line(self) -> str:
        """The log's line that shows it, or else what the reason adds to the summary."""
        return self.latest.line or self.latest.reason.removeprefix(self.summary).lstrip(":. ")

    @property
    def advice(self) -> str:
        cause = CAUSES.get(self.latest.cause or "")
        return self.latest.advice or (cause.advice if cause else "Read the log.")


def failures_of(study: StoredStudy) -> list[Failure]:
    """The most frequent first. Those that the user has since mended need no advice."""
    latest = {record.resolved: record.number for record in study.records}
    retryable = study.state.retryable if study.winner else []
    mended = {number for number in retryable if latest[study.records[number].resolved] > number}
    groups = by_error(r for r in study.records if r.outcome in _OUTCOMES and r.number not in mended)
    return [Failure(tuple(group)) for group in sorted(groups, key=len, reverse=True)]
