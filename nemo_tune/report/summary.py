"""The summary that a terminal shows when a study ends."""

import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nemo_tune.report import findings
from nemo_tune.report.failures import failures_of
from nemo_tune.report.figures import counted, figures_of, printable
from nemo_tune.storage import Record, Standing, StoredStudy

_WIDEST_PROSE = 100


class _Printer:
    """Prints text as it is: no markup, no control codes, and no break within a word or a path."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self.width = console.width

    def line(self, text: str = "", style: str = "") -> None:
        # A console in another encoding than UTF-8 would raise on what it cannot write.
        encoding = self._console.encoding
        text = printable(text).encode(encoding, "replace").decode(encoding)
        self._console.print(Text(text, style), soft_wrap=True)

    def prose(self, text: str, style: str = "", first: str = "", rest: str = "  ") -> None:
        for line in textwrap.wrap(
            printable(text),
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
    out.prose(study.state.ending, rest="")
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
    title, standings = findings.leaders(study)
    if standings:
        out.line()
        out.prose(title, "bold")
        _print_table(study, standings, out)


def _print_table(study: StoredStudy, standings: Sequence[Standing], out: _Printer) -> None:
    stopped = findings.runners_up(study)
    shown: list[Standing | Record] = [*standings, *stopped]
    columns = [["trial", *(str(trial.number) for trial in shown)]]
    columns += [
        [f.label, *map(f.text_of, standings), *map(f.screened_text, stopped)]
        for f in figures_of(study)
    ]
    if any(s.records[1:] for s in standings):
        columns.append(["runs", *(str(len(s.records)) for s in standings), *"-" * len(stopped)])
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    header, *rows = ["  " + "  ".join(cells) for cells in zip(*aligned, strict=True)]
    settings = [findings.settings_text(trial.settings) for trial in shown]

    fits = len(header) + 2 + max(map(len, [*settings, "settings"])) <= out.width
    out.line(f"{header}  settings" if fits else header, "dim")
    for row, text in zip(rows, settings, strict=True):
        out.line(f"{row}  {text}" if fits else row)
        if not fits:
            out.prose(text, "cyan", first=" " * 9, rest=" " * 9)
    if stopped:
        out.prose(findings.ESTIMATE_NOTE, "dim", first="  ")


def _print_failures(study: StoredStudy, out: _Printer) -> None:
    if failures := failures_of(study):
        out.line()
        out.line("Failures", "bold")
    for failure in failures:
        out.prose(f"{counted(len(failure.records), 'trial')}: {failure.summary}", "red", "  ")
        out.prose(failure.line, "dim", first="    ", rest="    ")
        if failure.latest.log:
            out.line(f"    Log: {failure.latest.log}")
        out.prose(failure.advice, first="    ", rest="    ")
