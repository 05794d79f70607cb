"""Any script: each knob's value is put in place of its name in braces."""

import re
import shlex
from collections.abc import Iterable
from typing import Any

from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.nemo.paths import PATHS  # a knob may go by its NeMo path here too
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import Choices
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings, spell, variables_in

_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.\[\]]*)\}")


class Command(Framework):
    """A replay that names no recipe is one too, with no words to run."""

    title = "a command"
    rules = RULES

    def scenario(self, description: Description | None = None) -> Scenario:
        return scenario_of(self.spec, PATHS)

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        knobs = (KNOBS[name] for name in self._placeholders() if name in KNOBS)
        return {knob.name: "auto" for knob in knobs if knob.auto and knob.name != "nodes"}

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        for name in self._placeholders():
            if name in KNOBS and name not in {*choices, *scenario.defaults, "nodes"}:
                problem = f"has {{{name}}}, which has no value. Add {name} to space."
                raise self.spec.error(("workload", "command"), problem)

    def notes(self, choices: Choices) -> list[str]:
        if not self.spec.workload.command:
            return []
        used = {*self._placeholders(), "nodes"}
        return [
            f"The command has no {{{knob}}}, so that knob may change nothing."
            for knob, values in choices.items()
            if len(values) > 1 and knob not in used and not knob.startswith("env.")
        ]

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        if not candidate:  # the job only tries the set-up
            return ["true"]
        return filled(job.workload["command"] or (), candidate, job.steps)

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        variables = [f"{k}={shlex.quote(v)}" for k, v in variables_in(job.settings).items()]
        candidate = candidate_of(Settings(job.settings), self.scenario())
        command = filled(job.workload["command"] or (), candidate, job.steps)
        return " ".join([*variables, shlex.join(command)])

    def _placeholders(self) -> list[str]:
        """The names in braces. Those that are no knob stay as they are: they may be a script's."""
        words = self.spec.workload.command or ()
        return list(dict.fromkeys(_knob(n) for word in words for n in _PLACEHOLDER.findall(word)))


def filled(command: Iterable[str], candidate: Candidate, steps: int) -> list[str]:
    values = {"steps": steps, "dp": candidate.dp, **candidate.resolved}
    if candidate.scenario.seq_length:
        values["seq_length"] = candidate.scenario.seq_length

    def value(match: re.Match[str]) -> str:
        name = _knob(match[1])
        if name in values:
            return spell(values[name])
        return "null" if name in KNOBS else match[0]  # a knob that is idle in this candidate

    return [_PLACEHOLDER.sub(value, word) for word in command]


def _knob(name: str) -> str:
    knob = known_knob(name, PATHS)
    return knob.name if knob and name.islower() else name
