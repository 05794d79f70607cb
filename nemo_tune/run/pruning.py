"""Let an Optuna pruner stop jobs: in a user's own study, or in one of ours."""

from collections.abc import Mapping

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.pruners import BasePruner
from optuna.study import StudyDirection
from optuna.trial import TrialState

from nemo_tune.metrics import cost_per_second, sign_of
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.policy.evidence import Evidence
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.database import quiet_optuna


class StepReports:
    """Reports a job's steps to its trial, each once. Where more is better, it reports a rate."""

    def __init__(self, trial: optuna.Trial, last_step: int) -> None:
        """`last_step` ends the window."""
        self.trial, self._last_step = trial, last_step
        self._is_rate = trial.study.direction == StudyDirection.MAXIMIZE
        self._reported: set[int] = set()

    def reason_to_stop(self, step_times: Mapping[int, float]) -> str | None:
        """Not while the job warms up, nor once it has all but reached the window's end."""
        reason = None
        for step in sorted(step_times.keys() - self._reported):
            self.report(step, step_times[step])
            if not reason and len(self._reported) >= SCREEN_STEPS and self.trial.should_prune():
                reason = f"{type(self.trial.study.pruner).__name__} stopped it at step {step}."
        return reason if max(step_times, default=0) < self._last_step - 1 else None

    def report(self, step: int, time_s: float) -> None:
        if step not in self._reported:
            self._reported.add(step)
            self.trial.report(1 / time_s if self._is_rate else time_s, step)


class OwnPruner:
    """It judges a copy of the study in memory, as a stored report of each step would be slow."""

    def __init__(self, pruner: BasePruner, study: StoredStudy, evidence: Evidence) -> None:
        self._study, self._metric = study, study.state.metrics[0]
        self._candidate_of = evidence.candidate
        self._last_step = study.state.spec["objective"]["steps"][1]
        with quiet_optuna():
            self._copy = optuna.create_study(
                study_name=study.name,
                direction="minimize" if sign_of(self._metric) > 0 else "maximize",
                pruner=pruner,
                sampler=optuna.samplers.RandomSampler(),
            )
        self._added = 0
        self._open: dict[int, StepReports] = {}

    def reason_to_stop(self, record: Record) -> str | None:
        """Of a running trial. A stopped candidate runs again only to be measured whole."""
        with quiet_optuna():
            self._catch_up()
        reason = self._open[record.number].reason_to_stop(self._costs(record))
        jobs = [r for r in self._study.counted if r.resolved == record.resolved]
        is_repeat = record.role == Role.CONFIRM or any(
            job.outcome in (Outcome.OK, Outcome.STOPPED) for job in jobs
        )
        return None if is_repeat else reason

    def _catch_up(self) -> None:
        records = self._study.records
        for record in records[self._added :]:
            self._add(record)
        for record in [records[n] for n in self._open if records[n].state.is_finished()]:
            reports = self._open.pop(record.number)
            if record.number in self._study.state.spoiled:
                self._copy.tell(reports.trial, state=TrialState.FAIL)
                continue
            for step, cost in self._costs(record).items():
                reports.report(step, cost)
            if record.step_times:
                reports.trial.should_prune()  # Hyperband learns of a trial only by being asked
            self._copy.tell(reports.trial, record.values, record.state)

    def _add(self, record: Record) -> None:
        """In the order of the stored trials, so that it has the same number."""
        params = dict(record.settings)
        distributions = {k: CategoricalDistribution([value]) for k, value in params.items()}
        self._copy.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING, params=params, distributions=dict(distributions)
            )
        )
        trial = optuna.Trial(self._copy, self._added)
        self._open[record.number] = StepReports(trial, self._last_step)
        self._added += 1

    def _costs(self, record: Record) -> dict[int, float]:
        """Each step's time, weighed as the study's metric weighs it."""
        if not record.step_times:
            return {}
        per_second = cost_per_second(self._metric, self._candidate_of(record))
        return {step: time_s * per_second for step, time_s in sorted(record.step_times.items())}
