"""Trials' settings, as tables and sentences show them."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from nemo_tune.space.settings import Settings, spell
from nemo_tune.storage import Record


def settings_text(settings: Settings, leaving_out: Container[str] = ()) -> str:
    shown = Settings({knob: value for knob, value in settings.items() if knob not in leaving_out})
    return str(shown) or ("-" if settings else "the recipe's own settings")


def shared_settings(rows: Sequence[Settings]) -> Settings:
    """What every row of a table has, to be said once. Nothing, if the rows are all alike."""
    if len(set(rows)) < 2:
        return Settings()
    shared = [pair for pair in rows[0].items() if all(pair in row.items() for row in rows)]
    return Settings(dict(shared))


def order(value: Any) -> tuple[bool, float, str]:
    """Sorts a knob's values: the numbers by size, and then the words."""
    return (False, value, "") if isinstance(value, int | float) else (True, 0, spell(value))


def knobs_of(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(knob for record in records for knob in record.settings))


def setting(record: Record, knob: str) -> Any:
    """A trial from before the knob joined the space ran with the recipe's value."""
    own = "recipe" if knob == "switches" else record.resolved.get(knob)
    return record.settings.get(knob, own)
