"""Which candidate that has a result runs again: to confirm it, or to check its nodes."""

from collections.abc import Iterable

from nemo_tune.metrics import by_time
from nemo_tune.outcomes import Role
from nemo_tune.policy.costs import Costs
from nemo_tune.policy.review import Review
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.ranking import only_screened, ranked

_CLOSE_RUNNER_UP = 0.05  # a stopped candidate this near the best counts as a finalist
_MOST_RECHECKS = 2
_MOST_RECHECKS_WITH_A_BAD_NODE = 8


def to_confirm(study: StoredStudy, trials: Iterable[Record]) -> Record | None:
    return _first_without(Role.CONFIRM, study, trials)


def to_recheck(study: StoredStudy, review: Review) -> Record | None:
    done = {record.resolved for record in study.records if record.role == Role.RECHECK}
    most = _MOST_RECHECKS_WITH_A_BAD_NODE if review.bad_nodes else _MOST_RECHECKS
    return _first_without(Role.RECHECK, study, review.unchecked) if len(done) < most else None


def finalists(study: StoredStudy, costs: Costs) -> list[Record]:
    """For `search.confirm`: the measured candidates and those close behind them, best first."""
    records = [record for record in study.contenders if record.role != Role.CONFIRM]
    standings = ranked(records, study.state.metrics)
    if standings and by_time(study.state.metrics):
        limit = (1 + _CLOSE_RUNNER_UP) * costs.of(standings[0])
        standings += [
            screened for screened in only_screened(records) if costs.of(screened) <= limit
        ]
        standings.sort(key=costs.of)
    return [standing.records[0] for standing in standings]


def _first_without(role: Role, study: StoredStudy, trials: Iterable[Record]) -> Record | None:
    """The first of these whose settings have had no job in this role."""
    done = {record.resolved for record in study.attempts if record.role == role}
    return next((record for record in trials if record.resolved not in done), None)
