"""A study as it is stored: what the driver keeps, and what a report reads."""

import re
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypedDict

from nemo_tune.findings import Finding
from nemo_tune.metrics import STEP_TIME, is_timed, sign_of
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.spec.reading import read_stored
from nemo_tune.storage.lease import Lease
from nemo_tune.storage.ranking import Standing, only_screened, pareto_front, ranked
from nemo_tune.storage.record import Record
from nemo_tune.storage.safety import Safety

FORMAT_VERSION = 2
_HAS_RESULT = (Outcome.OK, Outcome.STOPPED, Outcome.OOM, Outcome.RUNNING)
_PICKS_HARDWARE = ("constraint", "gres", "clusters")  # of sbatch's options
_MACHINE_KEYS = ("executor", "nodes", "gpus_per_node", "gpu", "table", "image", "env")


class Placement(TypedDict):
    """The partition and the constraints that jobs asked for."""

    since: int  # a trial's number
    where: str


def placement_of(cluster: Mapping[str, Any]) -> str:
    """What picks the hardware, in words, from a `cluster` section as plain data."""
    partition, options = cluster["partition"], cluster["sbatch"]
    where = f"partition {partition}" if partition else "the default partition"
    asked = [f"{key} {options[key]}" for key in _PICKS_HARDWARE if key in options]
    return " with ".join([where, *asked])


def spec_as_run(stored: Mapping[str, Any]) -> Spec:
    """The workload and the machines of a stored study file. May raise InputError."""
    cluster = {key: stored["cluster"].get(key) for key in _MACHINE_KEYS}
    return read_stored({"workload": stored["workload"], "cluster": cluster})


@dataclass(frozen=True)
class StudyState:
    """What is stored of the study as a whole, each as a user attribute."""

    format_version: int = FORMAT_VERSION
    uid: str = ""  # tells this study's jobs and folders from those of one with the same name
    nemo_tune_version: str = ""
    metrics: list[str] = field(default_factory=lambda: [STEP_TIME.name])  # or ["custom"]
    spec: dict[str, Any] = field(default_factory=dict)  # the study file, without its secrets
    fingerprint: dict[str, Any] = field(default_factory=dict)  # all that a result depends on
    code_digest: str = ""  # of the user's script or command's files, as the last run found them
    edited_at: int = 0  # the trials before this one ran other code, and are set aside
    retry_key: str = ""  # a digest of what the user may change to have failed settings run again
    # What it began with, and goes on with unless its file says otherwise.
    kept_settings: dict[str, Any] = field(default_factory=dict)  # see Spec.kept_settings
    kept_space: dict[str, Any] | None = None  # in place of the default space
    kept_trials: list[int] = field(default_factory=list)  # they may win, though no space lists them
    switch_words: dict[str, str] = field(default_factory=dict)  # a word of its file: its meaning
    own_sampler: str = ""  # the class of one that its last run was given from Python
    is_finished: bool = False  # it launches nothing more until its file asks for something else
    description: dict[str, Any] | None = None  # of a recipe that the catalogue lacks
    experience: dict[str, Any] | None = None  # from search.learn_from, whose sources may go
    prepared: dict[str, str] = field(default_factory=dict)  # checkpoint, data, index: folder
    preparation_jobs: int = 0  # those that have ended
    defaults: dict[str, Any] = field(default_factory=dict)  # the settings of the user's own job
    baseline: dict[str, Any] | None = None  # those resolved, where they are valid
    groups: list[dict[str, Any]] = field(default_factory=list)  # those of search.best_for_each
    candidates: int = 0  # the valid ones
    rejected: dict[str, int] = field(default_factory=dict)  # rule: count
    notes: list[str] = field(default_factory=list)
    outside: list[int] = field(default_factory=list)  # trials that the space no longer holds
    retryable: list[int] = field(default_factory=list)  # failed trials that may run again
    placements: list[Placement] = field(default_factory=list)  # the present one last
    spoiled: list[int] = field(default_factory=list)  # by a slow node, a stall or other hardware
    findings: list[Finding] = field(default_factory=list)  # what spoiled them, and what was done
    doubts: list[Finding] = field(default_factory=list)  # why the winner may be the wrong one
    verification: dict[str, Any] | None = None  # the last. It may be of an earlier export
    ending: str = ""  # the sentence that says why the last run ended
    hours: float = 0.0  # with a driver running
    overhead_gpu_hours: float = 0.0  # preparation jobs, and held nodes between trials
    lease: Lease | None = None  # the driver that runs it

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> Self:
        return cls(**{f.name: attributes[f.name] for f in fields(cls) if f.name in attributes})


@dataclass
class StoredStudy:
    """The one owner of a study's state: only its methods change it. `Store` writes it."""

    name: str
    state: StudyState
    records: list[Record]  # by number

    # Which trials count is decided here alone. Each list narrows the one before it.

    @property
    def attempts(self) -> list[Record]:
        """The launched trials, of today's code, but for those that were cancelled."""
        launched = (r for r in self.records[self.state.edited_at :] if r.is_launched)
        return [r for r in launched if r.outcome != Outcome.CANCELLED or r.blame]

    @property
    def counted(self) -> list[Record]:
        """Those that speak for their settings: neither spoiled, nor failed of a mended cause."""
        left_out = {*self.state.retryable, *self.state.spoiled}
        return [record for record in self.attempts if record.number not in left_out]

    @property
    def contenders(self) -> list[Record]:
        """Those that the study file still allows, and that may win."""
        outside = set(self.state.outside)
        return [record for record in self.counted if record.number not in outside]

    @property
    def standings(self) -> list[Standing]:
        """The measured candidates, the winner, and then the others by their results."""
        return self.winner_first(ranked(self.contenders, self.state.metrics))

    @property
    def safety(self) -> Safety:
        """A command's own settings are those that the study was told to start with.

        A replayed table has none: its starting points are only hints.
        """
        gpu = self.state.spec.get("cluster", {}).get("gpu") or {}
        started = (record.resolved for record in self.records if record.role == Role.REQUESTED)
        is_table = self.state.spec.get("cluster", {}).get("executor") == "replay"
        own = Settings() if is_table or "tp" in self.state.defaults else next(started, Settings())
        return Safety(
            {**own, **self.state.defaults}, gpu.get("memory_gb"), gpu.get("name") != "cpu"
        )

    def winner_first(self, standings: list[Standing]) -> list[Standing]:
        """Of measured ones. Close speeds go to the safer; any other metric decides alone."""
        metric = self.state.metrics[0]
        if len(standings) < 2 or not is_timed(metric):
            return standings
        winner = self.safety.safest(standings, lambda s: s.values[0] ** sign_of(metric))
        return [winner, *(standing for standing in standings if standing is not winner)]

    @property
    def screened(self) -> list[Standing]:
        """The candidates that have only a screen, the fastest first."""
        return only_screened(self.contenders)

    def with_spoiled(self, numbers: Iterable[int]) -> Self:
        """A view of the study in which these trials are the spoiled ones."""
        return replace(self, state=replace(self.state, spoiled=list(numbers)))

    @property
    def winner(self) -> Standing | None:
        return next(iter(self.standings), None)

    @property
    def winners(self) -> dict[Settings, Standing]:
        """The best for each value of the knobs in `search.best_for_each`, the best of all first."""
        standings = self.standings
        groups: dict[Settings, list[Standing]] = {}
        for standing in standings:
            groups.setdefault(self.group_of(standing.resolved), []).append(standing)
        return {
            group: rivals[0] if rivals[0] is standings[0] else self.winner_first(rivals)[0]
            for group, rivals in groups.items()
        }

    def group_of(self, resolved: Settings) -> Settings:
        knobs = self.state.spec.get("search", {}).get("best_for_each", ())
        return Settings({knob: resolved.get(knob) for knob in knobs})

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
    def has_results(self) -> bool:
        """Whether new trials must compare with its own. A running one will have a result."""
        return any(record.outcome in _HAS_RESULT for record in self.records)

    def resumed(self, spec: Spec) -> Spec:
        """With the switches and the metric that it began with, unless the file names others."""
        state = self.state
        space = self._respelt(state.kept_space if spec.space is None else spec.space)
        starts = tuple(map(self._respelt, spec.search.start_with))
        search = spec.search.model_copy(update={"start_with": starts})
        spec = spec.model_copy(update={"space": space, "search": search})
        if self.has_results and "metric" not in spec.objective.model_fields_set:
            metric = tuple(state.spec["objective"]["metric"])
            objective = spec.objective.model_copy(update={"metric": metric})
            spec = spec.model_copy(update={"objective": objective})
        return spec.keeping(state.kept_settings)

    def _respelt(self, section: dict[str, Any] | None) -> dict[str, Any] | None:
        if not section or not self.state.switch_words or "switches" not in section:
            return section
        words = re.findall(r"\w+", str(section["switches"]).lower())
        meant = [self.state.switch_words.get(word, word) for word in words]
        return section | {"switches": meant[0] if len(meant) == 1 else meant}

    def has_finished(self, spec: Spec) -> bool:
        """Whether it has finished, and neither the study file nor the queue asks for more."""
        if not self.state.is_finished or self.outcomes[Outcome.WAITING]:
            return False
        return _asked_for(spec.public_dump()) == _asked_for(self.state.spec)

    def has_ended(self, spec: Spec) -> bool:
        """Whether its last run came to an end, with the search that this file asks for."""
        if not self.state.ending:
            return False
        asked, stored = spec.public_dump(), self.state.spec
        has_same_sources = asked["search"]["learn_from"] == stored["search"].get("learn_from")
        return has_same_sources and _asked_for(asked) == _asked_for(stored)

    def begin_run(
        self, version: str, space: Space, fingerprint: dict[str, Any], retry_key: str
    ) -> None:
        switches = space.choices.get("switches", ())
        if len(switches) == 1 and not any(record.is_launched for record in self.records):
            self._change(kept_settings={"switches": switches[0]})
        self._change(nemo_tune_version=version, spec=space.spec.public_dump())
        self._change(fingerprint=fingerprint, retry_key=retry_key, ending="", is_finished=False)
        self._change(uid=self.state.uid or secrets.token_hex(3))
        self._place(placement_of(self.state.spec["cluster"]))

    def is_edited(self, code_digest: str) -> bool:
        return self.state.code_digest not in ("", code_digest)

    def take_code(self, code_digest: str) -> None:
        """After an edit, the job is described again and the earlier results are set aside."""
        if self.is_edited(code_digest):
            launched = (record.number + 1 for record in self.records if record.is_launched)
            self._change(edited_at=max(launched, default=0), description=None)
        self._change(code_digest=code_digest)

    def end_run(self, ending: str) -> None:
        self._change(ending=ending)

    def set_own_sampler(self, name: str) -> None:
        self._change(own_sampler=name)

    def set_lease(self, lease: Lease | None) -> None:
        self._change(lease=lease)

    def set_description(self, description: dict[str, Any] | None) -> None:
        self._change(description=description)

    def set_experience(self, experience: dict[str, Any] | None) -> None:
        self._change(experience=experience)

    def set_verification(self, verification: dict[str, Any]) -> None:
        self._change(verification=verification)

    def set_prepared(self, folders: dict[str, str]) -> None:
        self._change(prepared=folders)

    def set_space(self, space: Space, notes: list[str], outside: list[int]) -> None:
        baseline = space.baseline()
        self._change(
            defaults={**space.scenario.defaults, **space.scenario.own},
            baseline=dict(baseline.resolved) if baseline else None,
            groups=list(map(dict, space.groups())),
            candidates=len(space.valid),
            rejected=dict(space.rejected),
            notes=notes,
            outside=outside,
        )

    def _place(self, where: str) -> None:
        placements = self.state.placements
        if not placements or placements[-1]["where"] != where:
            since = len(self.records) if placements else 0
            self._change(placements=[*placements, Placement(since=since, where=where)])

    def set_review(
        self, spoiled: Iterable[int], findings: Iterable[Finding], doubts: Iterable[Finding]
    ) -> None:
        self._change(spoiled=sorted(set(spoiled)), findings=list(findings), doubts=list(doubts))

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


def _asked_for(spec: Mapping[str, Any]) -> list[Any]:
    """The parts of a study file that decide which jobs it wants, beyond its fingerprint."""
    search = spec["search"] | {"parallel": None, "learn_from": None}
    sections = [spec[name] for name in ("space", "constraints", "rules_off")]
    return [*sections, search, spec["cluster"]["nodes"], placement_of(spec["cluster"])]
