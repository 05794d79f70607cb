"""Megatron-LM: the user's own command line, whose flags are rewritten for each trial."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from nemo_tune.frameworks.base import Description
from nemo_tune.frameworks.megatron_lm.base import (
    DESCRIBING,
    Megatron,
    entry_point,
    with_settings,
)
from nemo_tune.frameworks.megatron_lm.command_line import CommandLine, parse, refuse_shell_variables
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.scenario import candidate_in_log
from nemo_tune.frameworks.megatron_lm.timing import make_timing_run
from nemo_tune.frameworks.megatron_lm.verification import verifying_command
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import variables_in
from nemo_tune.spec import Gpu

__all__ = ["MegatronLm", "candidate_in_log"]

# Where the parser cannot be reached, the study goes on without it, and a trial finds the fault.
_UNASKED = """echo 'nemo-tune result: {"options": null}'; exec "$@\""""


class MegatronLm(Megatron):
    key = "command"

    @cached_property
    def _line(self) -> CommandLine:
        try:
            return parse(self.spec.workload.command or ())
        except ValueError as error:
            raise self.spec.error(("workload", "command"), str(error)) from None

    @property
    def needs_probe(self) -> bool:
        """The entry point can stand in only for a Python file."""
        return self._program[-1].endswith(".py") and not self.spec.cluster.table

    @property
    def program(self) -> str:
        return self._program[0]

    @property
    def _program(self) -> list[str]:
        return self._line.program(self.spec.cluster.python or "python")

    def own_flags(self, description: Description | None) -> Flags:
        line, timed = self._line, Flags(self._line.flags)
        make_timing_run(timed, steps=1, batch=1)
        words = (line.folder or "", *line.variables.values(), *self._program, *timed.words())
        refuse_shell_variables(words)
        return Flags(line.flags)

    @property
    def own_variables(self) -> Mapping[str, str]:
        return self._line.variables

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        notes = super().notes(choices, scenario)
        if self._line.srun[1:]:
            notes.append(
                f"Trials run without the command's {self._line.srun[0]} and its options. "
                "Give its image, mounts and other options in cluster."
            )
        return notes

    def files(self) -> dict[str, bytes]:
        return entry_point(**DESCRIBING)

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        if job.stretch:
            return verifying_command(job.stretch, self.spec.cluster.python or "python")
        folder = ["env", "-C", self._line.folder] if self._line.folder else []
        if candidate:
            return [*folder, *self._program, *self.trial_flags(job, candidate).words()]
        if not self.needs_probe:  # the job only tries the set-up
            return ["true"]
        *launcher, program = self._program
        probe = [*(launcher or [python]), f"{job.folder}/entry.py", program, *self._line.flags]
        return [*folder, "bash", "-c", _UNASKED, "describe", *probe]

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        return self._line.variables | super().environment(settings, gpu)

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        line = parse(job.workload["command"] or ())  # as the study ran it
        variables = line.variables | variables_in(job.settings)
        flags = with_settings(Flags(line.flags), job)
        return line.for_shell(variables, flags, job.nodes, job.gpus_per_node)
