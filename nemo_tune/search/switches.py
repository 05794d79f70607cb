"""Which of the leader's switches to flip, from the pairs of jobs that differ in switches alone.

A switch is taken to change every layout by about the same share. So one pair, in this study or
an earlier one, speaks for all the layouts. Most switches do what the estimates say, so those
that no job has tried are flipped together, and one by one only if that job is a surprise.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from math import exp, inf, log
from statistics import fmean

from nemo_tune.estimate import estimate
from nemo_tune.knobs import ROWS
from nemo_tune.outcomes import Outcome
from nemo_tune.search.history import History
from nemo_tune.search.past import PastJob, PastStudy
from nemo_tune.search.timings import timings_of
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings

_MOST_SURPRISE = 0.05  # a flip that is estimated to lose by more gets no job
_DEATHS = (Outcome.FAILED, Outcome.VOID, Outcome.OOM)

_Results = Mapping[Settings, float]  # log(measured ÷ estimated), and inf if it did not train


class Switches:
    def __init__(self, space: Space, sources: Iterable[PastStudy]) -> None:
        self._space = space
        self._known_flips: dict[Candidate, list[Candidate]] = {}
        self._known_switches: dict[Candidate, set[str]] = {}
        self._estimates_s: dict[Candidate, float] = {}
        self._past = [{Settings(j.settings): _past_result(j) for j in s.jobs} for s in sources]

    def flips_among(self, outsiders: Iterable[Candidate], history: History) -> set[Candidate]:
        """Those of the outsiders that differ only in switches from a job before them."""
        unexplained, found = set(outsiders), set()
        for base in (job.candidate for job in history):
            unexplained.discard(base)
            found |= {
                other
                for other in unexplained
                if _layout(other) == _layout(base)
                and _changed(base.resolved, other.resolved) <= self._switches(base)
            }
        return found

    def worth_a_job(
        self, base: Candidate, history: History, needed_s: float, margin: float
    ) -> list[Candidate]:
        """The untried flips of a timed candidate that may take under `needed_s`, the best first."""
        timings, tried = timings_of(history), {job.candidate for job in history}
        ours = {job.candidate.resolved: inf for job in history if job.outcome in _DEATHS}
        ours |= {
            c.resolved: log(timing.value / self._estimated_s(c)) for c, timing in timings.items()
        }
        hoped_s, unproved = {}, []
        for flip in (flip for flip in self._flips(base) if flip not in tried):
            alone, together = self._surprises([ours], base, flip)
            if not (alone or together):
                alone, together = self._surprises(self._past, base, flip)
            surprise = -_MOST_SURPRISE - margin
            if alone:
                surprise = fmean(alone)
            elif together and abs(fmean(together)) < margin:
                surprise = 0.0
            estimated_s = timings[base].value * self._estimated_s(flip) / self._estimated_s(base)
            if estimated_s * exp(surprise) < needed_s:
                hoped_s[flip] = estimated_s * exp(surprise)
                if not (alone or together):
                    unproved.append(flip)
        singles = sorted(hoped_s, key=hoped_s.__getitem__)
        joint = self._joined(base, unproved)
        return singles if joint == base or joint in tried else [joint, *singles]

    def _surprises(
        self, studies: Iterable[_Results], base: Candidate, flip: Candidate
    ) -> tuple[list[float], list[float]]:
        """What this flip did beyond its estimate: when made alone, and together with others."""
        alone: list[float] = []
        together: list[float] = []
        own = _changed(base.resolved, flip.resolved)
        for results in studies:
            for before, after in _pairs(results, base.resolved, flip.resolved, own):
                changed = _changed(before, after)
                if changed <= self._switches(base):
                    (alone if changed == own else together).append(results[after] - results[before])
        return alone, together

    def _joined(self, base: Candidate, flips: Iterable[Candidate]) -> Candidate:
        """With as many of these flips as go together, of those that change only the speed."""
        joint = base
        for flip in flips:
            change = {k: v for k, v in flip.settings.items() if base.settings.get(k) != v}
            is_harmless = all(ROWS[knob].affects == "nothing" for knob in change)
            if is_harmless and not change.keys() & _changed(base.settings, joint.settings):
                joint = self._space.runnable(Settings(joint.settings, **change)) or joint
        return joint

    def _estimated_s(self, candidate: Candidate) -> float:
        if candidate not in self._estimates_s:
            prior = estimate(candidate)
            self._estimates_s[candidate] = prior.step_time_s if prior else 1.0
        return self._estimates_s[candidate]

    def _switches(self, base: Candidate) -> set[str]:
        """The knobs that its flips change."""
        if base not in self._known_switches:
            changes = (_changed(base.resolved, flip.resolved) for flip in self._flips(base))
            self._known_switches[base] = set().union(*changes)
        return self._known_switches[base]

    def _flips(self, candidate: Candidate) -> list[Candidate]:
        if candidate not in self._known_flips:
            flips = self._space.flips(candidate)
            self._known_flips[candidate] = [self._tidied(flip, candidate) for flip in flips]
        return self._known_flips[candidate]

    def _tidied(self, flip: Candidate, base: Candidate) -> Candidate:
        """A switch that is flipped back is no longer among the settings."""
        if len(flip.settings) > len(base.settings):
            return flip
        kept = Settings({k: v for k, v in flip.settings.items() if base.settings.get(k) == v})
        plain = self._space.runnable(kept)
        return plain if plain and plain == flip else flip


def _pairs(
    results: _Results, old: Settings, new: Settings, knobs: Collection[str]
) -> Iterator[tuple[Settings, Settings]]:
    """Each job that trained with the old values of these knobs, with each that had the new."""
    afters = [each for each in results if all(each.get(k) == new.get(k) for k in knobs)]
    for before, result in results.items():
        if result < inf and all(before.get(knob) == old.get(knob) for knob in knobs):
            yield from ((before, after) for after in afters)


def _changed(one: Settings, other: Settings) -> set[str]:
    return {knob for knob, _ in _items(one) ^ _items(other)}


@lru_cache(maxsize=1024)
def _items(settings: Settings) -> frozenset[tuple[str, object]]:
    return frozenset(pair for pair in settings.items() if pair[1] is not None)


def _past_result(job: PastJob) -> float:
    return log(job.step_time_s / sum(job.estimated_s.values())) if job.step_time_s else inf


def _layout(candidate: Candidate) -> tuple[int, ...]:
    return candidate.tp, candidate.pp, candidate.cp, candidate.vp, candidate.ep, candidate.nodes
