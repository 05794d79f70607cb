"""Keep a stall, or a gap within the noise, from deciding between the leaders."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import fmean

from nemo_tune.outcomes import Blame, Role
from nemo_tune.policy.review.runs import Finding, TrainedJob, by_candidate, trials
from nemo_tune.storage import Record

WITHIN_NOISE = "is within the noise of its steps"
_NEGLIGIBLE = 0.01  # a winner that is at most this much slower than the best is no wrong one
_CHEAP_GPU_HOURS = 1.0  # such a job is run again even for a negligible gain


def passing_stalls(runs: Sequence[TrainedJob]) -> Finding:
    """A stall that another run of the same settings did not have was the cluster's."""
    spoiled, findings = [], []
    for group in _measured(runs):
        stalled = [run for run in group if run.has_stall]
        if stalled and (calm := [run for run in group if not run.has_stall]):
            spoiled += [run.number for run in stalled]
            findings.append(
                f"The window of {trials(stalled)} held a stall, and that of {trials(calm)}, with "
                "the same settings, did not. The stalled one is left out."
            )
    return Finding(frozenset(spoiled), findings=tuple(findings))


def close_leaders(runs: Sequence[TrainedJob]) -> list[TrainedJob]:
    """The winner and the runner-up, if measuring them again may well swap them, to some gain."""
    if len(groups := _measured(runs)) < 2:
        return []
    winner, rival = groups[0][0], groups[1][0]
    gap, error = _lead(*groups[:2])
    pays = 2 * error - gap > _NEGLIGIBLE or winner.record.gpu_hours < _CHEAP_GPU_HOURS
    return [winner, rival] if gap < error and pays else []


def leaders(runs: Sequence[TrainedJob], records: Sequence[Record]) -> Finding:
    """What measuring the leaders again has shown, or has left open."""
    if not (groups := _measured(runs)):
        return Finding()
    winner, findings, doubts = groups[0], [], []
    if (stalled := lost_to_stalls(runs)) and stalled != winner:
        seen = "came back when it was measured again" if stalled[1:] else "was seen once"
        doubts.append(
            f"A stall decides the ranking. Without its slowest steps, {trials(stalled)} would win "
            f"at {fmean(run.calm_s for run in stalled):.4g} s a step. The stall {seen}."
        )
    gap, error = _lead(winner, groups[1]) if groups[1:] else (0, 0)
    if gap < 2 * error:
        tie = f"The winner's lead over {trials(groups[1])} {WITHIN_NOISE}"
        if 2 * error - gap > _NEGLIGIBLE:
            doubts.append(f"{tie}. That one may be up to {2 * error - gap:.0%} faster.")
        else:
            findings.append(f"{tie}. That one is at most {_NEGLIGIBLE:.0%} faster.")
    if winner[1:]:
        times = " and ".join(f"{run.step_time_s:.4g} s" for run in winner)
        findings.append(f"The winner was measured {len(winner)} times: {times} a step.")
    for record in records:
        is_again = record.role == Role.CONFIRM and record.resolved == winner[0].record.resolved
        if is_again and record.blame == Blame.SETTINGS:
            doubts.append(f"The winner failed when trial {record.number} ran it again.")
    return Finding(findings=tuple(findings), doubts=tuple(doubts))


def lost_to_stalls(runs: Sequence[TrainedJob]) -> list[TrainedJob]:
    """The measured runs of the candidate that is fastest but for its stalls, and no longer with."""
    measured = _measured(runs)
    known = {group[0].candidate for group in measured}
    groups = measured + by_candidate(run for run in runs if run.candidate not in known)
    calmest = min(groups, key=lambda group: fmean(run.calm_cost for run in group), default=[])
    if not any(run.has_stall for run in calmest):
        return []
    calm_cost, least = fmean(run.calm_cost for run in calmest), min(map(_cost, groups))
    return calmest if (1 + _NEGLIGIBLE) * calm_cost < least < _cost(calmest) else []


def _lead(winner: Sequence[TrainedJob], rival: Sequence[TrainedJob]) -> tuple[float, float]:
    """The winner's lead as a share, and the standard error of that."""
    return _cost(rival) / _cost(winner) - 1, hypot(_error(rival), _error(winner))


def _measured(runs: Sequence[TrainedJob]) -> list[list[TrainedJob]]:
    """Each measured candidate's runs, the best first."""
    return sorted(by_candidate(run for run in runs if run.is_measured), key=_cost)


def _cost(group: Sequence[TrainedJob]) -> float:
    return fmean(run.cost for run in group)


def _error(group: Sequence[TrainedJob]) -> float:
    return fmean(run.error for run in group) / sqrt(len(group))
