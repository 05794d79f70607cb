"""Keep a stall, or a gap within the noise, from deciding between the leaders.

A race is the timed trials that compete for one win.
"""

from collections.abc import Callable, Sequence

from nemo_tune.findings import Kind, finding
from nemo_tune.metrics import sign_of
from nemo_tune.noise import Gap, Mean, gap_between
from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.policy.costs import Costs
from nemo_tune.policy.review.result import Review, numbers
from nemo_tune.search.base import MARGIN
from nemo_tune.storage import Record, Standing, StoredStudy
from nemo_tune.storage.ranking import by_settings, only_screened, ranked

_TIE_ERRORS = 1.28  # a lead of so many standard errors is real 9 times in 10


def passing_stalls(records: Sequence[Record], costs: Costs) -> Review:
    """A stall that another run of the same settings did not have was the cluster's."""
    found = Review()
    for runs in by_settings(record for record in records if record.outcome == Outcome.OK):
        calmest = min(runs, key=costs.stalled_share)
        stalled = numbers(run for run in runs if costs.is_worse_stall(run, calmest))
        calm = [run.number for run in runs if run.number not in stalled]
        if stalled:
            passing = finding(Kind.PASSING_STALL, trials=stalled, calm_trials=calm)
            found += Review(spoiled=tuple(stalled), findings=(passing,))
    return found


def review_leaders(race: Sequence[Record], study: StoredStudy, costs: Costs) -> Review:
    """What is still open between the leaders, and what measuring them again has shown."""
    measured = ranked(race, study.state.metrics)
    if not measured:
        return Review()
    found = _deciding_stall([*measured, *only_screened(race)], costs)
    winner = study.winner_first(measured)[0]
    if len(measured) > 1 and winner is measured[0]:  # a safer winner is slower on purpose
        found += _close_finish(winner, measured[1], costs)
    return found + _repeats(winner, study.records)


def tie_by_values(race: Sequence[Record], metrics: Sequence[str]) -> Review:
    """Steps say nothing of the noise of other metrics. It takes repeated runs to tell."""
    measured = ranked(race, metrics)
    if len(measured) < 2:
        return Review()

    def cost(record: Record) -> Mean:
        assert record.values
        return Mean(sign_of(metrics[0]) * record.values[0])

    return _tie(measured[1], _lead(measured[0], measured[1], cost))


def _deciding_stall(standings: Sequence[Standing], costs: Costs) -> Review:
    """The candidate that is the fastest but for its stalls, and no longer with them."""
    calmest = min(standings, key=lambda standing: costs.mean_calm(standing.records))
    runs, first = calmest.records, calmest.records[0]
    calm_cost, least_cost = costs.mean_calm(runs), min(map(costs.of, standings))
    would_win = (1 + MARGIN) * calm_cost < least_cost < costs.of(calmest)
    if not (would_win and any(map(costs.has_stall, runs))) or costs.always_stalls(first):
        return Review()
    if calmest is standings[0]:  # only a screen is ahead of it, so it wins anyway
        return Review(stalled=(first,))
    facts = {"trials": numbers(runs), "calm_s": calm_cost / costs.per_second(first)}
    if len(runs) > 1:  # the stall is the settings' own, so the ranking is right
        return Review(findings=(finding(Kind.STALL_CAME_BACK, **facts),))
    return Review(stalled=(first,), doubts=(finding(Kind.STALL_SEEN_ONCE, **facts),))


def _close_finish(winner: Standing, rival: Standing, costs: Costs) -> Review:
    """Neither runs again: it would take many runs to part two that one run cannot."""

    def cost(record: Record) -> Mean:
        """A stall counts in the ranking. It is looked at by itself, and so is no noise."""
        return Mean(costs.whole(record).value, costs.calm(record).error)

    return _tie(rival, _lead(winner, rival, cost))


def _lead(winner: Standing, rival: Standing, cost: Callable[[Record], Mean]) -> Gap:
    return gap_between([*map(cost, rival.records)], [*map(cost, winner.records)])


def _tie(rival: Standing, lead: Gap) -> Review:
    most_lost, trials = -lead.least(_TIE_ERRORS), numbers(rival.records)
    if most_lost > MARGIN:
        return Review(doubts=(finding(Kind.TIE, trials=trials, share=most_lost),))
    if most_lost > 0:
        return Review(findings=(finding(Kind.HARMLESS_TIE, trials=trials, share=MARGIN),))
    return Review()


def _repeats(winner: Standing, records: Sequence[Record]) -> Review:
    failures = tuple(
        finding(Kind.WINNER_FAILED, trial=record.number)
        for record in records
        if record.role == Role.CONFIRM and record.blame == Blame.SETTINGS
        if record.resolved == winner.resolved
    )
    times_s = [record.step_time_s for record in winner.records]
    if len(times_s) == 1:
        return Review(doubts=failures)
    repeated = finding(Kind.WINNER_REPEATED, runs=len(times_s), step_times_s=times_s)
    return Review(findings=(repeated,), doubts=failures)
