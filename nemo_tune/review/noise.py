"""Keep a stall, or a gap within the noise, from deciding between the leaders."""

from collections.abc import Sequence
from math import hypot, sqrt
from statistics import fmean

from nemo_tune.outcomes import Blame, Role
from nemo_tune.review.runs import Finding, TrainedJob, by_candidate, trials
from nemo_tune.storage import Record

WITHIN_NOISE = "is within the noise of its steps"
# A gap of so many standard errors, which noise makes one time in 6, and in 40.
_WORTH_A_JOB, _WORTH_A_WORD = 1.0, 2.0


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


def close_leaders(runs: Sequence[TrainedJob], errors: float = _WORTH_A_JOB) -> list[TrainedJob]:
    """The winner and the runner-up, if they are within that many standard errors."""
    if len(groups := _measured(runs)) < 2:
        return []
    winner, rival = groups[:2]
    is_close = _cost(rival) / _cost(winner) - 1 < errors * hypot(_error(rival), _error(winner))
    return [winner[0], rival[0]] if is_close else []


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
    if rivals := close_leaders(runs, _WORTH_A_WORD)[1:]:
        doubts.append(f"The winner's lead over {trials(rivals)} {WITHIN_NOISE}.")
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
    is_beaten = any(_cost(group) < _cost(calmest) for group in groups)
    return calmest if is_beaten and any(run.has_stall for run in calmest) else []


def _measured(runs: Sequence[TrainedJob]) -> list[list[TrainedJob]]:
    """Each measured candidate's runs, the best first."""
    return sorted(by_candidate(run for run in runs if run.is_measured), key=_cost)


def _cost(group: Sequence[TrainedJob]) -> float:
    return fmean(run.cost for run in group)


def _error(group: Sequence[TrainedJob]) -> float:
    return fmean(run.error for run in group) / sqrt(len(group))
