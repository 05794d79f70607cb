"""The page's panels about the search: its progress, and what its trials show."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from nemo_tune.metrics import sign_of
from nemo_tune.outcomes import Outcome
from nemo_tune.reports import about
from nemo_tune.reports.charts import BLUE, GREEN, GREY, RED, Chart, Json, Panel, as_text, axes
from nemo_tune.reports.figures import PEAK_MEMORY, STEP_TIME, Figure, metrics_of
from nemo_tune.reports.importance import Importance, importance_of
from nemo_tune.reports.settings import knobs_of, order, setting
from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Record, Standing, StoredStudy
from nemo_tune.storage.ranking import is_screen

_SCREENED = "stopped early"
_MARKERS: dict[str, Json] = {
    _SCREENED: {"color": GREY, "symbol": "circle-open", "size": 9, "line": {"width": 1.5}},
    "measured": {"color": BLUE, "size": 8, "opacity": 0.75},
    "Pareto front": {"color": GREEN, "symbol": "diamond", "size": 10},
    "winner": {"color": GREEN, "symbol": "star", "size": 15},
}
_MOST_CURVES = 40


_Points = Mapping[str, Sequence[Standing]]  # by the name of their marker


def search_panels(study: StoredStudy) -> list[Panel]:
    points, metrics = _points(study), metrics_of(study)
    first, last = about.window(study)
    importance = importance_of(study)
    pairs = [
        pair for pair in itertools.combinations(metrics, 2) if {*pair} != {STEP_TIME, PEAK_MEMORY}
    ]
    sections = [
        Panel(
            f"Best {metrics[0].label} against {about.cost_unit(study)}",
            "What each improvement cost. A trial that was stopped early has only an estimate.",
            _progress(study, points, metrics[0]),
        ),
        Panel(
            "Step time against memory",
            "Lower is faster, and further left leaves more room.",
            _against(points, STEP_TIME, PEAK_MEMORY, _capacity_line(study)),
        ),
        Panel("The knobs that matter", importance.sentence(), _shares(importance), is_wide=True),
        Panel(
            "The effect of each knob",
            "The other knobs differ between the points too, so read these as trends.",
            _knob_effects(study, points, importance),
            is_wide=True,
        ),
        Panel(
            "Step-time curves",
            f"The band marks the window, steps {first}-{last}. A job's first step is left out.",
            _curves(study),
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


def _points(study: StoredStudy) -> _Points:
    standings = study.standings
    on_front = {standing.number for standing in study.front} if study.state.metrics[1:] else set()
    return {
        _SCREENED: study.screened,
        "measured": [standing for standing in standings[1:] if standing.number not in on_front],
        "Pareto front": [standing for standing in standings[1:] if standing.number in on_front],
        "winner": standings[:1],
    }


def _scatter(
    points: _Points, x: Callable[[Standing], Any], y: Callable[[Standing], Any]
) -> list[Json]:
    traces = []
    for name, standings in points.items():
        shown = [each for each in standings if None not in (x(each), y(each))]
        if shown:
            traces.append(
                {"name": name, "mode": "markers", "marker": _MARKERS[name], "cliponaxis": False}
                | {"x": list(map(x, shown)), "y": list(map(y, shown))}
                | {"text": [_hover(each.number, each.settings) for each in shown]}
                | {"hovertemplate": "%{text}<br>%{y:.4~r}"}
            )
    return traces


@lru_cache(maxsize=4096)  # each chart asks for every trial's
def _hover(number: int, settings: Settings) -> str:
    words = [as_text(f"{knob}={spell(value)}") for knob, value in settings.items()]
    lines = (" ".join(words[start : start + 3]) for start in range(0, len(words), 3))
    return "<br>".join([f"<b>trial {number}</b>", *lines])


def _progress(study: StoredStudy, points: _Points, metric: Figure) -> list[Chart]:
    if not study.standings:
        return []
    spent = list(itertools.accumulate(record.gpu_hours for record in study.records))
    better = min if sign_of(study.state.metrics[0]) > 0 else max
    # With the winner's own screening, which is where the search first found it.
    screened = [Standing((record,)) for record in study.contenders if is_screen(record)]

    def best_so_far(name: str, among: Sequence[Standing], style: Json) -> list[Json]:
        values = {standing.number: metric.value_of(standing) for standing in among}
        found = sorted((number, value) for number, value in values.items() if value is not None)
        best = list(itertools.accumulate((value for _, value in found), better))
        x = [*(spent[number] for number, _ in found), spent[-1]]
        line = {"name": name, "mode": "lines", "line": {"shape": "hv", **style}}
        return [line | {"x": x, "y": best + best[-1:], "hoverinfo": "skip"}] if found else []

    traces = [
        *best_so_far("best so far", study.standings, {"color": GREEN, "width": 2}),
        *best_so_far("best estimate", screened, {"color": GREY, "width": 1.5, "dash": "dot"}),
        *_scatter({**points, _SCREENED: screened}, lambda s: spent[s.number], metric.value_of),
    ]
    layout = axes(about.cost_unit(study), metric.title, {"rangemode": "tozero"})
    return [Chart("", traces, layout)]


def _against(points: _Points, y: Figure, x: Figure, layout: Json | None = None) -> list[Chart]:
    traces = _scatter(points, x.value_of, y.value_of)
    return [Chart("", traces, axes(x.title, y.title) | (layout or {}))] if traces else []


def _capacity_line(study: StoredStudy) -> Json:
    gpu = about.section(study, "cluster").get("gpu")
    if not gpu or about.is_cpu(study):
        return {}
    place = {"x0": gpu["memory_gb"], "x1": gpu["memory_gb"], "yref": "paper", "y0": 0, "y1": 1}
    label = {"text": "the GPU's memory", "font": {"size": 11, "color": RED}}
    line = {"color": RED, "width": 1, "dash": "dot"}
    return {"shapes": [{"type": "line", "line": line, "label": label, **place}]}


def _shares(importance: Importance) -> list[Chart]:
    shares = importance.shares
    bars: Json = {"type": "bar", "orientation": "h", "marker": {"color": BLUE}, "width": 0.4}
    bars |= {"x": list(shares.values()), "y": list(map(as_text, shares)), "hoverinfo": "x"}
    x = {"tickformat": ".0%", "range": [0, 1]}
    layout = axes("share of the variance", "", x, {"autorange": "reversed", "automargin": True})
    return [Chart("", [bars], layout | {"showlegend": False})] if shares else []


def _knob_effects(study: StoredStudy, points: _Points, importance: Importance) -> list[Chart]:
    launched = study.counted
    charts = (_knob_effect(k, launched, points, importance) for k in knobs_of(launched))
    return [chart for chart in charts if chart]


def _knob_effect(
    knob: str, launched: Sequence[Record], points: _Points, importance: Importance
) -> Chart | None:
    values = sorted({setting(record, knob) for record in launched}, key=order)
    ooms = [setting(record, knob) for record in launched if record.outcome == Outcome.OOM]

    def place(standing: Standing) -> float:
        nudge = (standing.number * 0.618 % 1 - 0.5) * 0.3  # so that equal points all show
        return values.index(setting(standing.records[0], knob)) + nudge

    def label(value: Any) -> str:
        text, count = as_text(spell(value)), ooms.count(value)
        return f'{text}<br><span style="color:{RED}">{count} oom</span>' if count else text

    traces = _scatter(points, place, importance.value_of)
    if len(values) < 2 or not traces:
        return None
    ticks = {"tickvals": list(range(len(values))), "ticktext": list(map(label, values))}
    x = ticks | {"range": [-0.5, len(values) - 0.5], "showgrid": False}
    return Chart(knob, traces, axes("", importance.figure.title, x) | {"showlegend": False})


def _curves(study: StoredStudy) -> list[Chart]:
    leaders = [standing.records[0] for standing in study.standings + study.screened]
    records = {r.number: r for r in leaders + study.counted if len(r.step_times) > 1}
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
            | {
                "meta": [_hover(record.number, record.settings)],
                "hovertemplate": "%{meta[0]}<br>step %{x}: %{y:.4~r} s",
            }
        )
        named.add(name)
    first, last = about.window(study)
    band = {"type": "rect", "x0": first, "x1": last, "yref": "paper", "y0": 0, "y1": 1}
    band |= {"fillcolor": GREEN, "opacity": 0.1, "line": {"width": 0}, "layer": "below"}
    layout = axes("step", STEP_TIME.title) | {"shapes": [band]}
    return [Chart("", traces[::-1], layout)] if traces else []  # the winner is drawn last


def _estimates(points: _Points) -> list[Chart]:
    return [
        *_estimate(points, STEP_TIME, "estimated_step_time_s"),
        *_estimate(points, PEAK_MEMORY, "estimated_memory_gb"),
    ]


def _estimate(points: _Points, figure: Figure, estimated: str) -> list[Chart]:
    traces = _scatter(points, lambda standing: standing.mean(estimated), figure.value_of)
    if not traces:
        return []
    values = [value for trace in traces for value in trace["x"] + trace["y"]]
    ends = [min(values), max(values)]
    diagonal: Json = {"name": "equal", "mode": "lines", "x": ends, "y": ends, "hoverinfo": "skip"}
    diagonal["line"] = {"color": GREY, "width": 1, "dash": "dot"}
    return [Chart("", [diagonal, *traces], axes(f"estimated {figure.title}", figure.title))]
