"""Which knobs decide the result, judged on every timed candidate: screened ones too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from nemo_tune.metrics import cost_per_second, is_timed, sign_of
from nemo_tune.reports import about
from nemo_tune.reports.figures import STEP_TIME, Figure, counted, metrics_of
from nemo_tune.reports.settings import knobs_of, setting
from nemo_tune.space.candidate import candidate_of
from nemo_tune.storage import Standing, StoredStudy

_CHANCE = 0.05  # that any idle knob is named
_LEAST_SHARE = 0.01
_LEAST_SPARE = 2  # candidates beyond what a fit uses up, which show its noise


@dataclass(frozen=True)
class Importance:
    figure: Figure
    value_of: Callable[[Standing], float | None]  # also of one that was only screened
    candidates: int
    shares: dict[str, float]  # of the variance, for the knobs with a sure effect, the largest first

    def sentence(self) -> str:
        among = f"{counted(self.candidates, 'timed candidate')}, stopped ones too"
        if not self.shares:
            return f"No knob's effect can be told from the others' and the noise in {among}."
        listed = ", ".join(f"{knob} {share:.0%}" for knob, share in self.shares.items())
        return (
            f"Of the variance in {self.figure.label} among {among}: {listed}. "
            "No other knob shows an effect of its own there."
        )


def importance_of(study: StoredStudy, index: int = 0) -> Importance:
    """For one of its metrics. A screen foretells only speed, which then stands for any other."""
    figure, metric = metrics_of(study)[index], study.state.metrics[index]
    if study.screened and not is_timed(metric):
        figure = STEP_TIME
    scenario = about.scenario(study)

    def value_of(standing: Standing) -> float | None:
        if standing.is_measured or figure is STEP_TIME:
            return figure.value_of(standing)
        per_second = cost_per_second(metric, candidate_of(standing.resolved, scenario))
        return (standing.step_time_s * per_second) ** sign_of(metric)

    timed = [each for each in study.standings + study.screened if value_of(each) is not None]
    records, values = [each.records[0] for each in timed], np.array(list(map(value_of, timed)))
    knobs = {knob: [setting(record, knob) for record in records] for knob in knobs_of(records)}
    # Knobs multiply a speed. A custom objective may be zero or negative.
    shares = _shares(knobs, np.log(values) if all(values > 0) else values)
    return Importance(figure, value_of, len(timed), shares)


class _Fit(NamedTuple):
    columns: NDArray[np.float64]
    rank: int
    squares: float  # that it leaves unexplained


def _shares(knobs: dict[str, list[Any]], values: NDArray[np.float64]) -> dict[str, float]:
    """Forward selection by the F-test. Knobs that always changed together share one name."""
    terms = [(knob, columns) for knob, own in knobs.items() for columns in _terms(own)]
    if not terms or np.allclose(values, values[0], atol=0):
        return {}
    fit = _fitted(np.ones((len(values), 1)), values)
    total, shares = fit.squares, dict[str, float]()
    while fit.squares > _LEAST_SHARE * total:
        fits = [(knob, _fitted(np.hstack([fit.columns, c]), values)) for knob, c in terms]
        best = min((wider for _, wider in fits), key=lambda wider: _chance(fit, wider, total))
        share = (fit.squares - best.squares) / total
        if _chance(fit, best, total) > _CHANCE / len(terms) or share < _LEAST_SHARE:
            break
        alike = (
            knob
            for knob, wider in fits
            if wider.rank == best.rank and abs(wider.squares - best.squares) < 1e-9 * total
        )
        name = " or ".join(dict.fromkeys(alike))
        shares[name], fit = shares.get(name, 0) + share, best
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _terms(settings: Sequence[Any]) -> list[NDArray[np.float64]]:
    """A knob's columns: one for each of its values and, for sizes, a trend that needs less data."""
    words = np.array(list(map(str, settings)))[:, None]
    each = (words == np.unique(words)).astype(float)
    are_sizes = all(isinstance(value, int) and value > 0 for value in settings)
    if are_sizes and each.shape[1] > 2:
        return [each, np.log(settings)[:, None]]
    return [each] if each.shape[1] > 1 else []


def _fitted(columns: NDArray[np.float64], values: NDArray[np.float64]) -> _Fit:
    weights, _, rank, _ = np.linalg.lstsq(columns, values, rcond=1e-9)
    return _Fit(columns, int(rank), float(np.sum((values - columns @ weights) ** 2)))


def _chance(fit: _Fit, wider: _Fit, total: float) -> float:
    """That noise alone would let the wider fit gain so much."""
    added, spare = wider.rank - fit.rank, len(fit.columns) - wider.rank
    if not added or spare < _LEAST_SPARE:
        return 1.0
    noise = max(wider.squares, 1e-12 * total) / spare
    return float(fdtrc(added, spare, max(0, fit.squares - wider.squares) / added / noise))
