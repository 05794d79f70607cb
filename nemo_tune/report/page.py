"""The report: one HTML file that works offline."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from boltons.fileutils import atomic_save

from nemo_tune.errors import StudyError
from nemo_tune.outcomes import Role
from nemo_tune.report import findings
from nemo_tune.report.charts import panels_of
from nemo_tune.report.failures import failures_of
from nemo_tune.report.figures import CUSTOM, STEP_TIME, counted, figures_of, number
from nemo_tune.space.settings import spell
from nemo_tune.storage import Record, StoredStudy

_VERSIONS = {
    "nemo": "NeMo",
    "megatron_core": "Megatron Core",
    "torch": "PyTorch",
    "cuda": "CUDA",
    "python": "Python",
    "gpu": "Device that the jobs saw",
}


@dataclass(frozen=True)
class _Cell:
    text: str
    order: Any = None  # what it sorts by; None sorts last
    style: str = ""


def write_report(study: StoredStudy, path: Path) -> None:
    page = _render(study).encode(errors="replace")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        part = f".report.{os.getpid()}"  # studies may share their output folder
        with atomic_save(str(path), part_file=part, overwrite_part=True) as file:
            file.write(page)
    except OSError as error:
        raise StudyError(
            f"{path} cannot be written: {error.strerror}. Mend that, and run `nemo-tune report`."
        ) from None


def _render(study: StoredStudy) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("nemo_tune.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"spell": spell, "counted": counted}
    plotly = resources.files("plotly").joinpath("package_data", "plotly.min.js")
    return templates.get_template("report.html").render(
        study=study,
        findings=findings,
        winner=study.winner,
        leaders=findings.leaders(study),
        figures=figures_of(study),
        sections=panels_of(study),
        trials=list(_trial_rows(study)),
        failures=failures_of(study),
        setup={name: value for name, value in _setup(study) if value},
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        plotly=plotly.read_text("utf-8"),
    )


def _trial_rows(study: StoredStudy) -> Iterator[dict[str, _Cell]]:
    knobs, figures = findings.knobs_of(study.records), figures_of(study) or [STEP_TIME]
    has_screens = any(record.screened_step_time_s for record in study.records)
    for record in study.records:
        row = {"trial": _Cell(str(record.number), record.number)}
        row["outcome"] = _Cell(record.outcome, record.outcome, f"outcome {record.outcome}")
        for knob in knobs:
            value = findings.setting(record, knob)
            row[knob] = _Cell(spell(value), value)
        for figure in figures:
            value = getattr(record, figure.field)
            value = value[0] if value and figure is CUSTOM else value
            row[figure.label] = _Cell(figure.text(value), value)
        if has_screens:
            text, screened = STEP_TIME.screened_text(record), record.screened_step_time_s
            row["screened (estimate)"] = _Cell(text, screened, "estimate")
        row["steps"] = _Cell(str(record.steps_run), record.steps_run)
        row[findings.cost_unit(study)] = _Cell(number(record.gpu_hours, 3), record.gpu_hours)
        row["reason"] = _Cell(reason := _reason(study, record), reason, "reason")
        yield row


def _reason(study: StoredStudy, record: Record) -> str:
    marks = [str(record.role)] * (record.role != Role.SEARCH)
    marks += ["now excluded"] * (record.number in study.state.outside)
    return f"({', '.join(marks)}) {record.reason}" if marks else record.reason


def _setup(study: StoredStudy) -> Iterator[tuple[str, Any]]:
    workload, cluster = findings.section(study, "workload"), findings.section(study, "cluster")
    yield "Recipe", workload.get("recipe") and f"{workload['recipe']}, {workload['task']}"
    yield "Command", " ".join(workload.get("command") or ())
    sizes = workload.get("model", {}).items()
    yield "Model", " ".join(f"{name}={spell(size)}" for name, size in sizes if size is not None)
    yield "Sequence length", workload.get("seq_length")
    yield "Global batch", workload.get("global_batch_size")
    yield "Checkpoint", workload.get("checkpoint")
    yield "Hardware", findings.hardware(study)
    for key in ("executor", "partition", "image"):
        yield key.capitalize(), cluster.get(key)
    for key, name in _VERSIONS.items():  # several, if the image changed between runs
        seen = dict.fromkeys(record.environment.get(key) for record in study.records)
        yield name, ", ".join(str(version) for version in seen if version)
    yield "Sampler", findings.section(study, "search").get("sampler")
    yield "nemo-tune", study.state.nemo_tune_version
