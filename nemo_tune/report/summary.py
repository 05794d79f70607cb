"""The summary that a terminal shows when a study ends."""

import re
import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nemo_tune.report import findings
from nemo_tune.report.failures import failures_of
from nemo_tune.report.figures import METRICS, counted, figures_of
from nemo_tune.storage import Standing, StoredStudy

_MOST_RESULTS = 5
_WIDEST_PROSE = 100
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _Printer:
    """Prints text as it is: no markup, no control codes, and no break within a word or a path."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self.width = console.width

    def line(self, text: str = "", style: str = "") -> None:
        text = _CONTROL.sub(lambda control: " " * control[0].isspace(), text)
        # A console in another encoding than UTF-8 would raise on what it cannot write.
        text = text.encode(self._console.encoding, "replace").decode(self._console.encoding)
        self._console.print(Text(text, style), soft_wrap=True)

    def prose(self, text: str, style: str = "", first: str = "", rest: str = "  ") -> None:
        for line in textwrap.wrap(
            text,
            min(self.width, _WIDEST_PROSE),
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        ):
            self.line(line, style)


def print_summary(study: StoredStudy, console: Console) -> None:
    out = _Printer(console)
    out.line()
    out.prose(f"Study {study.name}", "bold")
    out.prose(study.facts.ending, rest="")
    out.prose(findings.provenance(study), "yellow", rest="")
    _print_results(study, out)
    _print_failures(study, out)

    out.line()
    counts = ", ".join(f"{n} {name}" for name, n in findings.outcome_counts(study).items())
    out.prose(f"Trials: {counts or 'none'}")
    out.prose(f"Space: {findings.space_size(study)}")
    out.prose(f"Spent: {findings.spent(study)}")
    for remark in findings.remarks(study):
        out.prose(f"Note: {remark}")

    out.line()  # the decision comes last, where it stays in view
    if winner := study.winner:
        settings = findings.settings_text(winner.settings)
        out.line(f"Winner: {settings} (trial {winner.number})", "bold green")
        out.prose(findings.speed_up(study, winner), first="  ")
        for caution in findings.cautions(study, winner):
            out.prose(caution, "yellow", first="  ")
    else:
        out.prose(f"No winner. {findings.no_winner(study)}", "bold red")


def _print_results(study: StoredStudy, out: _Printer) -> None:
    if not (standings := study.standings):
        return
    first, last = findings.window(study)
    metrics = [METRICS[metric].label for metric in study.facts.metrics]
    if metrics[1:]:
        title, shown = (
            f"Pareto front of {' and '.join(metrics)}, best {metrics[0]} first",
            study.front,
        )
    else:
        shown = standings[:_MOST_RESULTS]
        title = f"Best {len(shown)} of {counted(len(standings), 'result')} by {metrics[0]}"
    out.line()
    out.prose(f"{title}, measured over steps {first}-{last}", "bold")
    _print_table(study, shown, out)


def _print_table(study: StoredStudy, standings: Sequence[Standing], out: _Printer) -> None:
    columns = [["trial", *(str(s.number) for s in standings)]]
    columns += [[f.label, *map(f.text_of, standings)] for f in figures_of(study)]
    if any(s.records[1:] for s in standings):
        columns.append(["runs", *(str(len(s.records)) for s in standings)])
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    header, *rows = ["  " + "  ".join(cells) for cells in zip(*aligned, strict=True)]
    settings = [findings.settings_text(s.settings) for s in standings]

    fits = len(header) + 2 + max(map(len, [*settings, "settings"])) <= out.width
    out.line(f"{header}  settings" if fits else header, "dim")
    for row, text in zip(rows, settings, strict=True):
        out.line(f"{row}  {text}" if fits else row)
        if not fits:
            out.prose(text, "cyan", first=" " * 9, rest=" " * 9)


def _print_failures(study: StoredStudy, out: _Printer) -> None:
    if failures := failures_of(study.records):
        out.line()
        out.line("Failures", "bold")
    for failure in failures:
        out.prose(f"{counted(len(failure.records), 'trial')}: {failure.summary}", "red", "  ")
        out.prose(failure.line, "dim", first="    ", rest="    ")
        if failure.latest.log:
            out.line(f"    Log: {failure.latest.log}")
        out.prose(failure.advice, first="    ", rest="    ")
