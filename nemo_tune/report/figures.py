"""How a result's figures and words are written."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from nemo_tune import metrics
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
class Figure:
    label: str
    field: str  # of a Record
    spell: Callable[[float], str]
    unit: str = ""

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def text(self, value: float | None) -> str:
        return "-" if value is None else self.spell(value)

    def value_of(self, standing: Standing) -> float | None:
        return standing.values[0] if self is CUSTOM else standing.mean(self.field)

    def text_of(self, standing: Standing) -> str:
        return self.text(self.value_of(standing))

    def screened_value(self, record: Record) -> float | None:
        """What a stopped trial knows of this figure."""
        known = {STEP_TIME: record.screened_step_time_s, PEAK_MEMORY: record.peak_memory_gb}
        return known.get(self)

    def screened_text(self, record: Record) -> str:
        value = self.screened_value(record)
        return "-" if value is None else f"≈ {self.text(value)}"


STEP_TIME = Figure("step time", "step_time_s", lambda s: f"{number(s)} s", "s")
SPREAD = Figure("spread", "spread_s", lambda s: f"±{number(s, 2)} s")
TOKENS = Figure("tokens/s", "tokens_per_second", number)
TOKENS_PER_GPU = Figure("tokens/s/GPU", "tokens_per_second_per_gpu", number)
MFU = Figure("MFU", "mfu", "{:.1%}".format)
PEAK_MEMORY = Figure("peak memory", "peak_memory_gb", lambda gb: f"{number(gb, 3)} GB", "GB")
CUSTOM = Figure("objective", "values", number)

METRICS = {
    metrics.STEP_TIME.name: STEP_TIME,
    metrics.TOKENS.name: TOKENS,
    metrics.TOKENS_PER_GPU.name: TOKENS_PER_GPU,
    metrics.PEAK_MEMORY.name: PEAK_MEMORY,
    metrics.CUSTOM.name: CUSTOM,
}


def figures_of(study: StoredStudy) -> list[Figure]:
    """The figures that the study has, with its own metrics among them."""
    own = [METRICS[metric] for metric in study.state.metrics]
    wanted = dict.fromkeys([STEP_TIME, SPREAD, TOKENS_PER_GPU, MFU, PEAK_MEMORY, *own])
    standings = study.standings
    return [f for f in wanted if any(f.value_of(s) is not None for s in standings)]
