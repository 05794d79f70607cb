"""Train a cut-down model with a study's precisions and default switches, and name what fails."""

from collections.abc import Callable, Iterator

from nemo_tune.estimate import estimate
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import spell
from nemo_tune.storage import Record

Train = Callable[[Candidate], Record]  # runs one job to its end
Check = tuple[bool, str]  # whether it passed, and what was found


def rehearse(space: Space, train: Train) -> Iterator[Check]:
    """`space` is the cut-down study's. Only a failure costs more than a job for each check."""
    if not space.valid:
        yield True, "No cut-down model suits the study's settings, so none was trained."
    for candidate in _covering(space):
        record = train(candidate)
        switches = space.default_switches(candidate)
        if record.outcome == Outcome.OK:
            yield True, f"A cut-down model trains in {_named(candidate, switches)}."
        elif record.blame == Blame.CLUSTER or record.cause == "setup":  # no setting can mend it
            yield False, f"A cut-down model did not train: {_failure(record)}"
            return
        else:
            yield from _culprits(space, candidate, record, train)


def _covering(space: Space) -> Iterator[Candidate]:
    """A few candidates that have, between them, each precision with each of its switches."""

    def features(candidate: Candidate) -> set[tuple[str, str]]:
        precision = _precision(candidate)
        own = {(precision, switch) for switch in ("", *space.default_switches(candidate))}
        return own | ({("", "fsdp")} if candidate.resolved.get("fsdp") else set())

    estimates = {candidate: estimate(candidate) for candidate in space.valid}
    fitting = [candidate for candidate, guess in estimates.items() if not guess or guess.fits]
    left = {candidate: features(candidate) for candidate in fitting or space.valid}
    while any(left.values()):
        # FSDP comes last, so that a fault of its own hides no other.
        best = max(left, key=lambda c: (bool(left[c]), not c.resolved.get("fsdp"), len(left[c])))
        yield best
        left = {candidate: own - left[best] for candidate, own in left.items()}


def _culprits(space: Space, candidate: Candidate, record: Record, train: Train) -> Iterator[Check]:
    """Try it with no default switch, and then with each alone."""
    switches = space.default_switches(candidate)
    plain = _with_only(space, candidate, None) if switches else None
    bare = train(plain) if plain else record
    if not plain or bare.outcome != Outcome.OK:
        yield False, f"A cut-down model fails in {_named(plain or candidate, [])}: {_failure(bare)}"
        return
    is_explained = False
    for switch in switches:
        alone = _with_only(space, candidate, switch)
        if alone and alone != plain:
            tried = record if alone == candidate else train(alone)
            if tried.outcome != Outcome.OK:
                is_explained = True
                fix = f"Give {switch}: {spell(plain.resolved.get(switch, False))} under space."
                yield False, f"{switch} fails in {_named(alone, [])}. {fix} {_failure(tried)}"
    if not is_explained:
        named = _named(candidate, switches)
        yield False, f"No switch fails alone, but a model fails in {named}: {_failure(record)}"


def _with_only(space: Space, candidate: Candidate, kept: str | None) -> Candidate | None:
    """Turning one default switch off may let another come on, which is then turned off too."""
    others = [switch for switch in space.default_switches(candidate) if switch != kept]
    if not others:
        return candidate
    fewer = space.without(candidate, *others)
    return _with_only(space, fewer, kept) if fewer and fewer != candidate else fewer


def _precision(candidate: Candidate) -> str:
    precision = candidate.resolved.get("precision", "the recipe's precision")
    recipe = candidate.resolved.get("fp8_recipe")
    return f"{precision} ({recipe})" if recipe else str(precision)


def _named(candidate: Candidate, switches: list[str]) -> str:
    on = ["fsdp"] if candidate.resolved.get("fsdp") else []
    on += [switch for switch in switches if switch != "fp8_recipe"]
    return _precision(candidate) + (f" with {', '.join(on)}" if on else "")


def _failure(record: Record) -> str:
    return f"{record.reason}\nLog: {record.log}"
