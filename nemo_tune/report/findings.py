"""What a study found, in the sentences that the summary and the page share."""

from collections.abc import Iterable
from typing import Any

from nemo_tune.metrics import sign_of
from nemo_tune.outcomes import Outcome
from nemo_tune.report.figures import CUSTOM, METRICS, PEAK_MEMORY, STEP_TIME, counted, number
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Record, Standing, StoredStudy
from nemo_tune.storage.ranking import ranked

ESTIMATE_NOTE = "≈ marks an estimate from the first steps of a trial that was stopped early."
_MOST_LEADERS = 5
_NUMERICS = ("precision", "fp8_recipe", "fp8_params", "lora_rank", "lora_targets")


def section(study: StoredStudy, name: str) -> dict[str, Any]:
    """A section of the study file, as it was when the study last ran."""
    return study.state.spec.get(name) or {}


def window(study: StoredStudy) -> tuple[int, int]:
    first, last = section(study, "objective").get("steps", (80, 100))
    return first, last


def is_replay(study: StoredStudy) -> bool:
    return section(study, "cluster").get("table") is not None


def is_cpu(study: StoredStudy) -> bool:
    return (section(study, "cluster").get("gpu") or {}).get("name") == "cpu"


def provenance(study: StoredStudy) -> str:
    """A warning where the timings are not those of jobs on GPUs, else nothing."""
    if is_replay(study):
        return "These timings were replayed from a table. No job ran."
    return "These timings are from CPU. They say nothing about GPUs." if is_cpu(study) else ""


def subject(study: StoredStudy) -> str:
    """What was trained, and on what."""
    workload, parts = section(study, "workload"), []
    if recipe := workload.get("recipe"):
        data, sizes = workload["data"], workload["model"]
        changed = ", ".join(f"{name} {size}" for name, size in sizes.items() if size is not None)
        parts += [f"{recipe.rpartition(':')[2]}, {workload['task']}", changed]
        parts.append("real data" if data["files"] or data["source"] else "mock data")
    return " · ".join(filter(None, [*parts, hardware(study)]))


def hardware(study: StoredStudy) -> str:
    if not (cluster := section(study, "cluster")):
        return ""
    gpu = cluster["gpu"]["name"] if cluster["gpu"] else "GPU"
    return f"{counted(cluster['nodes'], 'node')} of {cluster['gpus_per_node']} × {gpu}"


def settings_text(settings: Settings) -> str:
    return str(settings) or "the recipe's own settings"


def knobs_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(knob for record in records for knob in record.settings))


def setting(record: Record, knob: str) -> Any:
    """A trial from before the knob joined the space ran with the recipe's value."""
    return record.settings.get(knob, record.resolved.get(knob))


def leaders(study: StoredStudy) -> tuple[str, list[Standing]]:
    """The winner with its runners-up, or the Pareto front, and a title for them."""
    metrics, standings = [METRICS[name].label for name in study.state.metrics], study.standings
    if metrics[1:]:
        shown, title = study.front, f"Pareto front of {' and '.join(metrics)}"
    else:
        shown = standings[:_MOST_LEADERS]
        share = f" {len(shown)} of {len(standings):,} results" * (len(shown) < len(standings))
        title = f"Best{share} by {metrics[0]}"
    first, last = window(study)
    return f"{title}, over steps {first}-{last}", shown


def screened(study: StoredStudy) -> list[Record]:
    """The stopped trials that have an estimate of their step time, the fastest first."""
    found = [
        record
        for record in study.records
        if record.outcome == Outcome.STOPPED and record.screened_step_time_s
        if record.number not in (*study.state.outside, *study.state.spoiled)
    ]
    return sorted(found, key=lambda record: record.screened_step_time_s or 0)


def only_screened(study: StoredStudy) -> list[Record]:
    """A screened trial for each candidate that was never measured over the window."""
    known = {standing.resolved for standing in study.standings}
    found: dict[Settings, Record] = {}
    for record in screened(study):
        found.setdefault(record.resolved, record)
    return [record for resolved, record in found.items() if resolved not in known]


def runners_up(study: StoredStudy) -> list[Record]:
    """A thrifty search may measure only its winner. Estimates then fill the leaders' table."""
    if not study.winner or [METRICS[name] for name in study.state.metrics] != [STEP_TIME]:
        return []
    return only_screened(study)[: max(0, _MOST_LEADERS - len(study.standings))]


def no_winner(study: StoredStudy) -> str:
    if not study.records:
        return "No trial has run yet."
    if study.outcomes[Outcome.OK]:
        return "The study file now excludes every measured trial."
    first, last = window(study)
    yet = "has yet been" if study.outcomes[Outcome.RUNNING] else "was"
    return f"No trial {yet} measured over steps {first}-{last}."


def speed_up(study: StoredStudy, winner: Standing) -> str:
    """The winner against the recipe's own settings, or why the two cannot be compared."""
    state = study.state
    if state.baseline is None:
        return f"No speed-up is given: {_why_no_baseline(study)}."
    trials = [record for record in study.records if record.resolved == state.baseline]
    if not trials:
        return "No speed-up is given: the recipe's own settings were not measured."
    if not (measured := ranked(trials, state.metrics)):
        last = trials[-1]
        what = f"{last.outcome}: {last.reason}" if last.reason else last.outcome
        return (
            "No speed-up is given: the recipe's own settings have no result "
            f"(trial {last.number}, {what.rstrip('.')})."
        )
    baseline = measured[0]
    if baseline.resolved == winner.resolved:
        return "The recipe's own settings are the winner: nothing that was measured beat them."
    figure = METRICS[state.metrics[0]]
    ours, theirs = winner.values[0], baseline.values[0]
    against = (
        f"the recipe's own settings (trial {baseline.number}): "
        f"{figure.label} {figure.text(ours)} against {figure.text(theirs)}."
    )
    if figure in (CUSTOM, PEAK_MEMORY) or min(ours, theirs) <= 0:  # these are no speeds
        return f"Compared with {against}"
    return f"Speed-up {theirs / ours if figure is STEP_TIME else ours / theirs:.2f}× over {against}"


def _why_no_baseline(study: StoredStudy) -> str:
    if is_replay(study) or not section(study, "workload").get("recipe"):
        return f"a {'table' if is_replay(study) else 'command'} has no settings of its own"
    if not section(study, "search").get("baseline", True):
        return "search.baseline is off"
    return "the recipe's own settings are not valid in this study"


def cautions(study: StoredStudy, winner: Standing) -> list[str]:
    """What to know before training with the winner."""
    doubts = (f"In doubt: {doubt}" for doubt in study.state.doubts)
    sentences = (*doubts, _tie(study), _numerics(study, winner), _batch(study, winner))
    return [sentence for sentence in sentences if sentence]


def _tie(study: StoredStudy) -> str:
    if not (ties := study.ties):
        return ""
    trials = f"trial{'s' * (len(ties) > 1)} {', '.join(str(tie.number) for tie in ties)}"
    return f"A tie with {trials}: the gap is within the noise between runs."


def _numerics(study: StoredStudy, winner: Standing) -> str:
    # A command or a table states no precision of its own, and FP8 still needs the warning.
    defaults = {"precision": "bf16"} | study.state.defaults
    if defaults["precision"] != "fp8":  # the FP8 options then had no earlier value
        defaults = {knob: value for knob, value in defaults.items() if not knob.startswith("fp8")}
    changes = [
        f"{knob} {spell(defaults[knob])} to {spell(winner.resolved[knob])}"
        for knob in _NUMERICS
        if knob in defaults and winner.resolved.get(knob, defaults[knob]) != defaults[knob]
    ]
    if not changes:
        return ""
    return f"The winner changes the numerics ({', '.join(changes)}). Check that it converges."


def _batch(study: StoredStudy, winner: Standing) -> str:
    before = study.state.defaults.get("global_batch_size")
    after = winner.resolved.get("global_batch_size", before)
    if before is None or after == before:
        return ""
    return (
        f"The winner changes the global batch from {before} to {after}. "
        "Check the learning rate and the number of steps."
    )


def remarks(study: StoredStudy) -> list[str]:
    """The driver's notes, and a better result that the study file has since excluded."""
    sound = (record for record in study.records if record.number not in study.state.spoiled)
    everything = ranked(sound, study.state.metrics)
    winner, sign = study.winner, sign_of(study.state.metrics[0])
    if not everything or (winner and sign * everything[0].values[0] >= sign * winner.values[0]):
        return [*study.state.findings, *study.state.notes]
    best, figure = everything[0], METRICS[study.state.metrics[0]]
    excluded = (
        f"Trial {best.number} did {'better' if winner else 'best'} "
        f"({figure.label} {figure.text(best.values[0])}, {settings_text(best.settings)}), "
        "but the study file now excludes it."
    )
    return [excluded, *study.state.findings, *study.state.notes]


def spent(study: StoredStudy) -> str:
    jobs = study.state.preparation_jobs + sum(r.job_id is not None for r in study.records)
    minutes = study.state.hours * 60
    time = f"{number(minutes, 2)} minutes" if minutes < 90 else f"{minutes / 60:.1f} hours"
    return f"{number(study.gpu_hours, 3)} {cost_unit(study)} in {counted(jobs, 'job')}, over {time}"


def cost_unit(study: StoredStudy) -> str:
    if is_replay(study):
        return "simulated GPU-hours"
    return "CPU-process-hours" if is_cpu(study) else "GPU-hours"


def outcome_counts(study: StoredStudy) -> dict[Outcome, int]:
    counts = study.outcomes
    return {name: counts[name] for name in Outcome if counts[name]}


def space_size(study: StoredStudy) -> str:
    valid, rejected = study.state.candidates, sum(study.state.rejected.values())
    return f"{counted(valid, 'valid candidate')}, {rejected:,} rejected"
