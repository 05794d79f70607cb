"""A job of Bridge's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ....knobs import OPTIONAL
from ...megatron.worker.shape import size_of
from ...worker.recipe_job import RecipeJob
from .paths import BRIDGE


@dataclass(frozen=True)
class BridgeJob(RecipeJob):
    paths = BRIDGE

    def size(self, name: str) -> Any:
        return size_of(self, name)

    @property
    def is_reshaped(self) -> bool:
        """Whether the study has another model than the recipe."""
        return any(self.workload["model"].values())

    @property
    def benchmark(self) -> Mapping[str, Any]:
        """The description of the one that the knob names. Only a job has one, and no catalogue."""
        return dict(self.description.get("benchmarks", {}).get(self.knob("benchmark"), {}))

    def on_benchmark(self) -> "BridgeJob":
        """The job as its knobs see it: they change a recipe that has the benchmark's fields."""
        if not (benchmark := self.benchmark):
            return self
        described = {part: benchmark[part] for part in ("defaults", "options", "parts")}
        described["data"] = self.description["data"] | {"seq_length": benchmark["seq_length"]}
        settings = {knob: self.knob(knob) for knob in OPTIONAL} | dict(self.settings)
        return replace(self, description={**self.description, **described}, settings=settings)

    def states_under(self, owner: str) -> bool:
        """Whether an override or a dotted knob sets a field of this object that is no knob."""
        paths = (self.overrides | self.dotted_knobs).keys() - BRIDGE.aliases.keys()
        return any(path.startswith(f"{owner}.") for path in paths)
