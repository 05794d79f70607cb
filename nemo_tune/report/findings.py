"""What a study found, in the sentences that the summary and the page share."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from nemo_tune.errors import StudyError
from nemo_tune.metrics import sign_of
from nemo_tune.outcomes import Outcome
from nemo_tune.report.figures import counted, metrics_of, number
from nemo_tune.report.sentences import sentence
from nemo_tune.search import Experience
from nemo_tune.search.experience import learned_lines
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Record, Standing, StoredStudy
from nemo_tune.storage.ranking import ranked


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


def timings(study: StoredStudy) -> str:
    if is_replay(study):
        return "replayed"
    return "cpu" if is_cpu(study) else "gpu"


def subject(study: StoredStudy) -> str:
    """What was trained, and on what."""
    workload, parts = section(study, "workload"), [model(study)]
    if recipe := workload.get("recipe"):
        data = workload["data"]
        parts.insert(0, f"{recipe.rpartition(':')[2]}, {workload['task']}")
        parts.append("real data" if data["files"] or data["source"] else "mock data")
    return " · ".join(filter(None, [*parts, hardware(study)]))


def model(study: StoredStudy) -> str:
    """What the study file says of the model's shape."""
    sizes = section(study, "workload").get("model", {})
    if config := sizes.get("config"):
        return f"{config.get('model_type', 'a Hugging Face model')}, {sizes['layers']} layers"
    return ", ".join(f"{name} {spell(size)}" for name, size in sizes.items() if size is not None)


def hardware(study: StoredStudy) -> str:
    if not (cluster := section(study, "cluster")):
        return ""
    gpu = cluster["gpu"]["name"] if cluster["gpu"] else "GPU"
    return f"{counted(cluster['nodes'], 'node')} of {cluster['gpus_per_node']} × {gpu}"


def settings_text(settings: Settings, leaving_out: Container[str] = ()) -> str:
    shown = Settings({knob: value for knob, value in settings.items() if knob not in leaving_out})
    return str(shown) or ("-" if settings else "the recipe's own settings")


def shared_settings(rows: Sequence[Settings]) -> Settings:
    """What every row of a table has, to be said once. Nothing, if the rows are all alike."""
    if len(set(rows)) < 2:
        return Settings()
    shared = [pair for pair in rows[0].items() if all(pair in row.items() for row in rows)]
    return Settings(dict(shared))


def order(value: Any) -> tuple[bool, float, str]:
    """Sorts a knob's values: the numbers by size, and then the words."""
    return (False, value, "") if isinstance(value, int | float) else (True, 0, spell(value))


def knobs_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(knob for record in records for knob in record.settings))


def setting(record: Record, knob: str) -> Any:
    """A trial from before the knob joined the space ran with the recipe's value."""
    return record.settings.get(knob, record.resolved.get(knob))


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
    return [*_excluded(study), *map(sentence, study.state.findings), *study.state.notes, *learned]


def _excluded(study: StoredStudy) -> list[str]:
    """A better result that the study file has since excluded."""
    everything = ranked(study.counted, study.state.metrics)
    winner, sign = study.winner, sign_of(study.state.metrics[0])
    if not everything or (winner and sign * everything[0].values[0] >= sign * winner.values[0]):
        return []
    best, figure = everything[0], metrics_of(study)[0]
    return [
        f"Trial {best.number} did {'better' if winner else 'best'} "
        f"({figure.label} {figure.text(best.values[0])}, {settings_text(best.settings)}), "
        "but the study file now excludes it."
    ]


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
