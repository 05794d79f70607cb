"""Review a study's results: which are spoiled, which need another job, and what is in doubt.

All of it follows from the stored trials, so a new driver comes to the same view.
"""

from collections.abc import Callable, Iterable

from nemo_tune.metrics import by_time
from nemo_tune.outcomes import Outcome
from nemo_tune.policy.costs import Costs
from nemo_tune.policy.review import hardware, leaders, nodes
from nemo_tune.policy.review.result import Review
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.ranking import is_screen

__all__ = ["Review", "review"]


def review(study: StoredStudy, costs: Costs, candidate_of: Callable[[Record], Candidate]) -> Review:
    """Each check sees only the trials that those before it have not spoiled."""
    found = hardware.mixed(study.with_spoiled(()))
    metrics = study.state.metrics
    if not by_time(metrics):
        for race in _races(study.with_spoiled(found.spoiled)):
            found += leaders.tie_by_values(race, metrics)
        return found

    runs = _timed(study.with_spoiled(found.spoiled).counted)
    pairs = nodes.pairs_in(runs, costs)
    slow_nodes = nodes.slow_nodes(pairs)
    found += nodes.slowed_by(slow_nodes, runs)
    found += leaders.passing_stalls(study.with_spoiled(found.spoiled).counted, costs)
    found += nodes.drift(pairs, slow_nodes)

    study = study.with_spoiled(found.spoiled)
    for race in _races(study):
        found += leaders.review_leaders(race, study, costs)
        found += nodes.unchecked_losers(race, pairs, slow_nodes, costs)
    return found + hardware.impossible_mfu(study.counted, candidate_of)


def _timed(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.outcome == Outcome.OK or is_screen(record)]


def _races(study: StoredStudy) -> list[list[Record]]:
    """With search.best_for_each, each group of candidates has a race of its own."""
    races: dict[Settings, list[Record]] = {}
    for record in _timed(study.contenders):
        races.setdefault(study.group_of(record.resolved), []).append(record)
    return list(races.values())
