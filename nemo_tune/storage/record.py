"""One trial, and its form in Optuna's storage."""

import math
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from typing import Any, Self

from optuna.trial import FrozenTrial, TrialState

from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings

# These are user attributes of their own. The rest share `details`, since each costs a transaction.
_ALWAYS_STORED = ("outcome", "reason", "steps_run", "gpu_hours")
_OWN_ATTRIBUTES = (
    *("settings", *_ALWAYS_STORED, "job_id"),
    *("step_time_s", "peak_memory_gb", "step_times", "startup_s"),
)
_MOST_INTERMEDIATE_VALUES = 20
_STATES = {
    Outcome.WAITING: TrialState.WAITING,
    Outcome.RUNNING: TrialState.RUNNING,
    Outcome.OK: TrialState.COMPLETE,
}


@dataclass(frozen=True)
class Record:
    number: int
    settings: Settings  # what the space chose
    resolved: Settings  # those, and the recipe's values of the other knobs
    outcome: Outcome = Outcome.RUNNING
    reason: str = ""
    role: Role = Role.SEARCH
    values: tuple[float, ...] | None = None  # the objective's; only for ok

    # The job.
    job_id: str | None = None
    log: str | None = None  # its path
    gpus: int = 0
    nodes: tuple[str, ...] = ()  # their names
    gpu_hours: float = 0.0
    time_limit_s: int | None = None
    variables: dict[str, str] = field(default_factory=dict)  # those that its framework gave it
    environment: dict[str, Any] = field(default_factory=dict)  # versions and hardware

    # What it measured. step_time_s, its spread and what follows from it are there only for ok.
    steps_run: int = 0
    step_times: dict[int, float] = field(default_factory=dict)
    startup_s: float | None = None
    peak_memory_gb: float | None = None
    step_time_s: float | None = None
    spread_s: float | None = None  # the standard deviation of the window's steps
    steps_counted: int = 0
    tokens_per_second: float | None = None
    tokens_per_second_per_gpu: float | None = None
    mfu: float | None = None  # model FLOPs over the GPUs' BF16 peak, from 0 to 1

    # Estimates, never results.
    screened_step_time_s: float | None = None  # from the few steps of a stopped job
    estimated_step_time_s: float | None = None  # from arithmetic, before the job
    estimated_memory_gb: float | None = None
    router_room_gb: float | None = None  # what an unbalanced router needs beyond the peak

    # Why there is no result.
    cause: str | None = None  # a name from measure.CAUSES, or for invalid the rule's
    blame: Blame | None = None
    is_unproved: bool = False  # the settings are blamed, but only this once and for no known cause
    line: str = ""  # the log's line that shows it
    advice: str = ""
    suspect_nodes: tuple[str, ...] = ()
    log_tail: str = ""

    @property
    def is_launched(self) -> bool:
        return self.outcome not in (Outcome.INVALID, Outcome.WAITING)

    @property
    def is_open_failure(self) -> bool:
        """It failed, and nothing proves that its settings would again."""
        return self.blame == Blame.CLUSTER or self.is_unproved

    @property
    def state(self) -> TrialState:
        if self.outcome in _STATES:
            return _STATES[self.outcome]
        is_fail = self.outcome == Outcome.CANCELLED or self.blame in (Blame.CLUSTER, Blame.SETUP)
        return TrialState.FAIL if is_fail else TrialState.PRUNED

    def candidate_in(self, space: Space) -> Candidate:
        """With the very values that its job was given, whatever the space would choose today."""
        candidate = space.candidate(Settings({**self.settings, **self.resolved}))
        return replace(candidate, settings=self.settings, resolved=self.resolved)

    def intermediate_values(self) -> dict[int, float]:
        """Evenly spaced steps and the last one. The attribute step_times holds them all."""
        steps = sorted(self.step_times)
        stride = math.ceil(len(steps) / _MOST_INTERMEDIATE_VALUES) or 1
        return {step: self.step_times[step] for step in steps[::-stride][::-1]}

    def plain(self, name: str) -> Any:
        """A field's value, with an enum as its word."""
        value = getattr(self, name)
        return value.value if isinstance(value, Enum) else value

    def attributes(self) -> dict[str, Any]:
        empty = Record(0, Settings(), Settings())
        details = {
            f.name: self.plain(f.name)
            for f in fields(self)
            if f.name not in ("number", "values")
            and getattr(self, f.name) != getattr(empty, f.name)
        }
        details |= {"settings": dict(self.settings), "resolved": dict(self.resolved)}
        if self.step_times:
            details["step_times"] = {str(step): time for step, time in self.step_times.items()}
        always = {name: self.plain(name) for name in _ALWAYS_STORED}
        own = {name: details.pop(name) for name in _OWN_ATTRIBUTES if name in details}
        return always | own | {"details": details}

    @classmethod
    def of(cls, trial: FrozenTrial) -> Self:
        known = {f.name for f in fields(cls)}
        stored = trial.user_attrs | trial.user_attrs.get("details", {})
        given: dict[str, Any] = {name: value for name, value in stored.items() if name in known}
        settings = given.get("settings", trial.system_attrs.get("fixed_params", trial.params))
        given |= {
            "number": trial.number,
            "settings": Settings(settings),
            "resolved": Settings(given.get("resolved", settings)),
            "step_times": {int(step): time for step, time in given.get("step_times", {}).items()},
            "nodes": tuple(given.get("nodes", ())),
            "suspect_nodes": tuple(given.get("suspect_nodes", ())),
            "values": tuple(trial.values) if trial.state == TrialState.COMPLETE else None,
        }
        # The state is written last, so until then the other attributes may be half written.
        if trial.state == TrialState.WAITING:
            given["outcome"] = Outcome.WAITING
        elif not trial.state.is_finished():
            given["outcome"] = Outcome.RUNNING
        elif given.get("outcome") in (None, Outcome.RUNNING):  # another program ended the trial
            is_complete = trial.state == TrialState.COMPLETE
            given["outcome"] = Outcome.OK if is_complete else Outcome.CANCELLED
        for name, words in (("outcome", Outcome), ("role", Role), ("blame", Blame)):
            if name in given:
                given[name] = words(given[name])
        return cls(**given)
