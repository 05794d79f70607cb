"""The functions of the public API."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import optuna
import pandas as pd

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.report import comparison
from nemo_tune.report.cautions import cautions, doubts
from nemo_tune.report.export import trials_frame
from nemo_tune.report.outcome import passed_over
from nemo_tune.run import run_study
from nemo_tune.run.objective import Result
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec, read
from nemo_tune.storage import StoredStudy, read_study, study_of
from nemo_tune.storage.database import connect
from nemo_tune.tasks.plan import known_space, ranked_candidates

logger = logging.getLogger(__name__)

_PLAN_FIGURES = ("step_time_s", "memory_gb", "fits")  # users take every other column for a knob


class _Study(optuna.Study):
    @property
    def best_trial(self) -> optuna.trial.FrozenTrial:
        """The winner. The trial with the best value may be spoiled, excluded or less safe."""
        fastest = super().best_trial  # which raises for several objectives, or with no result
        trials = self.trials
        winner = study_of(self.study_name, self.user_attrs, trials).winner
        return trials[winner.number] if winner else fastest


def load(source: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Read and check a study.

    Args:
        source: The study file's path, or its contents as a dict.

    Returns:
        The checked study, for `plan`, `optimize`, `Runner` and `GuidedSampler`.

    Raises:
        InputError: The study is wrong. The message has the place, the cause and the fix.

    Example:
        >>> spec = nemo_tune.load("study.yaml")
    """
    spec = read(source)
    build_space(spec)  # checks the knobs, constraints and recipe
    return spec


def optimize(
    spec: Spec,
    objective: Callable[[Result], float | Sequence[float]] | None = None,
    constraints: Iterable[Callable[[Settings], object]] = (),
    *,
    values: int = 1,
    early_stop: bool = False,
) -> optuna.Study:
    """Run the study, or go on with it.

    Args:
        spec: The study, from `load`.
        objective: Turns a job's `Result` into a number to minimize, in place of the study's metric.
        constraints: Added to the study's own. Each is given a candidate's settings, and true
            keeps it.
        values: How many numbers the objective returns. Several give a Pareto front.
        early_stop: Stop losers early. The objective must then grow with the step time, and
            not read the peak memory.

    Returns:
        The stored Optuna study. Its `best_trial` is the winner.

    Raises:
        KeyboardInterrupt: After Ctrl-C, once the jobs are cancelled.

    Example:
        >>> study = nemo_tune.optimize(spec, constraints=[lambda s: s.tp * s.cp <= 8])
        >>> study.best_trial.params
    """
    study = run_study(
        spec,
        objective=objective,
        values=values,
        early_stop=early_stop,
        constraints=list(constraints),
    )
    if not study.winner:
        outcomes = {outcome.value: count for outcome, count in study.outcomes.items()}
        logger.warning(f"No trial has a result. {study.state.ending} Outcomes: {outcomes}")
    for note in (*passed_over(study), *(cautions(study, study.winner) if study.winner else ())):
        logger.warning(note)
    for doubt in doubts(study):
        logger.warning(f"In doubt: {doubt}")
    return _Study(spec.name, connect(spec))


def plan(spec: Spec) -> pd.DataFrame:
    """List the valid candidates, and launch nothing.

    Args:
        spec: The study, from `load`.

    Returns:
        A row for each, the likely best first: its knobs, and the estimates step_time_s, memory_gb
        and fits. `.attrs["rejected"]` counts the other candidates by rule.

    Example:
        >>> nemo_tune.plan(spec).query("fits").head()
    """
    space = known_space(spec)
    space.require_candidates()
    rows = []
    for planned in ranked_candidates(space):
        figures = planned.figures()
        rows.append(planned.settings() | {name: figures[name] for name in _PLAN_FIGURES})
    frame = pd.DataFrame(rows)
    frame.attrs["rejected"] = dict(space.rejected)
    return frame


def results(study: optuna.Study) -> pd.DataFrame:
    """The trials as a table.

    Args:
        study: One that `optimize` or a `Runner` has run.

    Returns:
        A row for each trial: its knobs, outcome, figures and cost.

    Example:
        >>> nemo_tune.results(study).sort_values("step_time_s").head()
    """
    return trials_frame(_stored(study).records)


def compare(*studies: Spec | optuna.Study, tolerance: float = comparison.TOLERANCE) -> pd.DataFrame:
    """Set each study's winner against the first's.

    Args:
        *studies: Two or more that have run, each from `load` or from `optimize`.
        tolerance: The change in speed, as a share, that still counts as the same.

    Returns:
        A row for each: name, settings, step_time_s, tokens_per_second_per_gpu, change (a share,
        positive if faster) and verdict (faster, slower or same).

    Raises:
        InputError: They did not time the same work. The message says what differs.
        StudyError: One has no winner.

    Example:
        >>> nemo_tune.compare(last_month, today).verdict.tolist()
    """
    compared = comparison.compare(list(map(_stored, studies)), tolerance)
    return pd.DataFrame(each.data() for each in compared)


def _stored(study: object) -> StoredStudy:
    if isinstance(study, Spec):
        return read_study(study)
    if not isinstance(study, optuna.Study):
        raise InputError(
            f"compare takes studies, and was given a {type(study).__name__}. "
            "Give each as an argument of its own, from load or optimize."
        )
    return study_of(study.study_name, study.user_attrs, study.get_trials(deepcopy=False))
