"""A job of Bridge's."""

from dataclasses import dataclass
from typing import Any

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

    def states_under(self, owner: str) -> bool:
        """Whether an override or a dotted knob sets a field of this object that is no knob."""
        paths = (self.overrides | self.dotted_knobs).keys() - BRIDGE.aliases.keys()
        return any(path.startswith(f"{owner}.") for path in paths)
