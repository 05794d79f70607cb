"""The page's panels about the winner: its long run at each size, and where its step goes."""

from collections.abc import Mapping

from nemo_tune.reports import bill
from nemo_tune.reports.breakdown import Breakdowns, holding_back
from nemo_tune.reports.charts import BLUE, GREEN, Chart, Json, Panel, as_text, axes
from nemo_tune.reports.figures import counted
from nemo_tune.reports.leaders import groups_in_order, scaling_efficiency
from nemo_tune.space.settings import Settings
from nemo_tune.storage import StoredStudy

# In the order of the estimates' parts: blues for the model's own kernels, and then the overheads.
_TIME_COLOURS = (
    *("#234b9e", "#3b6fd4", "#9db8ee", "#6b7789", "#7c3aed", "#c2410c"),
    *("#f59e0b", "#db2777", "#fcd9a8", "#15803d", "#14b8a6", "#b8c0cc"),
)
_MEMORY_COLOURS = ("#234b9e", "#3b6fd4", "#9db8ee", "#c2410c", "#f59e0b", "#b8c0cc", "#fcd9a8")


def winner_panels(study: StoredStudy, breakdowns: Breakdowns) -> list[Panel]:
    times = {number: parts.time._asdict() for number, parts in breakdowns.items()}
    memories = {number: parts.memory._asdict() for number, parts in breakdowns.items()}
    return [
        Panel(
            "The long run on each number of nodes",
            f"Each point is a winner, with its scaling efficiency. {bill.basis(study)}",
            _days_against_cost(study),
            is_wide=True,
        ),
        Panel(
            "Where the time and the memory go",
            f"{holding_back(study, breakdowns)} Each bar's split is an estimate, corrected by the "
            "study's jobs. Its length is what the trial logged, where it logged that.",
            [
                *_stacked(times, "step time (s)", _TIME_COLOURS),
                *_stacked(memories, "peak memory (GB)", _MEMORY_COLOURS),
            ],
            is_wide=True,
        ),
    ]


def _days_against_cost(study: StoredStudy) -> list[Chart]:
    """A line for each value of the other knobs in `search.best_for_each`."""
    lines: dict[str, Json] = {}
    y_title = ""
    for group, winner in groups_in_order(study):
        if not winner:
            continue
        run, scaling = bill.long_run_of(study, winner), scaling_efficiency(study, group)
        if run and scaling:
            name = as_text(str(Settings({k: value for k, value in group.items() if k != "nodes"})))
            line = lines.setdefault(name, {"name": name, "x": [], "y": [], "text": []})
            line["x"].append(run.days)
            line["y"].append(run.cost or run.gpu_hours)
            line["text"].append(f"{counted(group.nodes, 'node')}, {scaling:.0%}")
            y_title = "cost" if run.cost else "GPU-hours"
    style = {"mode": "lines+markers+text", "textposition": "top right", "cliponaxis": False}
    style |= {"marker": {"size": 10}, "hovertemplate": "%{text}<br>%{x:.3~r} days, %{y:,.3~r}"}
    layout = axes("days", y_title, {"rangemode": "tozero"})
    layout |= {
        "showlegend": len(lines) > 1,
        "colorway": [GREEN, BLUE],
        "margin": {"t": 30, "r": 100},
    }
    return [Chart("", [line | style for line in lines.values()], layout)] if lines else []


def _stacked(
    parts: Mapping[int, Mapping[str, float]], title: str, colours: tuple[str, ...]
) -> list[Chart]:
    trials = [f"trial {number}" for number in parts]
    names = next(iter(parts.values()), {})
    traces = []
    for name, colour in zip(names, colours, strict=False):
        sizes = [own[name] for own in parts.values()]
        if any(sizes):
            bar = {"type": "bar", "orientation": "h", "name": name.replace("_", " ")}
            style = {"marker": {"color": colour}, "hovertemplate": "%{x:.3~r}"}
            traces.append(bar | style | {"x": sizes, "y": trials})
    layout = axes(title, "", y={"autorange": "reversed"})
    layout |= {"barmode": "stack", "legend": {"traceorder": "normal"}}
    return [Chart("", traces, layout)] if traces else []
