"""A job, with the description of its recipe."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from ...knobs import OPTIONAL
from .edits import Change, with_dtypes
from .fields import before, field_changes
from .job import DESCRIPTION_FILE, JobSpec
from .paths import Paths


@dataclass(frozen=True)
class RecipeJob(JobSpec):
    paths: ClassVar[Paths]  # of each framework's subclass

    description: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parts(self) -> Mapping[str, Any]:
        """Where the recipe keeps the things that recipes keep in different places."""
        return dict(self.description["parts"])

    @property
    def defaults(self) -> Mapping[str, Any]:
        """The recipe's value of each knob."""
        return {**OPTIONAL, **self.description["defaults"]}

    @property
    def overrides(self) -> dict[str, Any]:
        given = self.workload["overrides"]
        return {path.removeprefix("recipe."): value for path, value in given.items()}

    @property
    def dotted_knobs(self) -> dict[str, Any]:
        return {k: v for k, v in self.settings.items() if "." in k and not k.startswith("env.")}

    def has(self, feature: str) -> bool:
        """Whether the job's release has this knob, or this one of the features that it is asked."""
        return feature not in self.description.get("release", {}).get("lacks", ())

    def leave_description(self) -> None:
        Path(self.folder, DESCRIPTION_FILE).write_text(json.dumps(self.description))

    def restated(self, changes: Sequence[Change]) -> list[Change]:
        """With each knob that they leave alone as it was timed, whatever a later release has."""
        return before(field_changes(self.description.get("fields", {})), changes)

    def knob(self, name: str) -> Any:
        """A knob's value: the settings', else the recipe's."""
        return self.settings.get(name, self.defaults.get(name))

    def changes(self, *knobs: str) -> bool:
        """Whether the settings move any of these knobs off the recipe's value."""
        return any(self.knob(knob) != self.defaults.get(knob) for knob in knobs)

    def stated(self, path: str) -> Any:
        """What a dotted knob or an override sets a path to, or None."""
        return self.settings.get(path, self.overrides.get(path))

    @property
    def seq_length(self) -> int:
        paths = self.paths.seq_length
        lengths = [given.get(p) for given in (self.settings, self.overrides) for p in paths]
        lengths += [self.workload["seq_length"], self.description["data"]["seq_length"]]
        return int(next(filter(None, lengths)))

    @property
    def own_tp(self) -> int:
        """The workload's, at which the user's checkpoints were saved."""
        stated = (v for path, v in self.overrides.items() if self.paths.aliases.get(path) == "tp")
        return int(next(stated, self.defaults["tp"]))

    def located(self, path: str) -> str:
        """Where this recipe has a path of the knobs' rows."""
        return path

    def stated_changes(self) -> list[Change]:
        """The overrides and the dotted knobs, but for the sizes which the workload sets."""
        sizes = (*self.paths.seq_length, f"{self.paths.model}.vocab_size", self.paths.vocab_unit)
        overrides = {path: v for path, v in self.overrides.items() if self._holds(path, v)}
        stated = overrides | self.dotted_knobs
        return [Change(path, with_dtypes(v)) for path, v in stated.items() if path not in sizes]

    def _holds(self, path: str, value: Any) -> bool:
        """An override of a knob's path gave the knob its default. The settings may have another."""
        if path not in self.paths.translations:
            return path not in self.paths.aliases
        knob, translate = self.paths.translations[path]
        is_uniform = self.overrides.get(f"{self.paths.model}.recompute_method") == "uniform"
        if knob == "recompute_layers" and is_uniform:  # it then counts the layers of a group
            return bool(self.knob("recompute") == "full")
        return bool(translate(value) == self.knob(knob))
