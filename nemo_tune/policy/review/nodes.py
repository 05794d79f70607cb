"""Tell a slow node, or a cluster whose speed drifts, from slow settings.

Only the same settings run twice can tell them apart. A job goes at its slowest node's pace.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

from nemo_tune.outcomes import Role
from nemo_tune.policy.review.runs import Finding, TrainedJob, by_candidate, slowness, trials

# Two healthy runs of one job differ by some 3%.
_SLOW = 1.1
_DRIFT = 1.05
_SLOWEST = 2.0  # a loser this far behind is not explained by a throttled GPU
# A loser is suspect if the estimates put it at most this far behind the leader, and it came out
# this much further behind than they said.
_HOPEFUL, _SURPRISE = 1.1, 1.15


@dataclass(frozen=True)
class Pair:
    """Two runs of the same settings."""

    slow: TrainedJob
    fast: TrainedJob
    ratio: float
    error: float

    def differs(self, least: float) -> bool:
        return self.ratio > least + 2 * self.error

    @property
    def agrees(self) -> bool:
        return self.ratio + self.error < _SLOW

    def explained_by(self, node: str) -> bool:
        return node in self.slow.nodes and node not in self.fast.nodes


@dataclass(frozen=True)
class SlowNode:
    nodes: frozenset[str]  # it is one of these
    ratio: float
    pair: Pair  # the first that showed it


def pairs_in(runs: Sequence[TrainedJob]) -> list[Pair]:
    pairs = []
    for group in by_candidate(runs):
        for one, other in itertools.combinations(group, 2):
            ratio, error = slowness(one, other)
            slow, fast = (one, other) if ratio > 1 else (other, one)
            pairs.append(Pair(slow, fast, max(ratio, 1 / ratio), error))
    return pairs


def slow_nodes(pairs: Sequence[Pair]) -> list[SlowNode]:
    """The nodes that explain most of the gaps, and then those that explain the gaps left."""
    gaps = [pair for pair in pairs if pair.differs(_SLOW) and pair.fast.nodes]
    # A node is healthy if only one of two equal runs had it, or if the faster of two had it.
    healthy = {node for p in pairs if p.agrees for node in p.slow.nodes ^ p.fast.nodes}
    healthy |= {node for pair in gaps for node in pair.fast.nodes}
    found = []
    while votes := Counter(node for pair in gaps for node in pair.slow.nodes - healthy):
        likeliest = max(sorted(votes), key=votes.__getitem__)
        explained = [pair for pair in gaps if likeliest in pair.slow.nodes]
        nodes = frozenset.intersection(*(pair.slow.nodes for pair in explained)) - healthy
        found.append(SlowNode(nodes, median(pair.ratio for pair in explained), explained[0]))
        gaps = [pair for pair in gaps if pair not in explained]
    return found


def slowed(runs: Sequence[TrainedJob], found: Sequence[SlowNode]) -> dict[int, float]:
    """The trials that surely had a slow node, and by what factor it slowed them."""
    factors: dict[int, float] = {}
    for slow in found:
        for group in by_candidate(run for run in runs if slow.nodes <= run.nodes):
            # A candidate that can get no other nodes is not paid for again and again.
            known_at = max(slow.pair.slow.number, slow.pair.fast.number)
            later = [run for run in group if run.number > known_at]
            factors |= {run.number: slow.ratio for run in group if run not in later[1:]}
    return factors


def finding_on(
    found: Sequence[SlowNode], runs: Sequence[TrainedJob], spoiled: Collection[int]
) -> Finding:
    findings, doubts = [], []
    for slow in found:
        hit = [run for run in runs if slow.nodes <= run.nodes]
        findings.append(
            f"{_named(slow.nodes)} is slow: trial {slow.pair.slow.number} took "
            f"{slow.pair.ratio - 1:.0%} longer there than trial {slow.pair.fast.number}, with the "
            "same settings, did elsewhere. Later jobs avoid it, and what ran there is left out "
            f"({trials(run for run in hit if run.number in spoiled)}). Tell the administrators."
        )
        if kept := [run for run in hit if run.number not in spoiled]:
            doubts.append(f"The slow node could not be avoided for {trials(kept)}.")
    nodes = tuple(sorted(node for slow in found for node in slow.nodes))
    return Finding(frozenset(spoiled), nodes, tuple(findings), tuple(doubts))


def drift(pairs: Sequence[Pair], found: Sequence[SlowNode]) -> Finding:
    """The widest gap between two runs of the same settings that no slow node explains."""
    suspects = [node for slow in found for node in slow.nodes]
    gaps = [p for p in pairs if p.differs(_DRIFT) and not any(map(p.explained_by, suspects))]
    if not (widest := max(gaps, key=lambda pair: pair.ratio, default=None)):
        return Finding()
    sentence = (
        f"The cluster's speed drifted: trial {widest.slow.number} took {widest.ratio - 1:.0%} "
        f"longer than trial {widest.fast.number}, with the same settings. A smaller gap between "
        "trials may be the cluster's."
    )
    return Finding(doubts=(sentence,))


def unchecked_losers(
    race: Sequence[TrainedJob], pairs: Sequence[Pair], found: Sequence[SlowNode]
) -> list[TrainedJob]:
    """The race's losers that a slow node would explain, the likeliest first."""
    if not (leader := min(race, key=lambda run: run.calm_cost, default=None)):
        return []
    # The leader's nodes cannot have been unfair to a rival, nor those of settings that have had
    # the same speed elsewhere.
    cleared = leader.nodes.union(*(p.slow.nodes ^ p.fast.nodes for p in pairs if p.agrees))
    odds = {}
    for group in by_candidate(race):
        run = min(group, key=lambda run: run.calm_cost)
        shared = frozenset.intersection(*(each.nodes for each in group)) - cleared
        if not shared or any(each.record.role == Role.RECHECK for each in group):
            continue
        behind = run.calm_cost / leader.calm_cost
        expected = _estimated_cost(run) / (_estimated_cost(leader) or 1) or 1
        if found:
            if any(slow.nodes & shared and 1 < behind < slow.ratio for slow in found):
                odds[run.number] = (expected, run)
        elif expected <= _HOPEFUL and max(1, _SURPRISE * expected) < behind < _SLOWEST:
            odds[run.number] = (behind * expected, run)
    return [run for _, run in sorted(odds.values(), key=lambda pair: pair[0])]


def doubt_of(unchecked: Sequence[TrainedJob]) -> list[str]:
    if not unchecked:
        return []
    return [f"A slow node is not ruled out as the reason why {trials(unchecked)} lost."]


def _estimated_cost(run: TrainedJob) -> float:
    return run.scale * (run.record.estimated_step_time_s or 0)


def _named(nodes: frozenset[str]) -> str:
    first, *others = sorted(nodes)
    if not others:
        return f"The node {first}"
    return f"One of the nodes {', '.join([first, *others[:15]])}{', ...' * bool(others[15:])}"
