"""A study as it is stored: what the driver keeps, and what a report reads."""

import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypedDict

from nemo_tune.metrics import STEP_TIME
from nemo_tune.outcomes import Outcome
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage.ranking import Standing, pareto_front, ranked, tied_with_winner
from nemo_tune.storage.record import Record

FORMAT_VERSION = 1
# The fields whose attribute has another name, which the stored format fixes.
_STORED_AS = {"fingerprint": "meaning", "retryable": "forgiven"}


class Placement(TypedDict):
    """The partition and the constraints that jobs asked for."""

    since: int  # a trial's number
    where: str


@dataclass(frozen=True)
class StudyState:
    """What is stored of the study as a whole, each as a user attribute."""

    format_version: int = FORMAT_VERSION
    uid: str = ""  # tells this study's jobs and folders from those of one with the same name
    nemo_tune_version: str = ""
    metrics: list[str] = field(default_factory=lambda: [STEP_TIME.name])  # or ["custom"]
    spec: dict[str, Any] = field(default_factory=dict)  # the study file, without its secrets
    fingerprint: dict[str, Any] = field(default_factory=dict)  # all that a result depends on
    circumstances: str = ""  # a digest of what a failure depends on besides
    expert_defaults: bool = False  # a study that began without them goes on without them
    description: dict[str, Any] | None = None  # of a recipe that the catalogue lacks
    experience: dict[str, Any] | None = None  # from search.learn_from, whose sources may go
    prepared: dict[str, str] = field(default_factory=dict)  # checkpoint, data, index: folder
    preparation_jobs: int = 0  # those that have ended
    defaults: dict[str, Any] = field(default_factory=dict)  # the recipe's own settings
    baseline: dict[str, Any] | None = None  # those resolved, where they are valid
    candidates: int = 0  # the valid ones
    rejected: dict[str, int] = field(default_factory=dict)  # rule: count
    notes: list[str] = field(default_factory=list)
    outside: list[int] = field(default_factory=list)  # trials that the space no longer holds
    retryable: list[int] = field(default_factory=list)  # failed trials that may run again
    placements: list[Placement] = field(default_factory=list)  # the present one last
    spoiled: list[int] = field(default_factory=list)  # by a slow node, a stall or other hardware
    findings: list[str] = field(default_factory=list)  # what spoiled them, and what was done
    doubts: list[str] = field(default_factory=list)  # why the winner may be the wrong one
    ending: str = ""  # the sentence that says why the last run ended
    hours: float = 0.0  # with a driver running
    overhead_gpu_hours: float = 0.0  # preparation jobs, and held nodes between trials
    lease: dict[str, Any] | None = None  # the driver that runs it

    def attributes(self) -> dict[str, Any]:
        return {_STORED_AS.get(name, name): value for name, value in vars(self).items()}

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> Self:
        keys = {f.name: _STORED_AS.get(f.name, f.name) for f in fields(cls)}
        return cls(**{name: attributes[key] for name, key in keys.items() if key in attributes})


@dataclass
class StoredStudy:
    """The one owner of a study's state: only its methods change it. `Store` writes it."""

    name: str
    state: StudyState
    records: list[Record]  # by number

    @property
    def standings(self) -> list[Standing]:
        """The measured candidates that the study file still allows, best first."""
        outside = {*self.state.outside, *self.state.spoiled}
        return ranked((r for r in self.records if r.number not in outside), self.state.metrics)

    @property
    def winner(self) -> Standing | None:
        return next(iter(self.standings), None)

    @property
    def winners(self) -> dict[Settings, Standing]:
        """The best for each value of the knobs in `search.best_for_each`, the best of all first."""
        winners: dict[Settings, Standing] = {}
        for standing in self.standings:
            winners.setdefault(self.group_of(standing.resolved), standing)
        return winners

    def group_of(self, resolved: Settings) -> Settings:
        knobs = self.state.spec.get("search", {}).get("best_for_each", ())
        return Settings({knob: resolved.get(knob) for knob in knobs})

    @property
    def ties(self) -> list[Standing]:
        return tied_with_winner(self.standings)

    @property
    def front(self) -> list[Standing]:
        return pareto_front(self.standings, self.state.metrics)

    @property
    def baseline(self) -> Standing | None:
        return next((s for s in self.standings if s.resolved == self.state.baseline), None)

    @property
    def gpu_hours(self) -> float:
        return self.state.overhead_gpu_hours + sum(record.gpu_hours for record in self.records)

    @property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(record.outcome for record in self.records)

    @property
    def _has_launched(self) -> bool:
        return any(record.is_launched for record in self.records)

    def as_begun(self, spec: Spec) -> Spec:
        """With the defaults and the environment that its trials ran with."""
        is_plain = self._has_launched and not self.state.expert_defaults
        return spec.with_plain_defaults() if is_plain else spec

    def begin_run(
        self, version: str, spec: dict[str, Any], fingerprint: dict[str, Any], circumstances: str
    ) -> None:
        self._change(nemo_tune_version=version, spec=spec, ending="")
        self._change(fingerprint=fingerprint, circumstances=circumstances)
        self._change(expert_defaults=self.state.expert_defaults or not self._has_launched)
        self._change(uid=self.state.uid or secrets.token_hex(3))

    def end_run(self, ending: str) -> None:
        self._change(ending=ending)

    def set_lease(self, lease: dict[str, Any] | None) -> None:
        self._change(lease=lease)

    def set_description(self, description: dict[str, Any] | None) -> None:
        self._change(description=description)

    def set_experience(self, experience: dict[str, Any] | None) -> None:
        self._change(experience=experience)

    def set_prepared(self, folders: dict[str, str]) -> None:
        self._change(prepared=folders)

    def set_space(self, space: Space, notes: list[str], outside: list[int]) -> None:
        baseline = space.baseline()
        self._change(
            defaults=dict(space.scenario.defaults),
            baseline=dict(baseline.resolved) if baseline else None,
            candidates=len(space.valid),
            rejected=dict(space.rejected),
            notes=notes,
            outside=outside,
        )

    def set_placement(self, where: str) -> None:
        placements = self.state.placements
        if not placements or placements[-1]["where"] != where:
            since = len(self.records) if placements else 0
            self._change(placements=[*placements, Placement(since=since, where=where)])

    def set_review(
        self, spoiled: Iterable[int], findings: Iterable[str], doubts: Iterable[str]
    ) -> None:
        self._change(spoiled=sorted(spoiled), findings=list(findings), doubts=list(doubts))

    def allow_retry(self, numbers: Iterable[int]) -> None:
        self._change(retryable=list(dict.fromkeys([*self.state.retryable, *numbers])))

    def count_preparation_jobs(self, count: int = 1) -> None:
        self._change(preparation_jobs=self.state.preparation_jobs + count)

    def spend(self, hours: float = 0.0, gpu_hours: float = 0.0) -> None:
        """Time with a driver running, and GPU-hours that belong to no trial."""
        self._change(
            hours=self.state.hours + hours,
            overhead_gpu_hours=self.state.overhead_gpu_hours + gpu_hours,
        )

    def _change(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
