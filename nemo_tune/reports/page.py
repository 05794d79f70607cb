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
from nemo_tune.reports import about, bill, outcome
from nemo_tune.reports.breakdown import breakdowns_of
from nemo_tune.reports.cautions import cautions, doubts, proof, resume_step
from nemo_tune.reports.failures import failures_of
from nemo_tune.reports.figures import (
    PEAK_MEMORY,
    STEP_TIME,
    TOKENS_PER_GPU,
    counted,
    figures_of,
    metrics_of,
    number,
)
from nemo_tune.reports.leaders import tables_of
from nemo_tune.reports.search_panels import search_panels
from nemo_tune.reports.settings import settings_text, shared_settings
from nemo_tune.reports.setup import setup_of
from nemo_tune.reports.starts import measured_starts, speed_ups
from nemo_tune.reports.verification import verification_panels
from nemo_tune.reports.winner_panels import winner_panels
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Record, StoredStudy


@dataclass(frozen=True)
class _Cell:
    text: str
    order: Any = None  # what it sorts by; None sorts last
    style: str = ""


def write_report(study: StoredStudy, path: Path) -> None:
    winner = study.winner
    shared = shared_settings([record.settings for record in study.records])
    panels = [*verification_panels(study), *winner_panels(study, breakdowns_of(study))]
    panels += search_panels(study)
    sampler = study.state.own_sampler or about.section(study, "search").get("sampler")
    tool = {"Sampler": sampler, "nemo-tune": study.state.nemo_tune_version}
    write_page(
        "report.html",
        path,
        study=study,
        about=about,
        outcome=outcome,
        settings_text=settings_text,
        winner=winner,
        speed_ups=winner and speed_ups(study, winner),
        has_speed_up=bool(measured_starts(study)),
        doubts=doubts(study),
        cautions=winner and cautions(study, winner),
        long_run=winner and bill.columns(study, [winner]),
        bill=winner and bill.table(study, winner),
        lacking=winner and bill.lacking(study, winner),
        proof=winner and proof(study, winner),
        resume_step=resume_step(study),
        figures=figures_of(study),
        tables=tables_of(study),
        panels=panels,
        shared=shared,
        trials=list(_trial_rows(study, shared)),
        failures=failures_of(study),
        setup=setup_of(study, study.records) | {name: v for name, v in tool.items() if v},
    )


def write_page(template: str, path: Path, **values: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("nemo_tune.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"spell": spell, "counted": counted}
    plotly = resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    written = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    page = templates.get_template(template).render(written=written, plotly=plotly, **values)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        part = f".report.{os.getpid()}"  # studies may share their output folder
        with atomic_save(str(path), part_file=part, overwrite_part=True) as file:
            file.write(page.encode(errors="replace"))
    except OSError as error:
        raise StudyError(f"{path} cannot be written: {error.strerror}.") from None


def _trial_rows(study: StoredStudy, shared: Settings) -> Iterator[dict[str, _Cell]]:
    wanted = (STEP_TIME, TOKENS_PER_GPU, PEAK_MEMORY, *metrics_of(study))
    figures = [figure for figure in figures_of(study) if figure in wanted] or [STEP_TIME]
    has_screens = any(record.screened_step_time_s for record in study.records)
    has_nodes = any(record.nodes for record in study.records)
    for record in study.records:
        row = {"trial": _Cell(str(record.number), record.number)}
        row["outcome"] = _text_cell(record.outcome, f"outcome {record.outcome}")
        row["settings"] = _text_cell(settings_text(record.settings, shared), "text code")
        for figure in figures:
            value = figure.value_in(record)
            row[figure.label] = _Cell(figure.text(value), value)
        if has_screens:
            seen_s = record.screened_step_time_s
            row["screened (estimate)"] = _Cell(STEP_TIME.estimate_text(seen_s), seen_s, "estimate")
        row["steps"] = _Cell(str(record.steps_run), record.steps_run)
        row[about.cost_unit(study)] = _Cell(number(record.gpu_hours, 3), record.gpu_hours)
        if has_nodes:
            row["nodes"] = _text_cell(" ".join(record.nodes), "nodes")
        row["reason"] = _text_cell(_reason(study, record), "text")
        yield row


def _text_cell(text: str, style: str) -> _Cell:
    return _Cell(text, text, style)


def _reason(study: StoredStudy, record: Record) -> str:
    applies = {
        str(record.role): record.role != Role.SEARCH,
        "now excluded": record.number in study.state.outside,
        "spoiled, and left out": record.number in study.state.spoiled,
    }
    marks = [mark for mark in applies if applies[mark]]
    return f"({', '.join(marks)}) {record.reason}" if marks else record.reason
