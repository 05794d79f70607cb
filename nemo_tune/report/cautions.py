"""What to know before training with the winner."""

from nemo_tune.knobs import ROWS
from nemo_tune.report.figures import STEP_TIME, metrics_of
from nemo_tune.report.sentences import sentence
from nemo_tune.report.settings import settings_text
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Standing, StoredStudy

_NUMERICS = [name for name, row in ROWS.items() if row.affects == "numerics"]


def doubts(study: StoredStudy) -> list[str]:
    """Why the winner may be the wrong one."""
    return list(map(sentence, study.state.doubts))


def cautions(study: StoredStudy, winner: Standing) -> list[str]:
    """What the winner changes besides the speed."""
    return list(filter(None, (_numerics(study, winner), _batch(study, winner))))


def best_with_own_numerics(study: StoredStudy) -> Standing | None:
    return next((s for s in study.standings if not _numerics_changes(study, s.resolved)), None)


def _numerics(study: StoredStudy, winner: Standing) -> str:
    changes = _numerics_changes(study, winner.resolved)
    if not changes:
        return ""
    said = f"The winner changes the numerics ({', '.join(changes)}). Check that it converges."
    figure, best = metrics_of(study)[0], best_with_own_numerics(study)
    if figure is STEP_TIME:  # a screen may have done better
        keeping = [s for s in study.screened if not _numerics_changes(study, s.resolved)]
        rivals = [best, *keeping] if best else keeping
        best = min(rivals, key=lambda standing: standing.step_time_s, default=None)
    if not best:
        return f"{said} No trial that keeps them has a result: see search.best_for_each."
    verb = "is" if best.is_measured else "was stopped early:"
    return (
        f"{said} The best that keeps them {verb} trial {best.number}, with {figure.label} "
        f"{figure.text_of(best)}: {settings_text(best.settings)}"
    )


def _numerics_changes(study: StoredStudy, resolved: Settings) -> list[str]:
    # A command or a table states no precision of its own, and FP8 still needs the warning.
    defaults = {"precision": "bf16"} | study.state.defaults
    if defaults["precision"] != "fp8":  # the FP8 options then had no earlier value
        defaults = {knob: value for knob, value in defaults.items() if not knob.startswith("fp8")}
    return [
        f"{knob} {spell(defaults[knob])} to {spell(resolved[knob])}"
        for knob in _NUMERICS
        if knob in defaults and resolved.get(knob, defaults[knob]) != defaults[knob]
    ]


def _batch(study: StoredStudy, winner: Standing) -> str:
    before = study.state.defaults.get("global_batch_size")
    after = winner.resolved.get("global_batch_size", before)
    if before is None or after == before:
        return ""
    return (
        f"The winner changes the global batch from {before} to {after}. "
        "Check the learning rate and the number of steps."
    )
