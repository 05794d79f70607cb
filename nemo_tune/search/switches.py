"""What flipping a switch does, from each pair of jobs that differ in that switch alone.

A switch is taken to change every layout by about the same share. So one pair, in this study or
an earlier one, speaks for all the layouts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import exp, hypot, log
from statistics import NormalDist

from nemo_tune.estimate import estimate
from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import History
from nemo_tune.search.past import PastJob, PastStudy
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings

# All in logs, and beyond what the estimates say.
_UNTRIED = NormalDist(0.01, 0.04)  # NVIDIA's choice is usually the better one
_BETWEEN_LAYOUTS = 0.008
_BETWEEN_STUDIES = 0.015
# The chance that a flip trains: with nothing known, and where it has only ever crashed.
_SURVIVES, _SURVIVES_PAST_CRASH, _SURVIVES_OWN_CRASH = 0.9, 0.15, 0.02
_DEATHS = (Outcome.FAILED, Outcome.VOID)


@dataclass(frozen=True)
class Flip:
    candidate: Candidate
    log_step_time: NormalDist
    survives: float

    @property
    def step_time_s(self) -> float:
        return exp(self.log_step_time.mean)


@dataclass(frozen=True)
class _Result:
    over_estimate: float | None  # log(measured ÷ estimated). None: the job did not train.
    error: float = 0.0


_Pair = tuple[_Result, _Result]  # before a flip, and after it


class Switches:
    def __init__(self, space: Space | None, sources: Iterable[PastStudy]) -> None:
        """Without a space, nothing is flipped."""
        self._space = space
        self._known_flips: dict[Candidate, list[Candidate]] = {}
        self._past = [{Settings(j.settings): _past_result(j) for j in s.jobs} for s in sources]

    def flips_among(self, outsiders: Iterable[Candidate], history: History) -> set[Candidate]:
        """Those of the outsiders that are a flip of a candidate that ran before them."""
        unexplained, found = set(outsiders), set()
        layouts = set(map(_layout, unexplained))
        for job in history:
            unexplained.discard(job.candidate)
            if _layout(job.candidate) in layouts:
                found |= unexplained.intersection(self._flips(job.candidate))
        return found

    def untried(self, leader: Candidate, history: History) -> Iterator[Flip]:
        """The flips of a timed candidate that have had no job."""
        timings, tried = timings_of(history), {job.candidate for job in history}
        flips = [flip for flip in self._flips(leader) if flip not in tried]
        if not flips:
            return
        ours = {j.candidate.resolved: _Result(None) for j in history if j.outcome in _DEATHS}
        for candidate, timing in timings.items():
            over_estimate = log(timing.value / _estimated_s(candidate))
            ours[candidate.resolved] = _Result(over_estimate, timing.error)
        for flip in flips:
            own = [*_pairs(ours, leader, flip)]
            past = [pair for results in self._past for pair in _pairs(results, leader, flip)]
            effect = _updated(_updated(_UNTRIED, past, _BETWEEN_STUDIES), own, _BETWEEN_LAYOUTS)
            estimated_s = timings[leader].value * _estimated_s(flip) / _estimated_s(leader)
            survives = _SURVIVES
            if _only_crashed(own or past):
                survives = _SURVIVES_OWN_CRASH if own else _SURVIVES_PAST_CRASH
            yield Flip(flip, effect + NormalDist(log(estimated_s), _BETWEEN_LAYOUTS), survives)

    def _flips(self, candidate: Candidate) -> list[Candidate]:
        if candidate not in self._known_flips:
            self._known_flips[candidate] = self._space.flips(candidate) if self._space else []
        return self._known_flips[candidate]


def _pairs(results: dict[Settings, _Result], leader: Candidate, flip: Candidate) -> Iterator[_Pair]:
    """The results before and after the same change as this flip's, where the first trained."""
    old, new = leader.resolved, flip.resolved
    changed = [knob for knob in {*old, *new} if old.get(knob) != new.get(knob)]
    for settings, before in results.items():
        if before.over_estimate is not None and all(settings.get(k) == old.get(k) for k in changed):
            kept = {knob: value for knob, value in settings.items() if knob not in changed}
            if after := results.get(Settings(kept | {k: new[k] for k in changed if k in new})):
                yield before, after


def _updated(effect: NormalDist, pairs: Sequence[_Pair], between: float) -> NormalDist:
    for before, after in pairs:
        if before.over_estimate is not None and after.over_estimate is not None:
            error = hypot(before.error, after.error, between)
            share = effect.variance / (effect.variance + error**2)
            surprise = after.over_estimate - before.over_estimate - effect.mean
            effect = NormalDist(effect.mean + share * surprise, error * share**0.5)
    return effect


def _only_crashed(pairs: Sequence[_Pair]) -> bool:
    return bool(pairs) and all(after.over_estimate is None for _, after in pairs)


def _past_result(job: PastJob) -> _Result:
    if not job.step_time_s:
        return _Result(None)
    return _Result(log(job.step_time_s / sum(job.estimated_s.values())), job.error)


def _estimated_s(candidate: Candidate) -> float:
    prior = estimate(candidate)
    return prior.step_time_s if prior else 1.0


def _layout(candidate: Candidate) -> tuple[int, ...]:
    return candidate.tp, candidate.pp, candidate.cp, candidate.vp, candidate.ep, candidate.nodes
