"""What a study should cost, before any job."""

from collections.abc import Sequence

from nemo_tune.estimate import estimate
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec


def expected_cost_gpu_hours(
    spec: Spec, candidates: Sequence[Candidate]
) -> tuple[float, float] | None:
    """The study with its sampler, and the grid run in full. None without estimates."""
    steps = spec.objective.steps[1] + 3
    costs = [
        c.gpus * (120 + e.fits * steps * e.step_time_s) / 3600
        for c in candidates
        if (e := estimate(c))
    ]
    return (sum(sorted(costs)[:8]), sum(costs)) if costs else None
