"""The winner against the settings that the study started from."""

from dataclasses import replace
from typing import Any

from nemo_tune.metrics import by_time
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.reports import about
from nemo_tune.reports.figures import PEAK_MEMORY, STEP_TIME, metrics_of
from nemo_tune.reports.stalls import at_step_time, steady
from nemo_tune.storage import Record, Standing, StoredStudy
from nemo_tune.storage.ranking import only_screened, ranked

_NAMES = {Role.REQUESTED: "your starting settings", Role.RECOMMENDED: "NVIDIA's settings"}


def measured_starts(study: StoredStudy) -> dict[str, Standing]:
    """By their names in a sentence. One that was only screened has figures from its screen."""
    counted = {record.number for record in study.counted}
    found = {}
    for name, trials in _starts(study).items():
        trials = [record for record in trials if record.number in counted]
        measured, screened = ranked(trials, study.state.metrics), only_screened(trials)
        if measured:
            found[name] = steady(study, measured[0])
        elif screened and study.winner and by_time(study.state.metrics):
            found[name] = _with_rates(study, screened[0], study.winner.records[0])
    return found


def _with_rates(study: StoredStudy, screened: Standing, measured: Record) -> Standing:
    """A screen has only a step time. Its rates follow from those of a measured trial."""
    own, theirs = (each.resolved.get("global_batch_size") or 1 for each in (screened, measured))
    alike = at_step_time(study, measured, screened.step_time_s * theirs / own)
    per_gpu = alike.tokens_per_second_per_gpu
    figures: dict[str, Any] = {
        "tokens_per_second": alike.tokens_per_second,
        "tokens_per_second_per_gpu": per_gpu and per_gpu * alike.gpus / screened.gpus,
    }
    value = figures.get(study.state.metrics[0], screened.step_time_s)
    return Standing(tuple(replace(r, values=(value,), **figures) for r in screened.records))


def speed_ups(study: StoredStudy, winner: Standing) -> list[str]:
    """A sentence for each start: the winner against it, or why the two cannot be compared."""
    starts, measured = _starts(study), measured_starts(study)
    if not starts:
        return [f"No speed-up is given: {_why_no_baseline(study)}."]
    return [
        _against(study, winner, name, measured[name])
        if name in measured
        else _why_not(name, trials)
        for name, trials in starts.items()
    ]


def _starts(study: StoredStudy) -> dict[str, list[Record]]:
    """Each one's trials. Of several that the user asked for, the first stands for them."""
    baseline = study.state.baseline
    settings = {} if baseline is None else {_own_name(study): baseline}
    # A start that was cancelled may have come again with other settings, once the image was asked.
    attempted = {record.role for record in study.attempts}
    unattempted = (record for record in study.records if record.role not in attempted)
    for record in (*study.attempts, *unattempted):
        if record.role in _NAMES and record.resolved not in settings.values():
            settings.setdefault(_NAMES[record.role], dict(record.resolved))
    return {name: [r for r in study.records if r.resolved == own] for name, own in settings.items()}


def _own_name(study: StoredStudy) -> str:
    workload = about.section(study, "workload")
    kind = next((key for key in ("script", "command") if workload.get(key)), "recipe")
    return f"the {kind}'s own settings"


def _against(study: StoredStudy, winner: Standing, name: str, start: Standing) -> str:
    if start.resolved == winner.resolved:
        return f"{name[0].upper()}{name[1:]} are the winner: nothing beat them by enough to pay."
    figure, ours, theirs = metrics_of(study)[0], steady(study, winner).values[0], start.values[0]
    their_text = figure.text(theirs) if start.is_measured else figure.estimate_text(theirs)
    against = (
        f"{name} (trial {start.number}): {figure.label} {figure.text(ours)} against {their_text}."
    )
    if figure.is_custom or figure is PEAK_MEMORY or min(ours, theirs) <= 0:  # these are no speeds
        return f"Compared with {against}"
    speed_up = theirs / ours if figure is STEP_TIME else ours / theirs
    about_that = "" if start.is_measured else "about "
    return f"Speed-up {about_that}{speed_up:.2f}× over {against}"


def _why_not(name: str, trials: list[Record]) -> str:
    if not trials or trials[-1].outcome == Outcome.OK:  # that one is spoiled
        return f"No speed-up is given: {name} were not measured."
    last = trials[-1]
    what = f"{last.outcome}: {last.reason}" if last.reason else last.outcome
    return f"No speed-up is given: {name} have no result (trial {last.number}, {what.rstrip('.')})."


def _why_no_baseline(study: StoredStudy) -> str:
    if about.is_replay(study):
        return "a table has no settings of its own"
    if not about.section(study, "search").get("baseline", True):
        return "search.baseline is off"
    if about.section(study, "workload").get("command") and "tp" not in study.state.defaults:
        return "a command has no settings of its own. Name yours in search.start_with"
    return f"{_own_name(study)} are not valid in this study"
