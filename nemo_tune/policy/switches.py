"""Find out whether a switch that NVIDIA sets by default is what crashes jobs on this image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nemo_tune.findings import Finding, Kind, finding
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.policy.blame import by_error
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record


@dataclass(frozen=True)
class Suspicion:
    """`crashed` may have died of `switches`. A job of `without` tells."""

    crashed: Record
    switches: list[str]
    without: Candidate
    is_proved: bool  # that job has trained

    def as_finding(self) -> Finding:
        trial, reason = self.crashed.number, self.crashed.reason
        return finding(Kind.SWITCHES_DROPPED, trial=trial, switches=self.switches, reason=reason)


def suspicions(
    space: Space, records: Sequence[Record], candidate_of: Callable[[Record], Candidate]
) -> list[Suspicion]:
    """One for each start-up error that is no accident: first its likeliest switch, then all."""
    deaths = [r for r in records if r.blame == Blame.SETTINGS and not r.steps_run]
    errors = by_error(record for record in deaths if record.outcome != Outcome.OOM)
    no_accidents = [same for same in errors if len(same) > 1 or not same[0].is_unproved]
    if not no_accidents:
        return []
    trained = {candidate_of(record) for record in records if record.steps_run}
    failed = set(map(candidate_of, deaths))
    cleared = {switch for candidate in trained for switch in space.default_switches(candidate)}

    def suspicion_of(same: list[Record]) -> Suspicion | None:
        for crashed in same:  # a constraint may keep the switch on in some of them
            candidate = candidate_of(crashed)
            suspects = [s for s in space.default_switches(candidate) if s not in cleared]
            if not suspects:
                continue
            for switches in (suspects[:1], suspects):
                without = space.without(candidate, *switches)
                if without and without not in failed:
                    return Suspicion(crashed, switches, without, is_proved=without in trained)
            if without in failed:  # it fails without them too
                return None
        return None

    return list(filter(None, map(suspicion_of, no_accidents)))
