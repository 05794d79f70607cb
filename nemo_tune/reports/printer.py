"""Prose and tables for a terminal."""

import textwrap
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from nemo_tune.reports.figures import Table, printable

_WIDEST_PROSE = 100


class Printer:
    """Prints text as it is: no markup, no control codes, and no break within a word or a path."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def line(self, text: str = "", style: str = "") -> None:
        # A console in another encoding than UTF-8 would raise on what it cannot write.
        encoding = self._console.encoding
        text = printable(text).encode(encoding, "replace").decode(encoding)
        self._console.print(Text(text, style), soft_wrap=True)

    def prose(self, text: str, style: str = "", first: str = "", rest: str = "  ") -> None:
        for line in textwrap.wrap(
            printable(text),
            min(self._console.width, _WIDEST_PROSE),
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        ):
            self.line(line, style)

    def table(self, table: Table) -> None:
        """Its last column is text, which goes under each row where it does not fit beside it."""
        self.line()
        self.prose(table.title, "bold")
        *columns, texts = zip(table.headings, *table.rows, strict=True)
        starts = ["  " + "  ".join(cells) for cells in zip(*map(_aligned, columns), strict=True)]
        fits = len(starts[0]) + 2 + max(map(len, texts)) <= self._console.width
        self.line(f"{starts[0]}  {texts[0]}" if fits else starts[0], "dim")
        for start, text in zip(starts[1:], texts[1:], strict=True):
            self.line(f"{start}  {text}" if fits else start)
            if not fits:
                self.prose(text, "cyan", first=" " * 9, rest=" " * 9)
        for note in table.notes:
            self.prose(note, "dim", first="  ")


def _aligned(cells: Sequence[str]) -> list[str]:
    return [cell.rjust(max(map(len, cells))) for cell in cells]
