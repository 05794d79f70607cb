"""How a study went, in the sentences that the summary and the page share."""

from nemo_tune.errors import StudyError
from nemo_tune.metrics import sign_of
from nemo_tune.outcomes import Outcome
from nemo_tune.reports.about import cost_unit, window
from nemo_tune.reports.figures import counted, metrics_of, number
from nemo_tune.reports.sentences import sentence
from nemo_tune.reports.settings import settings_text
from nemo_tune.search import Experience
from nemo_tune.search.experience import learned_lines
from nemo_tune.storage import Standing, StoredStudy
from nemo_tune.storage.ranking import ranked


def winner_of(study: StoredStudy) -> Standing:
    if not (winner := study.winner):
        raise StudyError(
            f"{study.name} has no winner. {no_winner(study)} `nemo-tune status` says more."
        )
    return winner


def no_winner(study: StoredStudy) -> str:
    if not study.records:
        return "No trial has run yet."
    if study.outcomes[Outcome.OK]:
        return "The study file now excludes every measured trial."
    first, last = window(study)
    yet = "has yet been" if study.outcomes[Outcome.RUNNING] else "was"
    return f"No trial {yet} measured over steps {first}-{last}."


def remarks(study: StoredStudy) -> list[str]:
    """What the driver found on its way, and what it learned from."""
    learned = learned_lines(Experience.of(study.state.experience), study)
    found = map(sentence, study.state.findings)
    return [*passed_over(study), *found, *study.state.notes, *learned]


def passed_over(study: StoredStudy) -> list[str]:
    """Why the best result does not win. Optuna, left to itself, would name that one."""
    metrics, winner = study.state.metrics, study.winner
    everything, sign = ranked(study.counted, metrics), sign_of(metrics[0])
    if not everything or (winner and sign * everything[0].values[0] >= sign * winner.values[0]):
        return []
    best, figure = everything[0], metrics_of(study)[0]
    is_excluded = not winner or best.number in study.state.outside
    why = "the study file now excludes it" if is_excluded else _less_safe(study, best)
    return [
        f"Trial {best.number} did {'better' if winner else 'best'} "
        f"({figure.label} {figure.text(best.values[0])}, {settings_text(best.settings)}), "
        f"but {why}."
    ]


def _less_safe(study: StoredStudy, standing: Standing) -> str:
    risk, winners = (study.safety.risk(each) for each in (standing, winner_of(study)))
    if risk.training > winners.training:
        return "not by the 3% that a change of the numerics or the batch must gain"
    if risk.format > winners.format:
        return "not by the 3% that a change of the checkpoint's format must gain"
    if risk.is_full > winners.is_full:
        return "not by the 3% that a nearly full GPU must gain"
    return "within 1% the winner is the one with more memory to spare"


def spent(study: StoredStudy) -> str:
    jobs = study.state.preparation_jobs + sum(r.job_id is not None for r in study.records)
    minutes = study.state.hours * 60
    time = f"{number(minutes, 2)} minutes" if minutes < 90 else f"{minutes / 60:.1f} hours"
    return f"{number(study.gpu_hours, 3)} {cost_unit(study)} in {counted(jobs, 'job')}, over {time}"


def outcome_counts(study: StoredStudy) -> dict[Outcome, int]:
    counts = study.outcomes
    return {name: counts[name] for name in Outcome if counts[name]}


def space_size(study: StoredStudy) -> str:
    valid, rejected = study.state.candidates, sum(study.state.rejected.values())
    return f"{counted(valid, 'valid candidate')}, {rejected:,} rejected"
