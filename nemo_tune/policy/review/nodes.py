"""Tell a slow node, or a cluster whose speed drifts, from slow settings.

Only the same settings run twice can tell them apart. A job goes at its slowest node's pace.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from statistics import median
from typing import Any

from nemo_tune.findings import Kind, finding
from nemo_tune.noise import Gap, gap_between
from nemo_tune.outcomes import Role
from nemo_tune.policy.costs import Costs
from nemo_tune.policy.review.result import Review, numbers
from nemo_tune.storage import Record
from nemo_tune.storage.ranking import by_settings

# As shares. Two healthy runs of one job differ by some 3%.
_SLOW, _DRIFT = 0.1, 0.05
_LEAST_ERROR = 0.015  # of a gap between two screens
# As factors. A loser is suspect if the estimates put it at most so far behind the leader, and it
# came out so much further behind than they said. A throttled GPU explains no more than _SLOWEST.
_HOPEFUL, _SURPRISE, _SLOWEST = 1.1, 1.15, 2.0
_USUAL_SLOWNESS = 1.3


@dataclass(frozen=True)
class Pair:
    """Two runs of the same settings."""

    slow: Record
    fast: Record
    gap: Gap

    @property
    def only_slow_had(self) -> set[str]:
        return set(self.slow.nodes) - set(self.fast.nodes)

    @property
    def facts(self) -> dict[str, Any]:
        return {"slow": self.slow.number, "fast": self.fast.number, "share": self.gap.size}


@dataclass(frozen=True)
class SlowNode:
    nodes: set[str]  # it is one of these
    factor: float
    pair: Pair  # the first that showed it


def pairs_in(runs: Sequence[Record], costs: Costs) -> list[Pair]:
    pairs = []
    for group in by_settings(runs):
        for one, other in itertools.combinations(group, 2):
            is_slower = _gap(one, other, costs).size > 0
            slow, fast = (one, other) if is_slower else (other, one)
            pairs.append(Pair(slow, fast, _gap(slow, fast, costs)))
    return pairs


def slow_nodes(pairs: Sequence[Pair]) -> list[SlowNode]:
    """The nodes that explain most of the gaps, and then those that explain the gaps left."""
    gaps = [pair for pair in pairs if pair.gap.least() > _SLOW and pair.fast.nodes]
    healthy = _cleared(pairs) | {node for pair in gaps for node in pair.fast.nodes}
    found = []
    while votes := Counter(node for pair in gaps for node in set(pair.slow.nodes) - healthy):
        likeliest = max(sorted(votes), key=votes.__getitem__)
        explained = [pair for pair in gaps if likeliest in pair.slow.nodes]
        suspects = _shared_nodes([pair.slow for pair in explained]) - healthy
        factor = 1 + median(pair.gap.size for pair in explained)
        found.append(SlowNode(suspects, factor, explained[0]))
        gaps = [pair for pair in gaps if pair not in explained]
    return found


def slowed_by(found: Sequence[SlowNode], runs: Sequence[Record]) -> Review:
    """Spoils the trials that surely had a slow node."""
    review = Review()
    for slow in found:
        known_at = max(slow.pair.slow.number, slow.pair.fast.number)
        hit = [run for run in runs if slow.nodes.issubset(run.nodes)]
        # A candidate that can get no other nodes is not paid for again and again.
        later = by_settings(run for run in hit if run.number > known_at)
        kept = [run.number for group in later for run in group[1:]]
        spoiled = [run.number for run in hit if run.number not in kept]
        nodes = sorted(slow.nodes)
        review += Review(
            spoiled=tuple(spoiled),
            slowed=tuple((number, slow.factor) for number in spoiled),
            bad_nodes=tuple(nodes),
            findings=(finding(Kind.SLOW_NODE, nodes=nodes, trials=spoiled, **slow.pair.facts),),
            doubts=(finding(Kind.SLOW_NODE_KEPT, trials=kept),) if kept else (),
        )
    return review


def drift(pairs: Sequence[Pair], found: Sequence[SlowNode]) -> Review:
    """The widest gap between two runs of the same settings that no slow node explains."""
    suspects = {node for slow in found for node in slow.nodes}
    gaps = [p for p in pairs if p.gap.least() > _DRIFT and not p.only_slow_had & suspects]
    if not gaps:
        return Review()
    widest = max(gaps, key=lambda pair: pair.gap.size)
    return Review(doubts=(finding(Kind.DRIFT, **widest.facts),))


def unchecked_losers(
    race: Sequence[Record], pairs: Sequence[Pair], found: Sequence[SlowNode], costs: Costs
) -> Review:
    """The race's losers that a slow node would explain, the likeliest first."""

    def cost(run: Record) -> float:
        return costs.calm(run).value

    def estimated_cost(run: Record) -> float:
        return costs.per_second(run) * (run.estimated_step_time_s or 0)

    # A candidate is ranked by its whole windows, if it has any, and not by its screen.
    measured = {run.resolved for run in race if run.step_time_s}
    ranking = [run for run in race if run.step_time_s or run.resolved not in measured]
    rechecked = {run.resolved for run in race if run.role == Role.RECHECK}
    leader = min(ranking, key=cost)
    cleared = _cleared(pairs).union(leader.nodes)  # its nodes cannot have been unfair to a rival
    suspects, close = [], []
    for group in by_settings(ranking):
        shared = _shared_nodes(group) - cleared
        if not shared or group[0].resolved in rechecked:
            continue
        best = min(group, key=cost)
        behind = cost(best) / cost(leader)
        expected = estimated_cost(best) / (estimated_cost(leader) or 1) or 1
        if found:
            if any(slow.nodes & shared and 1 < behind < slow.factor for slow in found):
                suspects.append((expected, best))
        elif expected <= _HOPEFUL and max(1, _SURPRISE * expected) < behind < _SLOWEST:
            suspects.append((behind * expected, best))
        elif max(expected, behind) < _USUAL_SLOWNESS:
            close.append((expected / behind, best))
    unchecked, runners_up = (_likeliest_first(each) for each in (suspects, close))
    if rechecked and not found:
        # Nothing came of it. Only a near loser keeps a doubt alive, if most jobs fared better.
        usual = median(estimated_cost(run) / cost(run) for run in ranking)
        near = (run for run in unchecked if cost(run) < _USUAL_SLOWNESS * cost(leader))
        doubted = [run for run in near if _SURPRISE * estimated_cost(run) <= usual * cost(run)]
    else:
        doubted = unchecked
        # A slow node can turn a clear win into a narrow loss, which is no surprise.
        unchecked = unchecked or runners_up[:1]
    doubt = finding(Kind.SLOW_NODE_POSSIBLE, trials=numbers(doubted))
    return Review(unchecked=tuple(unchecked), doubts=(doubt,) if doubted else ())


def _likeliest_first(ranked: Sequence[tuple[float, Record]]) -> list[Record]:
    return [run for _, run in sorted(ranked, key=lambda pair: pair[0])]


def _gap(run: Record, other: Record, costs: Costs) -> Gap:
    """A screen is held against the same steps of the other run, so that warm-up cancels."""
    if run.step_time_s and other.step_time_s:
        return gap_between([costs.calm(run)], [costs.calm(other)])
    steps = sorted(run.step_times.keys() & other.step_times.keys())[1:]
    ratios = [run.step_times[s] / other.step_times[s] for s in steps if other.step_times[s] > 0]
    if len(ratios) < 2:
        return Gap(size=0, error=1)
    usual = median(ratios)
    scatter = median(abs(ratio - usual) for ratio in ratios)
    return Gap(size=usual - 1, error=hypot(_LEAST_ERROR, 2 * scatter / sqrt(len(ratios))))


def _cleared(pairs: Sequence[Pair]) -> set[str]:
    """The nodes that only one of two equally fast runs had."""
    equal = [pair for pair in pairs if pair.gap.size + pair.gap.error < _SLOW]
    return {node for pair in equal for node in set(pair.slow.nodes) ^ set(pair.fast.nodes)}


def _shared_nodes(runs: Sequence[Record]) -> set[str]:
    return set.intersection(*(set(run.nodes) for run in runs))
