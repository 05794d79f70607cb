"""The winner as a recipe or as overrides, and all the trials as tables."""

import csv
import difflib
import io
import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nemo_tune.errors import InputError, StudyError, suggestion
from nemo_tune.frameworks import Framework, framework_class
from nemo_tune.frameworks.numa import binding_note
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.outcomes import Outcome
from nemo_tune.reports import about, outcome
from nemo_tune.reports.cautions import cautions, changes_data, doubts, resume_step
from nemo_tune.reports.figures import printable
from nemo_tune.reports.settings import knobs_of, setting
from nemo_tune.space.settings import spell
from nemo_tune.spec import Spec
from nemo_tune.storage import Record, Standing, StoredStudy

if TYPE_CHECKING:
    import pandas

_FIELDS = (
    *("outcome", "reason", "role", "step_time_s", "spread_s", "tokens_per_second"),
    *("tokens_per_second_per_gpu", "mfu", "peak_memory_gb", "gpus", "gpu_hours", "steps_run"),
    *("screened_step_time_s", "estimated_step_time_s", "estimated_memory_gb", "cause", "job_id"),
    "log",
)
_FORMULA = re.compile(r"\s*[=+@-]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def export(study: StoredStudy, spec: Spec, format: str) -> str:
    """The text ends with a newline."""
    if format not in FORMATS:
        raise InputError(f"{format} is not a format. {suggestion(format, FORMATS)}")
    return FORMATS[format](study, spec).rstrip("\n") + "\n"


def export_notes(study: StoredStudy, spec: Spec) -> list[str]:
    """What to know before running the exported winner."""
    notes = [
        resume_step(study),
        about.provenance(study),
        *(f"In doubt: {doubt}" for doubt in doubts(study)),
        *cautions(study, outcome.winner_of(study)),
        None if about.is_replay(study) else binding_note(spec),
    ]
    return [printable(note) for note in notes if note]


def notes_beside(study: StoredStudy, spec: Spec, format: str) -> list[str]:
    """The same, for the winner's formats that have no room for a comment."""
    return export_notes(study, spec) if format in ("overrides", "script", "diff") else []


def trials_frame(records: Iterable[Record]) -> "pandas.DataFrame":
    """A row for each trial. `value` is that of the first metric, or of a custom objective."""
    import pandas

    columns, rows = _table(list(records))
    frame = pandas.DataFrame(rows, columns=columns)
    # A figure that no trial has would be a column of None, which cannot be sorted.
    figures = ["value", *(f for f in _FIELDS if Record.__annotations__[f] == float | None)]
    return frame.astype(dict.fromkeys(figures, float))


def _table(records: Sequence[Record]) -> tuple[list[str], list[list[Any]]]:
    knobs = knobs_of(records)
    rows = [
        [r.number, *(setting(r, knob) for knob in knobs), *_results(r).values()] for r in records
    ]
    return ["number", *knobs, *_FIELDS, "value", "node_names"], rows


def _results(record: Record) -> dict[str, Any]:
    value = record.values[0] if record.values else None
    fields = {name: record.plain(name) for name in _FIELDS}
    return fields | {"value": value, "node_names": ",".join(record.nodes)}


def _recipe(study: StoredStudy, spec: Spec) -> str:
    winner, framework = outcome.winner_of(study), _framework(study, spec)
    recipe = None
    if not about.is_replay(study):
        recipe = framework.export_recipe(_job(study, winner), study.state.description)
    if recipe is None:
        kind = "replay" if about.is_replay(study) else framework.title
        raise StudyError(
            f"{study.name} is a {kind} study, so it has no recipe. "
            "Use --format overrides for the winner, or csv for all the trials."
        )
    heading = [
        f"The winner of the study {study.name}: trial {winner.number}.",
        *export_notes(study, spec),
    ]
    # Python takes a comment with "coding:" in a file's first two lines for the file's encoding.
    comments = ["Written by nemo-tune.", "", *heading]
    return "".join(f"# {printable(c)}".rstrip() + "\n" for c in comments) + recipe


def _overrides(study: StoredStudy, spec: Spec) -> str:
    winner = outcome.winner_of(study)
    if about.is_replay(study):
        return shlex.join(f"{knob}={spell(value)}" for knob, value in winner.settings.items())
    return _framework(study, spec).export_overrides(_job(study, winner), study.state.description)


def _script(study: StoredStudy, spec: Spec) -> str:
    framework = _framework(study, spec)
    if spec.workload.script and study.is_edited(framework.code_digest()):
        raise StudyError(
            "The script has been edited since its trials ran. "
            "Undo that, or run `nemo-tune optimize` again."
        )
    job = _job(study, outcome.winner_of(study))
    script = framework.export_script(job, study.state.description)
    if script is None:
        raise StudyError(f"{study.name} has no workload.script. Use --format recipe or overrides.")
    notes = filter(None, [resume_step(study), *cautions(study, outcome.winner_of(study))])
    comments = "".join(f"# {printable(note)}\n" for note in notes)
    start = script.find("\n") + 1 if script.startswith("#!") else 0
    return script[:start] + comments + script[start:]


def _diff(study: StoredStudy, spec: Spec) -> str:
    after, path = _script(study, spec), spec.script.path
    before, name = spec.script.texts[path], Path(path).name
    lines = difflib.unified_diff(
        before.splitlines(), after.splitlines(), name, name, lineterm="", n=0
    )
    return "\n".join(lines)


def _framework(study: StoredStudy, spec: Spec) -> Framework:
    """The one that the study ran with, whatever its file says now."""
    return framework_class(about.section(study, "workload"))(spec)


def _job(study: StoredStudy, winner: Standing) -> JobSpec:
    """What the winner's job was given, from its record."""
    cluster = about.section(study, "cluster")
    variables = {f"env.{name}": value for name, value in winner.records[0].variables.items()}
    return JobSpec(
        workload=study.state.spec["workload"],
        settings=variables | dict(winner.resolved),
        nodes=winner.resolved.get("nodes", cluster["nodes"]),
        gpus_per_node=cluster["gpus_per_node"],
        cpu=about.is_cpu(study),
        steps=about.window(study)[1] + 1,
        prepared=study.state.prepared,
        blackwell=bool(cluster["gpu"] and cluster["gpu"]["mxfp8"]),
    )


def _csv(study: StoredStudy, _: Spec) -> str:
    columns, rows = _table(study.records)
    changed = (" ".join(str(c["knob"]) for c in _changes(study, r)) for r in study.records)
    rows = [[*row, about.timings(study), knobs] for row, knobs in zip(rows, changed, strict=True)]
    return _spreadsheet([*columns, "timings", "changes"], rows)


def _changes(study: StoredStudy, record: Record) -> list[dict[str, object]]:
    return changes_data(study, Standing((record,)))


def _json(study: StoredStudy, _: Spec) -> str:
    timings = about.timings(study)
    trials = [
        {"number": r.number, "settings": dict(r.settings), **_results(r)}
        | {"resolved": dict(r.resolved), "step_times": r.step_times, "timings": timings}
        | {"changes": _changes(study, r)}
        for r in study.records
    ]
    return json.dumps(trials, indent=2)


def _trajectory(study: StoredStudy, _: Spec) -> str:
    rows = (
        [r.number, json.dumps(dict(r.settings)), r.step_time_s, _reward(r)]
        for r in study.records
        if r.outcome != Outcome.RUNNING
    )
    return _spreadsheet(["step", "action", "observation", "reward"], rows)


def _reward(record: Record) -> float:
    return 1 / record.step_time_s if record.step_time_s else -1


def _spreadsheet(columns: list[str], rows: Iterable[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in (columns, *rows))
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula. A leading quote makes it text."""
    if not isinstance(value, str):
        return spell(value) if isinstance(value, bool) else value
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


FORMATS: dict[str, Callable[[StoredStudy, Spec], str]] = {
    "recipe": _recipe,
    "overrides": _overrides,
    "script": _script,
    "diff": _diff,
    "csv": _csv,
    "json": _json,
    "trajectory": _trajectory,
}
