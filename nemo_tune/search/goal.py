"""What the search is after: its metrics, and the groups that each need a winner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nemo_tune.errors import InputError
from nemo_tune.metrics import by_time, cost_per_second
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage.safety import Safety

# A custom objective's value for a candidate, if a step of it took that many seconds.
Foresee = Callable[[Candidate, float], float]
Group = tuple[Any, ...]

_STEP_TIMES_S = np.geomspace(1e-4, 1e5, 200)


def plain_safety() -> Safety:
    """For a search that knows neither the user's own job nor the GPU's memory."""
    return Safety({})


@dataclass(frozen=True)
class Goal:
    metrics: tuple[str, ...]
    group_knobs: tuple[str, ...] = ()  # each combination of their values gets a winner
    custom_cost: Foresee | None = None  # from `as_step_time`
    safety: Callable[[], Safety] = plain_safety  # it decides between close candidates

    @property
    def by_time(self) -> bool:
        """Whether the step time alone ranks the candidates, so that first steps foretell it."""
        return by_time(self.metrics) or self.custom_cost is not None

    def cost(self, candidate: Candidate, step_time_s: float) -> float:
        """Positive, and least for the best. Only for a goal that is `by_time`."""
        if self.custom_cost:
            return self.custom_cost(candidate, step_time_s)
        return step_time_s * cost_per_second(self.metrics[0], candidate)

    def group(self, candidate: Candidate) -> Group:
        return tuple(candidate.resolved.get(knob) for knob in self.group_knobs)


def as_step_time(foresee: Foresee, candidates: Sequence[Candidate]) -> Foresee:
    """Express a custom value as the step time at which the first candidate would have it.

    The value may be negative or have any scale. A step time has neither problem, so that margins
    such as 2% keep their meaning.
    """

    @cache
    def values() -> list[float]:
        found = [foresee(candidates[0], time_s) for time_s in _STEP_TIMES_S.tolist()]
        if not (found == sorted(found) and found[0] < found[-1]):
            raise InputError(
                "The objective does not grow with the step time, so a job's first steps cannot "
                "foretell it. Run it without early stopping."
            )
        return found

    def cost(candidate: Candidate, step_time_s: float) -> float:
        return float(np.interp(foresee(candidate, step_time_s), values(), _STEP_TIMES_S))

    return cost
