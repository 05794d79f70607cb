"""Tell a slow node, or a cluster whose speed drifts, from slow settings.

Only the same settings run twice can tell them apart. A job goes at its slowest node's pace.
"""

import itertools
from collections.abc import Iterator, Sequence

from nemo_tune.outcomes import Role
from nemo_tune.review.runs import Run, Verdict, by_candidate, slowness, trials

# Two healthy runs of one job differ by some 3%.
_SLOW = 1.1
_DRIFT = 1.05
_SLOWEST = 2.0  # a loser further behind is not explained by a throttled GPU
# A loser is suspect if the estimates put it at most this far behind the leader, and it came out
# this much further behind than they said.
_HOPEFUL, _SURPRISE = 1.1, 1.15


def slow_nodes(runs: Sequence[Run]) -> Verdict:
    """The nodes that a slow run had, and that no faster run of the same settings had."""
    gaps = [gap for gap in _gaps(runs, _SLOW) if gap[0].nodes - gap[1].nodes and gap[1].nodes]
    healthy = {node for _, fast, _ in gaps for node in fast.nodes}
    groups: list[tuple[frozenset[str], Run, Run, float]] = []
    for slow, fast, ratio in gaps:
        suspects = slow.nodes - healthy
        # Slow runs that share nodes most likely share the slow one.
        shared = next((group for group in groups if group[0] & suspects), None)
        if shared:
            groups[groups.index(shared)] = (shared[0] & suspects, *shared[1:])
        elif suspects:
            groups.append((suspects, slow, fast, ratio))
    spoiled: set[int] = set()
    findings = []
    for nodes, slow, fast, ratio in groups:
        # A candidate that could get no other nodes the second time is not paid for a third.
        hit = [[run for run in group if run.nodes & nodes] for group in by_candidate(runs)]
        lost = [run for group in hit for run in group if run.number <= fast.number or not group[1:]]
        spoiled |= {run.number for run in lost}
        findings.append(
            f"{_named(nodes)} is slow: trial {slow.number} took {ratio - 1:.0%} longer there than "
            f"trial {fast.number}, with the same settings, did elsewhere. Later jobs avoid it, and "
            f"what ran there is left out ({trials(lost)}). Report it to the administrators."
        )
    avoided = tuple(sorted(node for group in groups for node in group[0]))
    return Verdict(frozenset(spoiled), avoided, tuple(findings))


def drift(runs: Sequence[Run]) -> Verdict:
    """The widest gap between two runs of the same settings that no slow node explains."""
    if not (widest := max(_gaps(runs, _DRIFT), key=lambda gap: gap[2], default=None)):
        return Verdict()
    slow, fast, ratio = widest
    sentence = (
        f"The cluster's speed drifted: trial {slow.number} took {ratio - 1:.0%} longer than trial "
        f"{fast.number}, with the same settings. A smaller gap between trials may be the cluster's."
    )
    return Verdict(doubts=(sentence,))


def unchecked_losers(race: Sequence[Run], runs: Sequence[Run]) -> list[Run]:
    """The race's losers that a slow node would explain, the likeliest first."""
    measured = [run for run in race if run.is_measured]
    if not (leader := min(measured, key=lambda run: run.calm_cost, default=None)):
        return []
    groups = by_candidate(runs)
    # A node is cleared by the leader, and by settings that have had the same speed elsewhere.
    cleared = leader.nodes.union(
        *(run.nodes for group in groups if len({run.nodes for run in group}) > 1 for run in group)
    )
    surprises = {}
    for run, *others in by_candidate(race):
        behind = run.calm_cost / leader.calm_cost
        expected = _estimated_cost(run) / (_estimated_cost(leader) or 1) or 1
        is_odd = expected <= _HOPEFUL and _SURPRISE * expected <= behind and 1 < behind <= _SLOWEST
        was_checked = any(each.record.role == Role.RECHECK for each in (run, *others))
        if is_odd and run.nodes - cleared and not was_checked:
            surprises[run.number] = (behind * expected, run)
    return [run for _, run in sorted(surprises.values(), key=lambda pair: pair[0])]


def doubt_of(unchecked: Sequence[Run]) -> list[str]:
    if not unchecked:
        return []
    return [
        f"A slow node is not ruled out for {trials(unchecked)}: slower than expected, on nodes "
        "that no other job vouches for."
    ]


def _gaps(runs: Sequence[Run], least: float) -> Iterator[tuple[Run, Run, float]]:
    """Each slow and fast run of the same settings, and their ratio, if it is beyond the noise."""
    for group in by_candidate(runs):
        for slow, fast in itertools.permutations(group, 2):
            ratio, error = slowness(slow, fast)
            if ratio > least + 3 * error:
                yield slow, fast, ratio


def _estimated_cost(run: Run) -> float:
    return run.scale * (run.record.estimated_step_time_s or 0)


def _named(nodes: frozenset[str]) -> str:
    first, *others = sorted(nodes)
    if not others:
        return f"The node {first}"
    return f"One of the nodes {', '.join([first, *others[:15]])}{', ...' * bool(others[15:])}"
