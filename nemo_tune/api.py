"""The functions of the public API."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.metrics import by_time
from nemo_tune.reports import comparison
from nemo_tune.reports import export as exporting
from nemo_tune.reports.bill import priced
from nemo_tune.reports.cautions import cautions, doubts
from nemo_tune.reports.compared import studies_and_logs
from nemo_tune.reports.long_runs import pace_of_file
from nemo_tune.reports.outcome import passed_over
from nemo_tune.reports.page import write_report
from nemo_tune.run import run_study
from nemo_tune.run.callbacks import Callback
from nemo_tune.run.objective import Result
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec, read
from nemo_tune.storage import StoredStudy, read_study, study_of
from nemo_tune.storage.database import connect
from nemo_tune.storage.optuna_studies import WinnerStudy
from nemo_tune.storage.study import spec_as_run
from nemo_tune.tasks.plan import known_space, ranked_candidates

logger = logging.getLogger(__name__)

_PLAN_FIGURES = ("step_time_s", "memory_gb", "fits")  # users take every other column for a knob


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
    sampler: BaseSampler | None = None,
    pruner: BasePruner | None = None,
    callbacks: Iterable[Callback] | None = None,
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
        sampler: An Optuna sampler, in place of `search.sampler`.
        pruner: An Optuna pruner, in place of the stop rule. It judges each step's time.
        callbacks: Each is given the study and each trial that finishes. It may call `study.stop()`.

    Returns:
        The stored Optuna study. Its `best_trial` is the winner.

    Raises:
        KeyboardInterrupt: After Ctrl-C, once the jobs are cancelled.

    Example:
        >>> study = nemo_tune.optimize(spec, constraints=[lambda s: s.tp * s.cp <= 8])
        >>> study.best_trial.params
    """
    callbacks = _callbacks(callbacks)
    _require_object("sampler", sampler, "sample_independent", "optuna.samplers.TPESampler()")
    _require_object("pruner", pruner, "prune", "optuna.pruners.MedianPruner()")
    if pruner and not (values == 1 if objective else by_time(spec.objective.metric)):
        raise InputError("A pruner judges step times, so it needs one metric that is a speed.")
    study = run_study(
        spec,
        objective=objective,
        values=values,
        early_stop=early_stop,
        constraints=list(constraints),
        sampler=sampler,
        pruner=pruner,
        callbacks=callbacks,
    )
    if not study.winner:
        outcomes = {outcome.value: count for outcome, count in study.outcomes.items()}
        logger.warning(f"No trial has a result. {study.state.ending} Outcomes: {outcomes}")
    for note in (*passed_over(study), *(cautions(study, study.winner) if study.winner else ())):
        logger.warning(note)
    for doubt in doubts(study):
        logger.warning(f"In doubt: {doubt}")
    return WinnerStudy(spec, connect(spec), sampler, pruner)


def _require_object(name: str, given: object, method: str, example: str) -> None:
    if given is not None and (isinstance(given, type) or not hasattr(given, method)):
        raise InputError(f"{name}={given!r} is no {name}. Give an object, such as {example}.")


def _callbacks(given: Iterable[Callback] | None) -> list[Callback]:
    callbacks = list(given) if isinstance(given, Iterable) else None
    if given is not None and (callbacks is None or not all(map(callable, callbacks))):
        raise InputError("callbacks must be a list of functions of a study and a trial.")
    return callbacks or []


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
    return exporting.trials_frame(_stored(study).records)


def compare(
    *studies: Spec | optuna.Study | str | os.PathLike[str], tolerance: float = comparison.TOLERANCE
) -> pd.DataFrame:
    """Set each study's winner, and each long run, against the first study's winner.

    Args:
        *studies: Two or more that have run, each from `load` or from `optimize`, or its file's
            path. After the first, a training log's path may stand for one.
        tolerance: The change in speed, as a share, that still counts as the same.

    Returns:
        A row for each study and then each log: name, settings, step_time_s,
        tokens_per_second_per_gpu, change (a share, positive if faster) and verdict (faster, slower
        or same). A log adds slower_from_step, paused_share and stalled_share.

    Raises:
        InputError: They did not time the same work. The message says what differs.
        StudyError: One has no winner.

    Example:
        >>> nemo_tune.compare(last_month, today).verdict.tolist()
    """
    stored, logs = studies_and_logs(
        [Path(each) if isinstance(each, str | os.PathLike) else _stored(each) for each in studies]
    )
    rows = [each.data() for each in comparison.compare(stored, tolerance)]
    rows += [pace_of_file(log, stored[0], tolerance).data() for log in logs]
    return pd.DataFrame(rows)


def report(study: Spec | optuna.Study, path: str | os.PathLike[str] = "report.html") -> Path:
    """Write the report, one page that needs no network.

    Args:
        study: One that has run, from `load` or from `optimize`.
        path: The file to write.

    Returns:
        Its path.

    Example:
        >>> nemo_tune.report(study, "report.html")
    """
    stored = _with_state(study)
    write_report(priced(stored, study) if isinstance(study, Spec) else stored, Path(path))
    return Path(path)


def export(study: Spec | optuna.Study, format: str) -> str:
    """The winner, or all the trials, as `nemo-tune export` prints them.

    Args:
        study: One that has run, from `load` or from `optimize`.
        format: recipe, overrides, script, diff, csv, json or trajectory.

    Returns:
        The text. Notes that it has no room for go to the `nemo_tune` logger.

    Raises:
        StudyError: It has no winner, or its workload has no such format.

    Example:
        >>> Path("winner.py").write_text(nemo_tune.export(study, "recipe"))
    """
    stored = _with_state(study)
    if isinstance(study, Spec):
        spec = study
    else:
        spec = study.spec if isinstance(study, WinnerStudy) else spec_as_run(stored.state.spec)
    text = exporting.export(stored, spec, format)
    for note in exporting.notes_beside(stored, spec, format):
        logger.warning(note)
    return text


def _with_state(study: Spec | optuna.Study) -> StoredStudy:
    stored = _stored(study)
    if not stored.state.spec:
        raise InputError(
            f"{stored.name} is no study of `nemo_tune.optimize`. "
            "Use `nemo_tune.results` for the trials of a Runner."
        )
    return stored


def _stored(study: object) -> StoredStudy:
    if isinstance(study, Spec):
        return read_study(study)
    if not isinstance(study, optuna.Study):
        raise InputError(
            f"A study is needed, and a {type(study).__name__} was given. "
            "Give each as an argument of its own, from load or optimize."
        )
    return study_of(study.study_name, study.user_attrs, study.get_trials(deepcopy=False))
