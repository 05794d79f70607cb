"""A job, with the description of its recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .job import JobSpec


@dataclass(frozen=True)
class RecipeJob(JobSpec):
    """Each framework's subclass says where its recipes keep the model's sizes and the length."""

    model_path: ClassVar[str]
    seq_length_paths: ClassVar[tuple[str, ...]]

    description: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parts(self) -> Mapping[str, Any]:
        """Where the recipe keeps the things that recipes keep in different places."""
        return dict(self.description["parts"])

    @property
    def overrides(self) -> dict[str, Any]:
        given = self.workload["overrides"]
        return {path.removeprefix("recipe."): value for path, value in given.items()}

    @property
    def dotted_knobs(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.items() if "." in k and not k.startswith("env.")}

    def knob(self, name: str) -> Any:
        """A knob's value: the settings', else the recipe's."""
        return self.settings.get(name, self.description["defaults"].get(name))

    def changes(self, *knobs: str) -> bool:
        """Whether the settings move any of these knobs off the recipe's value."""
        defaults = self.description["defaults"]
        return any(self.knob(knob) != defaults.get(knob) for knob in knobs)

    def stated(self, path: str) -> Any:
        """What a dotted knob or an override sets a path to, or None."""
        return self.settings.get(path, self.overrides.get(path))

    @property
    def seq_length(self) -> int:
        paths = self.seq_length_paths
        lengths = [given.get(p) for given in (self.settings, self.overrides) for p in paths]
        lengths += [self.workload["seq_length"], self.description["data"]["seq_length"]]
        return int(next(filter(None, lengths)))
