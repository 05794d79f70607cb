"""What the pages' charts are made of. Each is a plain plotly.js figure."""

import html
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

GREEN, BLUE, GREY, RED = "#15803d", "#3b6fd4", "#6b7789", "#c2410c"


@dataclass(frozen=True)
class Chart:
    title: str
    data: list[Json]
    layout: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Panel:
    """One that has no charts is not shown."""

    title: str
    caption: str
    charts: list[Chart]
    is_wide: bool = False


def as_text(text: str) -> str:
    """plotly reads tags in its labels."""
    return html.escape(text, quote=False)


def axes(x_title: str, y_title: str, x: Json | None = None, y: Json | None = None) -> Json:
    return {
        "xaxis": {"title": {"text": x_title}, **(x or {})},
        "yaxis": {"title": {"text": y_title}, **(y or {})},
    }
