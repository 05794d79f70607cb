"""What a plan and a report show of the experience: corrected estimates, and how well it held."""

from contextlib import suppress

from nemo_tune.search import Experience
from nemo_tune.search.corrected import Corrected, corrected, hindsight_of
from nemo_tune.search.experience.sources import gather, source_of
from nemo_tune.search.experience.studies import Unusable, as_run, history_of, is_replay
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.settings import Settings
from nemo_tune.storage import StoredStudy

_MOST_NAMES = 5


def corrected_estimates(
    space: Space, study: StoredStudy | None, experience: Experience | None = None
) -> dict[Candidate, Corrected]:
    """For each valid candidate, from `search.learn_from` and the stored study's own trials.

    Empty without estimates. `experience` is `gather`'s, for a caller that has it already.
    """
    past, history = [*(experience or gather(space.spec, study)).sources], []
    if study and (space.spec.cluster.table or not is_replay(study)):
        with suppress(Unusable):
            if as_run(study)[1] == space.scenario:
                history = history_of(study, space.scenario)
            else:  # the file has changed since they ran, perhaps to more nodes
                past.append(source_of(study, study.name, ""))
    return corrected(space.spec, space.valid, history, past) if space.valid else {}


def corrected_trials(study: StoredStudy) -> dict[Settings, Corrected]:
    """For the trials that ran, by their resolved settings. Empty without estimates."""
    with suppress(Unusable):
        spec, scenario = as_run(study)
        if history := history_of(study, scenario):
            found = corrected(spec, [], history, Experience.of(study.state.experience).sources)
            return {candidate.resolved: figures for candidate, figures in found.items()}
    return {}


def learned_lines(experience: Experience, study: StoredStudy | None = None) -> list[str]:
    """Sentences: what was learned from, how well it held in the study, and what was unusable."""
    lines = []
    if sources := experience.sources:
        names = list(dict.fromkeys(source.name for source in sources))
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        jobs = sum(len(source.jobs) for source in sources)
        lines.append(
            f"Learned from {jobs:,} earlier job{'s' * (jobs != 1)}, "
            f"in {', '.join(names[:_MOST_NAMES])}{more}."
        )
        if study:
            with suppress(Unusable):
                lines += _how_it_held(experience, study)
    by_reason: dict[str, list[str]] = {}
    for name, reason in experience.unused.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, unused in by_reason.items():
        lines.append(f"Nothing is learned from {' or '.join(unused)}: {reason}.")
    return lines


def _how_it_held(experience: Experience, study: StoredStudy) -> list[str]:
    spec, scenario = as_run(study)
    hindsight = hindsight_of(experience.sources, spec, history_of(study, scenario))
    if not hindsight:
        return []
    return [
        f"That foretold this study's step times with a median error of {hindsight.error:.0%}, "
        f"against {hindsight.blind_error:.0%} for the estimates alone. "
        f"The search ended with {hindsight.trust:.0%} trust in it."
    ]
