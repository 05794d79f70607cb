"""What earlier studies and logs teach: reading them, and the estimates that they correct."""

from nemo_tune.search.corrected import Corrected
from nemo_tune.search.experience.lessons import corrected_estimates, corrected_trials, learned_lines
from nemo_tune.search.experience.sources import gather, studies_beside

__all__ = [
    "Corrected",
    "corrected_estimates",
    "corrected_trials",
    "gather",
    "learned_lines",
    "studies_beside",
]
