"""The page's panels about the search: its progress, and what its trials show."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nemo_tune.metrics import sign_of
from nemo_tune.outcomes import Outcome
from nemo_tune.report import findings
from nemo_tune.report.charts import BLUE, GREEN, GREY, RED, Chart, Json, Panel, as_text, axes
from nemo_tune.report.figures import PEAK_MEMORY, STEP_TIME, Figure, metrics_of
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Record, Standing, StoredStudy

_SCREENED = "stopped early"
_MARKERS: dict[str, Json] = {
    _SCREENED: {"color": GREY, "symbol": "circle-open", "size": 9, "line": {"width": 1.5}},
    "measured": {"color": BLUE, "size": 8, "opacity": 0.75},
    "Pareto front": {"color": GREEN, "symbol": "diamond", "size": 10},
    "winner": {"color": GREEN, "symbol": "star", "size": 15},
}
_MOST_CURVES = 40


@dataclass(frozen=True)
class _Point:
    """A measured candidate, or a stopped trial, which has only an estimate of its step time."""

    kind: str  # of marker
    record: Record
    standing: Standing | None = None

    def value(self, figure: Figure) -> float | None:
        if self.standing:
            return figure.value_of(self.standing)
        return figure.screened_value(self.record)


def search_panels(study: StoredStudy) -> list[Panel]:
    points, metrics = _points(study), metrics_of(study)
    first, last = findings.window(study)
    pairs = [
        pair for pair in itertools.combinations(metrics, 2) if {*pair} != {STEP_TIME, PEAK_MEMORY}
    ]
    sections = [
        Panel(
            f"Best {metrics[0].label} against {findings.cost_unit(study)}",
            "What each improvement cost. A trial that was stopped early has only an estimate.",
            _progress(study, points, metrics[0]),
        ),
        Panel(
            "Step time against memory",
            "Lower is faster, and further left leaves more room.",
            _against(points, STEP_TIME, PEAK_MEMORY, _capacity_line(study)),
        ),
        Panel(
            "The effect of each knob",
            "The other knobs differ between the points too, so read these as trends.",
            _knob_effects(study, points, metrics[0]),
            is_wide=True,
        ),
        Panel(
            "Step-time curves",
            f"The band marks the window, steps {first}-{last}. A job's first step is left out.",
            _curves(study, points),
            is_wide=True,
        ),
        Panel(
            "Estimate against measurement",
            "The estimates come from arithmetic, before any job. They only order the search.",
            _estimates(points),
            is_wide=True,
        ),
    ]
    if pairs:
        charts = [chart for y, x in pairs for chart in _against(points, y, x)]
        caption = "No trial beats one that is on it in every metric."
        sections.insert(0, Panel("The Pareto front", caption, charts, is_wide=True))
    return sections


def _points(study: StoredStudy) -> list[_Point]:
    kinds = {s.number: "Pareto front" for s in study.front if study.state.metrics[1:]}
    kinds |= {s.number: "winner" for s in study.standings[:1]}
    measured = [_Point(kinds.get(s.number, "measured"), s.records[0], s) for s in study.standings]
    return measured + [_Point(_SCREENED, record) for record in findings.only_screened(study)]


def _scatter(
    points: Sequence[_Point], x: Callable[[_Point], Any], y: Callable[[_Point], Any]
) -> list[Json]:
    traces = []
    for kind, marker in _MARKERS.items():
        if shown := [p for p in points if p.kind == kind and None not in (x(p), y(p))]:
            traces.append(
                {"name": kind, "mode": "markers", "marker": marker, "cliponaxis": False}
                | {"x": list(map(x, shown)), "y": list(map(y, shown))}
                | {"text": [_hover(p.record) for p in shown]}
                | {"hovertemplate": "%{text}<br>%{y:.4~r}"}
            )
    return traces


def _hover(record: Record) -> str:
    return _trial_label(record.number, record.settings)


@lru_cache(maxsize=4096)  # each chart asks for every trial's
def _trial_label(number: int, settings: Settings) -> str:
    words = [as_text(f"{knob}={spell(value)}") for knob, value in settings.items()]
    lines = (" ".join(words[start : start + 3]) for start in range(0, len(words), 3))
    return "<br>".join([f"<b>trial {number}</b>", *lines])


def _progress(study: StoredStudy, points: Sequence[_Point], metric: Figure) -> list[Chart]:
    if not study.standings:
        return []
    spent = list(itertools.accumulate(record.gpu_hours for record in study.records))
    better = min if sign_of(study.state.metrics[0]) > 0 else max
    measured = [point for point in points if point.standing]
    # With the winner's own screening, which is where the search first found it.
    screened = [_Point(_SCREENED, record) for record in findings.screened(study)]

    def best_so_far(name: str, among: Sequence[_Point], style: Json) -> list[Json]:
        found = sorted((p.record.number, v) for p in among if (v := p.value(metric)) is not None)
        best = list(itertools.accumulate((value for _, value in found), better))
        x = [*(spent[number] for number, _ in found), spent[-1]]
        line = {"name": name, "mode": "lines", "line": {"shape": "hv", **style}}
        return [line | {"x": x, "y": best + best[-1:], "hoverinfo": "skip"}] if found else []

    traces = [
        *best_so_far("best so far", measured, {"color": GREEN, "width": 2}),
        *best_so_far("best estimate", screened, {"color": GREY, "width": 1.5, "dash": "dot"}),
        *_scatter(measured + screened, lambda p: spent[p.record.number], lambda p: p.value(metric)),
    ]
    layout = axes(findings.cost_unit(study), metric.title, {"rangemode": "tozero"})
    return [Chart("", traces, layout)]


def _against(
    points: Sequence[_Point], y: Figure, x: Figure, layout: Json | None = None
) -> list[Chart]:
    traces = _scatter(points, lambda p: p.value(x), lambda p: p.value(y))
    return [Chart("", traces, axes(x.title, y.title) | (layout or {}))] if traces else []


def _capacity_line(study: StoredStudy) -> Json:
    gpu = findings.section(study, "cluster").get("gpu")
    if not gpu or findings.is_cpu(study):
        return {}
    place = {"x0": gpu["memory_gb"], "x1": gpu["memory_gb"], "yref": "paper", "y0": 0, "y1": 1}
    label = {"text": "the GPU's memory", "font": {"size": 11, "color": RED}}
    line = {"color": RED, "width": 1, "dash": "dot"}
    return {"shapes": [{"type": "line", "line": line, "label": label, **place}]}


def _knob_effects(study: StoredStudy, points: Sequence[_Point], metric: Figure) -> list[Chart]:
    launched = [record for record in findings.sound_records(study) if record.is_launched]
    charts = (_knob_effect(k, launched, points, metric) for k in findings.knobs_of(launched))
    return [chart for chart in charts if chart]


def _knob_effect(
    knob: str, launched: Sequence[Record], points: Sequence[_Point], metric: Figure
) -> Chart | None:
    values = sorted({findings.setting(record, knob) for record in launched}, key=findings.order)

    def place(point: _Point) -> float:
        nudge = (point.record.number * 0.618 % 1 - 0.5) * 0.3  # so that equal points all show
        return values.index(findings.setting(point.record, knob)) + nudge

    def label(value: Any) -> str:
        ooms = sum(
            r.outcome == Outcome.OOM and findings.setting(r, knob) == value for r in launched
        )
        return as_text(spell(value)) + (
            f'<br><span style="color:{RED}">{ooms} oom</span>' * bool(ooms)
        )

    if not values[1:] or not (traces := _scatter(points, place, lambda p: p.value(metric))):
        return None
    ticks = {"tickvals": list(range(len(values))), "ticktext": list(map(label, values))}
    x = ticks | {"range": [-0.5, len(values) - 0.5], "showgrid": False}
    return Chart(knob, traces, axes("", metric.title, x) | {"showlegend": False})


def _curves(study: StoredStudy, points: Sequence[_Point]) -> list[Chart]:
    leaders = [point.record for point in points]
    records = {
        r.number: r for r in (*leaders, *findings.sound_records(study)) if len(r.step_times) > 1
    }
    winner, traces, named = study.winner, [], set()
    for record in list(records.values())[:_MOST_CURVES]:
        if winner and record.number == winner.number:
            name, line = "winner", {"color": GREEN, "width": 2.5}
        elif record.outcome == Outcome.OK:
            name, line = "measured", {"color": BLUE, "width": 1}
        else:
            name, line = "stopped or failed", {"color": GREY, "width": 1}
        steps = sorted(record.step_times)[1:]
        traces.append(
            {"name": name, "legendgroup": name, "showlegend": name not in named, "line": line}
            | {"mode": "lines", "x": steps, "y": [record.step_times[step] for step in steps]}
            | {"meta": [_hover(record)], "hovertemplate": "%{meta[0]}<br>step %{x}: %{y:.4~r} s"}
        )
        named.add(name)
    first, last = findings.window(study)
    band = {"type": "rect", "x0": first, "x1": last, "yref": "paper", "y0": 0, "y1": 1}
    band |= {"fillcolor": GREEN, "opacity": 0.1, "line": {"width": 0}, "layer": "below"}
    layout = axes("step", STEP_TIME.title) | {"shapes": [band]}
    return [Chart("", traces[::-1], layout)] if traces else []  # the winner is drawn last


def _estimates(points: Sequence[_Point]) -> list[Chart]:
    charts = (
        _estimate(points, STEP_TIME, lambda point: point.record.estimated_step_time_s),
        _estimate(points, PEAK_MEMORY, lambda point: point.record.estimated_memory_gb),
    )
    return [chart for chart in charts if chart]


def _estimate(
    points: Sequence[_Point], figure: Figure, estimated: Callable[[_Point], float | None]
) -> Chart | None:
    if not (traces := _scatter(points, estimated, lambda point: point.value(figure))):
        return None
    values = [value for trace in traces for value in trace["x"] + trace["y"]]
    ends = [min(values), max(values)]
    diagonal: Json = {"name": "equal", "mode": "lines", "x": ends, "y": ends, "hoverinfo": "skip"}
    diagonal["line"] = {"color": GREY, "width": 1, "dash": "dot"}
    return Chart("", [diagonal, *traces], axes(f"estimated {figure.title}", figure.title))
