"""The functions of the public API."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import optuna
import pandas as pd

from nemo_tune.driver import run_study
from nemo_tune.driver.planning import known_space, ranked_candidates
from nemo_tune.driver.result import Result
from nemo_tune.report.export import trials_frame
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec, read
from nemo_tune.storage import Record
from nemo_tune.storage.database import connect

logger = logging.getLogger(__name__)


def load(source: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Read and check a study, from its file or from a dict. Raises InputError."""
    spec = read(source)
    Space(spec)  # checks the knobs, constraints and recipe
    return spec


def optimize(
    spec: Spec,
    objective: Callable[[Result], float] | None = None,
    constraints: Iterable[Callable[[Settings], object]] = (),
) -> optuna.Study:
    """Run the study, or go on with it.

    `objective` is minimized, in place of the study's metric. `constraints` are added to the
    study's own, and true keeps a candidate. Ctrl-C cancels the jobs and raises KeyboardInterrupt.
    """
    study = run_study(spec, objective=objective, constraints=list(constraints))
    if not study.winner:
        logger.warning(
            f"No trial has a result. {study.facts.ending} Outcomes: {dict(study.outcomes)}"
        )
    elif any(study.records[number].outcome == "ok" for number in study.facts.outside):
        logger.warning(
            "Optuna's best_trial may be one that the space no longer holds. "
            f"The winner is trial {study.winner.number}: {study.winner.settings}"
        )
    return optuna.load_study(study_name=spec.name, storage=connect(spec))


def plan(spec: Spec) -> pd.DataFrame:
    """The valid candidates, the likely best first: their knobs, step_time_s, memory_gb and fits.

    The figures are estimates. `.attrs["rejected"]` counts the others by rule.
    """
    space = known_space(spec)
    space.require_candidates()
    frame = pd.DataFrame(
        [{**p.candidate.settings, **p.figures()} for p in ranked_candidates(space)]
    )
    frame.attrs["rejected"] = dict(space.rejected)
    return frame


def results(study: optuna.Study) -> pd.DataFrame:
    """A row for each trial of a study that `optimize` or a `Runner` has run."""
    return trials_frame([Record.of(trial) for trial in study.get_trials(deepcopy=False)])
