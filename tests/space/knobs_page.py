"""Write the tables of docs/knobs.md from the knobs' rows: python -m tests.space.knobs_page"""

import re
from pathlib import Path

from nemo_tune.knobs import ROWS
from nemo_tune.space.automatic import AUTOMATIC

PAGE = Path(__file__).parents[2] / "docs" / "knobs.md"


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def values_of(row):
    kind = code(row.choices) or row.kind.capitalize()
    return (
        kind + " or null" * (row.nullable and not row.choices) + f": {row.about}" * bool(row.about)
    )


def automatic_values():
    for row in ROWS.values():
        if row.name in AUTOMATIC:
            yield row.name, AUTOMATIC[row.name].__doc__
        elif row.automatic and row.kind != "switch" and row.automatic != row.choices:
            yield row.name, code(row.automatic)


def current_page():
    knobs = [
        f"| {code([row.name, *row.aliases])} | {values_of(row)} | "
        + ("|" if row.affects == "nothing" else f"{row.affects} |")
        for row in ROWS.values()
    ]
    automatic = [f"| `{name}` | {values} |" for name, values in automatic_values()]
    text = PAGE.read_text()
    for head, lines in (("| Knob and aliases |", knobs), ("| Knob | `auto` |", automatic)):
        table = re.search(rf"^{re.escape(head)}.*\n\|-.*\n((?:\|.*\n)*)", text, re.M)
        text = text[: table.start(1)] + "\n".join([*lines, ""]) + text[table.end(1) :]
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page())
