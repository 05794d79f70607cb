"""A comparison, for a terminal and as a page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from nemo_tune.metrics import TOKENS
from nemo_tune.reports import about
from nemo_tune.reports.cautions import doubts
from nemo_tune.reports.charts import BLUE, GREEN, GREY, RED, Chart, Json, Panel, as_text, axes
from nemo_tune.reports.comparison import Compared, Verdict, speed_metric
from nemo_tune.reports.figures import STEP_TIME, TOKENS_PER_GPU, Table
from nemo_tune.reports.long_runs import Pace
from nemo_tune.reports.printer import Printer
from nemo_tune.reports.settings import settings_text
from nemo_tune.reports.setup import setup_of
from nemo_tune.space.settings import spell

_COLOURS = {Verdict.FASTER: GREEN, Verdict.SLOWER: RED, Verdict.SAME: GREY}
_STYLES = {Verdict.FASTER: "bold green", Verdict.SLOWER: "bold red", Verdict.SAME: "bold"}
_WORDS = {Verdict.FASTER: "faster than", Verdict.SLOWER: "slower than", Verdict.SAME: "the same as"}
_STALLS_MATTER = 0.01  # of the speed


def print_comparison(
    compared: Sequence[Compared], paces: Sequence[Pace], tolerance: float, console: Console
) -> None:
    out = Printer(console)
    out.prose(about.provenance(compared[0].study), "yellow", rest="")
    if compared[1:]:
        out.table(_table(compared, tolerance))
    if differences := _differences(compared):
        out.line()
        out.line("What differs", "bold")
    for name, values in differences.items():
        out.prose(f"{name}: {' | '.join(values)}", first="  ", rest="    ")
    out.line()
    for caution in _cautions(compared):
        out.prose(caution, "yellow")
    for verdict, sentence in _verdicts(compared):
        out.prose(sentence, _STYLES[verdict])
    print_paces(paces, console)


def print_paces(paces: Sequence[Pace], console: Console) -> None:
    out = Printer(console)
    for pace in paces:
        out.prose(pace.headline(), _STYLES[pace.verdict])
        for note in pace.notes():
            out.prose(note, first="  ")


def write_comparison(
    compared: Sequence[Compared], paces: Sequence[Pace], tolerance: float, path: Path
) -> None:
    from nemo_tune.reports.page import write_page

    write_page(
        "comparison.html",
        path,
        names=[each.study.name for each in compared],
        logs=[pace.name for pace in paces],
        provenance=about.provenance(compared[0].study),
        verdicts=_verdicts(compared) + [(pace.verdict, pace.headline()) for pace in paces],
        cautions=list(_cautions(compared)),
        table=_table(compared, tolerance),
        differences=_differences(compared),
        panels=[*map(_pace_panel, paces), _changes_panel(compared), _curves_panel(compared)],
    )


def _table(compared: Sequence[Compared], tolerance: float) -> Table:
    winners, others = [each.winner for each in compared], compared[1:]
    columns = {
        "study": [each.study.name for each in compared],
        "GPUs": [f"{winner.gpus:,}" for winner in winners],
        **{f.label: list(map(f.text_of, winners)) for f in (STEP_TIME, TOKENS_PER_GPU)},
        "change": ["-", *(f"{each.change:+.1%}" for each in others)],
        "noise": ["-", *(f"±{each.noise:.1%}" for each in others)],
        "verdict": ["-", *(each.verdict for each in others)],
        "settings": [settings_text(winner.settings) for winner in winners],
    }
    speed = "tokens/s" if speed_metric(compared[0].study) == TOKENS.name else "tokens/s/GPU"
    note = (
        f"A change is in {speed}, and positive if faster. "
        f"It counts if it exceeds the noise plus the tolerance, {tolerance * 100:g}%."
    )
    return Table.of("Each study's winner against the first", columns, [note])


def _differences(compared: Sequence[Compared]) -> dict[str, list[str]]:
    """Of the set-ups and the winners' settings: a value for each study, where they differ."""
    facts = [
        setup_of(each.study, each.winner.records)
        | {knob: spell(value) for knob, value in each.winner.resolved.items()}
        for each in compared
    ]
    rows = {name: [own.get(name, "-") for own in facts] for some in facts for name in some}
    return {name: values for name, values in rows.items() if len(set(values)) > 1}


def _verdicts(compared: Sequence[Compared]) -> list[tuple[Verdict, str]]:
    first, *others = compared
    verdicts = []
    for each in others:
        said = f"{each.study.name} is {_WORDS[each.verdict]} {first.study.name}: {each.change:+.1%}"
        if abs(each.change - each.calm_change) > _STALLS_MATTER:
            said += f", or {each.calm_change:+.1%} without the steps that stalled"
        verdicts.append((each.verdict, f"{said}."))
    return verdicts


def _cautions(compared: Sequence[Compared]) -> Iterator[str]:
    if len({each.winner.gpus for each in compared}) > 1:
        yield "The winners ran on different numbers of GPUs, so the faster may be the dearer."
    for each in compared:
        yield from (f"In doubt, in {each.study.name}: {doubt}" for doubt in doubts(each.study))


def _changes_panel(compared: Sequence[Compared]) -> Panel:
    others = compared[1:]
    bars: Json = {"type": "bar", "x": list(range(len(others))), "y": [e.change for e in others]}
    bars |= {"marker": {"color": [_COLOURS[each.verdict] for each in others]}, "width": 0.4}
    bars |= {"error_y": {"array": [each.noise for each in others]}, "hoverinfo": "y"}
    names = {"tickvals": bars["x"], "ticktext": [as_text(each.study.name) for each in others]}
    y = {"tickformat": "+.1%", "zeroline": True}
    layout = axes("", "change in speed", names | {"range": [-0.5, len(others) - 0.5]}, y)
    charts = [Chart("", [bars], layout | {"showlegend": False})] if others else []
    return Panel("The changes", "Each whisker is the noise of the two windows' steps.", charts)


def _pace_panel(pace: Pace) -> Panel:
    steps = [step for spell in pace.spells for step in (spell.first_step, spell.last_step)]
    times = [spell.step_time_s.value for spell in pace.spells for _ in range(2)]
    run: Json = {"name": "the run", "mode": "lines", "x": steps, "y": times}
    winner: Json = {"name": "the winner", "mode": "lines", "line": {"color": GREY, "dash": "dot"}}
    winner |= {"x": [min(steps), max(steps)], "y": [pace.trial.step_time_s] * 2}
    chart = Chart("", [run, winner], axes("step", STEP_TIME.title))
    return Panel(pace.name, " ".join(pace.notes()), [chart], is_wide=True)


def _curves_panel(compared: Sequence[Compared]) -> Panel:
    traces = []
    for each in compared:
        first, times = about.window(each.study)[0], each.winner.records[0].step_times
        steps = [step for step in sorted(times) if step >= first]
        line = {"name": as_text(each.study.name), "mode": "lines+markers"}
        traces.append(line | {"x": steps, "y": [times[step] for step in steps]})
    layout = axes("step", STEP_TIME.title) | {"legend": {"traceorder": "normal"}}
    layout["colorway"] = [GREY, BLUE, "#f59e0b", "#7c3aed", "#14b8a6", "#db2777"]
    return Panel("The winners' steps", "Over each study's window.", [Chart("", traces, layout)])
