"""What to launch next, which job to stop early, and when to end."""

from collections.abc import Callable, Sequence

from optuna.samplers import BaseSampler

from nemo_tune.search.base import Search
from nemo_tune.search.goal import Foresee, Goal, as_step_time
from nemo_tune.search.guided import GuidedSearch
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.own_sampler import OwnSamplerSearch
from nemo_tune.search.past import Experience
from nemo_tune.search.standard import GridSearch, OptunaSearch
from nemo_tune.search.steps import screened_step_time_s
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage.safety import Safety

__all__ = [
    "Ended",
    "Experience",
    "Foresee",
    "History",
    "Observation",
    "Search",
    "screened_step_time_s",
    "search_for",
]


def search_for(
    space: Space,
    metrics: Sequence[str] = (),
    experience: Experience | None = None,
    foresee: Foresee | None = None,
    only: Sequence[Candidate] | None = None,
    safety: Callable[[], Safety] = lambda: Safety({}),
    sampler: BaseSampler | None = None,
) -> Search:
    """The search that `search.sampler` names, unless the user gives a `sampler`.

    `metrics` replace the study file's: a custom objective has a `custom` for each of its values.
    With `foresee`, a custom objective of one value stops losers early, as the step time does.
    `only` stands in for the space's valid candidates.
    """
    spec = space.spec
    goal = Goal(
        metrics=tuple(metrics) or spec.objective.metric,
        group_knobs=spec.search.best_for_each,
        custom_cost=as_step_time(foresee, space.valid) if foresee else None,
        safety=safety,
    )
    if sampler:
        return OwnSamplerSearch(space, goal, only, sampler)
    if spec.search.sampler == "guided":
        return GuidedSearch(space, goal, experience.sources if experience else (), only)
    return (GridSearch if spec.search.sampler == "grid" else OptunaSearch)(space, goal, only)
