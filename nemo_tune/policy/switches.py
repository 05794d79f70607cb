"""Find out whether a switch that NVIDIA sets by default is what crashes jobs on this image."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.policy.blame import error_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.storage import Record


@dataclass(frozen=True)
class Suspicion:
    """`crashed` may have died of `switches`. A job of `without` tells."""

    crashed: Record
    switches: tuple[str, ...]
    without: Candidate
    is_proved: bool  # that job has trained

    def __str__(self) -> str:
        return (
            f"Trial {self.crashed.number} failed with {' and '.join(self.switches)}, which NVIDIA "
            f"sets, and trained without. The study goes on without. It said: {self.crashed.reason}"
        )


def suspicions(
    space: Space, records: Sequence[Record], candidate_of: Callable[[Record], Candidate]
) -> list[Suspicion]:
    """One for each start-up error that is no accident: first its likeliest switch, then all."""
    crashes: dict[object, list[Record]] = {}
    for record in records:
        if (
            record.blame == Blame.SETTINGS
            and record.outcome != Outcome.OOM
            and not record.steps_run
        ):
            crashes.setdefault(error_of(record), []).append(record)
    sure = [same for same in crashes.values() if same[1:] or not same[0].is_unproved]
    if not sure:
        return []
    trained = {candidate_of(record) for record in records if record.steps_run}
    failed = {candidate_of(r) for r in records if not r.steps_run and r.blame == Blame.SETTINGS}
    cleared = {switch for candidate in trained for switch in space.default_switches(candidate)}

    def tests(same: list[Record]) -> Iterator[Suspicion]:
        for crashed in same:  # a constraint may keep the switch on in some of them
            candidate = candidate_of(crashed)
            suspects = tuple(s for s in space.default_switches(candidate) if s not in cleared)
            for switches in filter(None, (suspects[:1], suspects)):
                if (without := space.without(candidate, *switches)) and without not in failed:
                    yield Suspicion(crashed, switches, without, without in trained)
            if suspects and space.without(candidate, *suspects) in failed:
                return  # it fails without them too

    return [found for same in sure if (found := next(tests(same), None))]
