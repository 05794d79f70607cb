"""What to know before training with the winner."""

from nemo_tune.policy.review.noise import WITHIN_NOISE
from nemo_tune.report import findings
from nemo_tune.report.figures import STEP_TIME, metrics_of
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Standing, StoredStudy

_NUMERICS = ("precision", "fp8_recipe", "fp8_params", "lora_rank", "lora_targets")


def doubts(study: StoredStudy) -> list[str]:
    """Why the winner may be the wrong one."""
    found = study.state.doubts
    own_group = study.winner and study.group_of(study.winner.resolved)
    ties = [str(tie.number) for tie in study.ties if study.group_of(tie.resolved) == own_group]
    if not ties or any(WITHIN_NOISE in said for said in (*found, *study.state.findings)):
        return found
    trials = f"trial{'s' * (len(ties) > 1)} {', '.join(ties)}"
    return [*found, f"A tie with {trials}: the gap is within the noise between runs."]


def cautions(study: StoredStudy, winner: Standing) -> list[str]:
    """What the winner changes besides the speed."""
    return list(filter(None, (_numerics(study, winner), _batch(study, winner))))


def best_with_own_numerics(study: StoredStudy) -> Standing | None:
    return next((s for s in study.standings if not _numerics_changes(study, s.resolved)), None)


def _numerics(study: StoredStudy, winner: Standing) -> str:
    if not (changes := _numerics_changes(study, winner.resolved)):
        return ""
    said = f"The winner changes the numerics ({', '.join(changes)}). Check that it converges."
    figure, best = metrics_of(study)[0], best_with_own_numerics(study)
    screened = findings.only_screened(study) if figure is STEP_TIME else []
    record = next((r for r in screened if not _numerics_changes(study, r.resolved)), None)
    if best and not (record and (record.screened_step_time_s or 0) < best.step_time_s):
        return (
            f"{said} The best that keeps them is trial {best.number}, with {figure.label} "
            f"{figure.text(best.values[0])}: {findings.settings_text(best.settings)}"
        )
    if record:
        return (
            f"{said} The best that keeps them was stopped early: trial {record.number}, with step "
            f"time {STEP_TIME.screened_text(record)}: {findings.settings_text(record.settings)}"
        )
    return f"{said} No trial that keeps them has a result: see search.best_for_each."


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
