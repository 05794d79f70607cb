"""Look over a study's results: which are spoiled, which need another job, and what is in doubt.

All of it follows from the stored trials, so a new driver comes to the same view.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nemo_tune.policy.review import hardware, nodes, noise
from nemo_tune.policy.review.runs import TrainedJob, run_of
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy

__all__ = ["Review", "TrainedJob", "review", "run_of"]


@dataclass(frozen=True)
class Review:
    spoiled: frozenset[int] = frozenset()  # trials that the ranking and the search leave out
    slowed: Mapping[int, float] = field(default_factory=dict)  # those a slow node had: its factor
    slow_nodes: tuple[str, ...] = ()  # to be avoided, with those that have other GPUs
    findings: tuple[str, ...] = ()  # sentences: what was found, and mended
    doubts: tuple[str, ...] = ()  # sentences: why the winner may be the wrong one
    # Trials whose settings should run again.
    stalled: tuple[Record, ...] = ()  # each would lead but for a stall
    unchecked: tuple[Record, ...] = ()  # each may have lost only to its nodes
    close: tuple[Record, ...] = ()  # the leaders that the noise does not tell apart


def review(study: StoredStudy, runs: Sequence[TrainedJob], by_time: bool) -> Review:
    """`runs` are the jobs that trained. Without `by_time`, only their hardware is looked at."""
    mixed = hardware.mixed(study)
    runs = [run for run in runs if run.number not in mixed.spoiled]
    if not by_time:
        return Review(mixed.spoiled, {}, mixed.nodes, mixed.findings, mixed.doubts)
    pairs = nodes.pairs_in(runs)
    found = nodes.slow_nodes(pairs)
    slow = nodes.finding_on(found, runs, slowed := nodes.slowed(runs, found))
    runs = [run for run in runs if run.number not in slow.spoiled]
    stalls = noise.passing_stalls(runs)
    runs = [run for run in runs if run.number not in stalls.spoiled]
    # With search.best_for_each, each group of candidates has a race of its own.
    groups: dict[Settings, list[TrainedJob]] = {}
    for run in (run for run in runs if run.may_win):
        groups.setdefault(study.group_of(run.record.resolved), []).append(run)
    races = list(groups.values())
    unchecked = [run for race in races for run in nodes.unchecked_losers(race, pairs, found)]
    looks = [mixed, slow, stalls, nodes.drift(pairs, found)]
    looks += [noise.leaders(race, study.records) for race in races]
    doubts = [sentence for each in looks for sentence in each.doubts]
    return Review(
        spoiled=mixed.spoiled | slow.spoiled | stalls.spoiled,
        slowed=slowed,
        slow_nodes=(*mixed.nodes, *slow.nodes),
        findings=tuple(sentence for each in looks for sentence in each.findings),
        doubts=(*doubts, *nodes.doubt_of(unchecked), *hardware.impossible(runs)),
        stalled=tuple(run.record for race in races for run in noise.lost_to_stalls(race)[:1]),
        unchecked=tuple(run.record for run in unchecked),
        close=tuple(run.record for race in races for run in noise.close_leaders(race)),
    )
