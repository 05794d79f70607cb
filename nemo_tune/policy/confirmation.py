"""The finalists that `search.confirm` asks to have measured again."""

import dataclasses
from collections.abc import Sequence

from nemo_tune.metrics import by_time, sign_of
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.policy.evidence import Evidence
from nemo_tune.run.objective import metric_values
from nemo_tune.run.result import speeds_of
from nemo_tune.storage import Record
from nemo_tune.storage.ranking import ranked

_CLOSE_RUNNER_UP = 0.05  # a stopped candidate this near the best counts as a finalist


def finalists(records: Sequence[Record], metrics: list[str], evidence: Evidence) -> list[Record]:
    """The measured candidates, and those stopped close behind them, best first."""
    records = [r for r in records if r.role != Role.CONFIRM and evidence.allows(r)]
    sign = sign_of(metrics[0])
    costs = {s.resolved: (sign * s.values[0], s.records[0]) for s in ranked(records, metrics)}
    best = min((cost for cost, _ in costs.values()), default=None)
    for record in records:
        if (
            best
            and by_time(metrics)
            and record.outcome == Outcome.STOPPED
            and record.screened_step_time_s
        ):
            figures = speeds_of(evidence.candidate(record), record.screened_step_time_s)
            value = metric_values(dataclasses.replace(record, **figures), metrics)[0]
            if (cost := sign * value) <= best + _CLOSE_RUNNER_UP * abs(best):
                costs.setdefault(record.resolved, (cost, record))
    return [record for _, record in sorted(costs.values(), key=lambda pair: pair[0])]
