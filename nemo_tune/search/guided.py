"""The guided search: candidates in the order of their estimates."""

from nemo_tune.estimate import estimate
from nemo_tune.search.base import Search
from nemo_tune.search.history import Ended, History
from nemo_tune.space.candidate import Candidate


class GuidedSearch(Search):
    def _explore(self, history: History) -> Candidate | Ended:
        def rank(candidate: Candidate) -> tuple[bool, float]:
            prior = estimate(candidate)
            return (not prior.fits, prior.step_time_s) if prior else (False, 0.0)

        tried = {job.candidate for job in history}
        untried = [c for c in self._candidates if c not in tried]
        return min(untried, key=rank) if untried else self._all_tried()
