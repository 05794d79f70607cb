"""How a result's figures and words are written."""

import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from nemo_tune.metrics import METRICS
from nemo_tune.storage import Record, Standing, StoredStudy

STEPS_ALONE = "That counts training steps alone: no checkpoints, evaluation or restarts."
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Users' text on one line, without the codes that would steer a terminal."""
    return _CONTROL.sub(lambda control: " " * control[0].isspace(), text)


def number(value: float, digits: int = 4) -> str:
    """About that many significant digits, and never an exponent for an everyday size."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def amount(value: float) -> str:
    return number(value, 3)


def short_count(count: int) -> str:
    """As the study file writes one: 2T, 300B."""
    for letter, size in (("T", 1e12), ("B", 1e9), ("M", 1e6)):
        if count >= size:
            return f"{count / size:g}{letter}"
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Table:
    """For a terminal or a page. Its last column is text, and the others are figures."""

    title: str
    headings: list[str]
    rows: list[tuple[str, ...]]
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls, title: str, columns: Mapping[str, Sequence[str]], notes: Sequence[str] = ()
    ) -> Self:
        return cls(title, list(columns), list(zip(*columns.values(), strict=True)), notes)


@dataclass(frozen=True)
class Figure:
    label: str
    field: str  # of a Record
    spell: Callable[[float], str]
    unit: str = ""
    scale: float = 1.0  # of the field's value
    index: int = 0  # among a custom objective's values

    @property
    def is_custom(self) -> bool:
        return self.field == "values"

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def text(self, value: float | None) -> str:
        return "-" if value is None else self.spell(value)

    def value_in(self, record: Record) -> float | None:
        value = getattr(record, self.field)
        if value is None:
            return None
        return float(value[self.index] if self.is_custom else value * self.scale)

    def value_of(self, standing: Standing) -> float | None:
        if self is STEP_TIME:  # a screen has one too
            return standing.step_time_s
        known = [value for value in map(self.value_in, standing.records) if value is not None]
        return statistics.fmean(known) if known else None

    def text_of(self, standing: Standing) -> str:
        value = self.value_of(standing)
        return self.text(value) if standing.is_measured else self.estimate_text(value)

    def estimate_text(self, value: float | None) -> str:
        return "-" if value is None else f"≈ {self.text(value)}"


STEP_TIME = Figure("step time", "step_time_s", lambda s: f"{number(s)} s", "s")
SPREAD = Figure("spread", "spread_s", lambda s: f"±{number(s, 2)} s")
TOKENS = Figure("tokens/s", "tokens_per_second", number)
TOKENS_PER_GPU = Figure("tokens/s/GPU", "tokens_per_second_per_gpu", number)
MFU = Figure("MFU", "mfu", "{:.1%}".format)
PEAK_MEMORY = Figure("peak memory", "peak_memory_gb", lambda gb: f"{number(gb, 3)} GB", "GB")
_CUSTOM = Figure("objective", "values", number)

_BY_FIELD = {figure.field: figure for figure in (STEP_TIME, TOKENS, TOKENS_PER_GPU, PEAK_MEMORY)}


def metrics_of(study: StoredStudy) -> list[Figure]:
    """The figures that rank the study, in the order of a trial's values."""
    fields = [METRICS[metric].figure for metric in study.state.metrics]
    own = [_BY_FIELD[field] if field else _CUSTOM for field in fields]
    if own[0].is_custom and len(own) > 1:
        return [replace(_CUSTOM, label=f"objective {n + 1}", index=n) for n in range(len(own))]
    return own


def tflops_of(study: StoredStudy) -> Figure:
    """NVIDIA's model TFLOP/s/GPU. A trial stores it as MFU, its share of the GPU's peak."""
    gpu = study.state.spec.get("cluster", {}).get("gpu") or {}
    return Figure("TFLOP/s/GPU", "mfu", amount, scale=gpu.get("bf16_tflops", 0))


def figures_of(study: StoredStudy) -> list[Figure]:
    """The figures that the study has, with its own metrics among them."""
    usual = [STEP_TIME, SPREAD, TOKENS_PER_GPU, tflops_of(study), MFU, PEAK_MEMORY]
    wanted, standings = dict.fromkeys([*usual, *metrics_of(study)]), study.standings
    return [f for f in wanted if any(f.value_of(s) is not None for s in standings)]
