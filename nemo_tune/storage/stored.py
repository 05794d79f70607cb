"""A study as it is stored: what the driver keeps, and what a report reads."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nemo_tune.storage.ranking import Standing, pareto_front, ranked, tied_with_winner
from nemo_tune.storage.record import Record

FORMAT_VERSION = 1


@dataclass
class Facts:
    """What is stored of the study as a whole, each as a user attribute."""

    format_version: int = FORMAT_VERSION
    uid: str = ""  # tells this study's jobs and folders from those of one with the same name
    nemo_tune_version: str = ""
    metrics: list[str] = field(default_factory=lambda: ["step_time"])  # or ["custom"]
    spec: dict[str, Any] = field(default_factory=dict)  # the study file, without its secrets
    meaning: dict[str, Any] = field(default_factory=dict)  # all that a result depends on
    circumstances: str = ""  # a digest of what a failure depends on besides
    description: dict[str, Any] | None = None  # of a recipe that the catalogue lacks
    prepared: dict[str, str] = field(default_factory=dict)  # checkpoint, data, index: folder
    preparation_jobs: int = 0  # those that have ended
    defaults: dict[str, Any] = field(default_factory=dict)  # the recipe's own settings
    baseline: dict[str, Any] | None = None  # those resolved, where they are valid
    candidates: int = 0  # the valid ones
    rejected: dict[str, int] = field(default_factory=dict)  # rule: count
    notes: list[str] = field(default_factory=list)
    outside: list[int] = field(default_factory=list)  # trials that the space no longer holds
    forgiven: list[int] = field(default_factory=list)  # failed trials that may run again
    ending: str = ""  # the sentence that says why the last run ended
    hours: float = 0.0  # with a driver running
    overhead_gpu_hours: float = 0.0  # preparation jobs, and held nodes between trials
    lease: dict[str, Any] | None = None  # the driver that runs it


@dataclass
class StoredStudy:
    name: str
    facts: Facts
    records: list[Record]  # by number

    @property
    def standings(self) -> list[Standing]:
        """The measured candidates that the study file still allows, best first."""
        outside = set(self.facts.outside)
        return ranked((r for r in self.records if r.number not in outside), self.facts.metrics)

    @property
    def winner(self) -> Standing | None:
        return next(iter(self.standings), None)

    @property
    def ties(self) -> list[Standing]:
        return tied_with_winner(self.standings)

    @property
    def front(self) -> list[Standing]:
        return pareto_front(self.standings, self.facts.metrics)

    @property
    def baseline(self) -> Standing | None:
        return next((s for s in self.standings if s.resolved == self.facts.baseline), None)

    @property
    def gpu_hours(self) -> float:
        return self.facts.overhead_gpu_hours + sum(record.gpu_hours for record in self.records)

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(record.outcome for record in self.records)
