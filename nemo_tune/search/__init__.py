"""What to launch next, which job to stop early, and when to end."""

from collections.abc import Sequence

from nemo_tune.search.base import Search
from nemo_tune.search.cost import expected_cost_gpu_hours
from nemo_tune.search.guided import GuidedSearch
from nemo_tune.search.history import Ended, History, Observation
from nemo_tune.search.standard import Choices, GridSearch, Judge, OptunaSearch
from nemo_tune.search.steps import screened_step_time_s
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec

__all__ = [
    "Ended",
    "History",
    "Observation",
    "Search",
    "expected_cost_gpu_hours",
    "make_search",
    "screened_step_time_s",
]


def make_search(
    spec: Spec,
    candidates: Sequence[Candidate],
    *,
    choices: Choices,
    judge_settings: Judge,
    custom_objective: bool = False,
) -> Search:
    """The search that `search.sampler` names, over the valid candidates.

    `judge_settings` turns a point of the product of `choices` into its candidate, or None.
    """
    if spec.search.sampler == "guided":
        return GuidedSearch(spec, candidates, custom_objective)
    kind = GridSearch if spec.search.sampler == "grid" else OptunaSearch
    return kind(spec, candidates, custom_objective, choices, judge_settings)
