"""Megatron-LM: the user's own command line, whose flags are rewritten for each trial."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.megatron.defaults import usual_space
from nemo_tune.frameworks.megatron.environment import CONNECTIONS, overlap_environment
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import BALANCED_ROUTER
from nemo_tune.frameworks.megatron_lm.arguments import (
    KNOB_READERS,
    Arguments,
    ramp_up_unit,
    setting,
    vocab_of,
)
from nemo_tune.frameworks.megatron_lm.command_line import CommandLine, parse, refuse_shell_variables
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.knobs import apply_settings
from nemo_tune.frameworks.megatron_lm.scenario import candidate_in_log, command_scenario
from nemo_tune.frameworks.megatron_lm.timing import make_timing_run
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.rule import Rule
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import spell, variables_in
from nemo_tune.spec import Gpu

__all__ = ["MegatronLm", "candidate_in_log"]

_COMMAND = ("workload", "command")


def _interleaving(c: Candidate) -> str | None:
    if c.vp > 1 and c.pp == 2 and not c.resolved.get("overlap_p2p_comm"):
        return f"vp {c.vp} at pp 2 needs overlap_p2p_comm"
    return None


class MegatronLm(Framework):
    title = "Megatron-LM"
    rules = (*RULES, Rule("interleaving", _interleaving, ours=False, upto="overlap_p2p_comm"))

    @cached_property
    def _line(self) -> CommandLine:
        try:
            return parse(self.spec.workload.command or ())
        except ValueError as error:
            raise self.spec.error(_COMMAND, str(error)) from None

    @property
    def program(self) -> str:
        return self._program[0]

    @property
    def _program(self) -> list[str]:
        return self._line.program(self.spec.cluster.python or "python")

    def scenario(self, description: Description | None = None) -> Scenario:
        line, timed = self._line, Flags(self._line.flags)
        try:
            make_timing_run(timed, steps=1, batch=1)  # so that no job finds what is wrong with it
            words = (line.folder or "", *line.variables.values(), *self._program, *timed.words())
            refuse_shell_variables(words)
            return command_scenario(self.spec, Flags(line.flags))
        except ValueError as error:
            raise self.spec.error(_COMMAND, str(error)) from None

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        space = usual_space(scenario)
        if not scenario.release.has("tp_comm_overlap", True):  # CP needs Transformer Engine too
            space.pop("cp", None)
        if self.spec.cluster.env.get(CONNECTIONS) == "1":  # which FSDP refuses
            space.pop("fsdp", None)
        return space

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        for name in choices:
            if name == "experimental_kernels":
                problem = "is for recipes. Give --enable-experimental in the command instead."
                raise self.spec.error(("space", name), problem)
            if name not in KNOBS and not name.startswith("env."):
                problem = "is a recipe's path, and a Megatron-LM command has none. Remove it."
                raise self.spec.error(("space", name), problem)

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        arguments, cluster = Arguments.of(Flags(self._line.flags)), self.spec.cluster
        notes = []
        if self._line.srun[1:]:
            notes.append(
                f"Trials run without the command's {self._line.srun[0]} and its options. "
                "Give its image, mounts and other options in cluster."
            )
        if not (self.spec.workload.model.vocab or vocab_of(arguments)):
            notes.append(
                "The command does not state its vocabulary, so the estimates take GPT-2's. "
                "Give workload.model.vocab."
            )
        if arguments["num_experts"]:
            notes.append(BALANCED_ROUTER)
        if unit := ramp_up_unit(arguments):
            notes.append(
                "Trials run at the full batch. So that the winner can also run the ramp-up, add "
                f"the constraint {unit} % (micro_batch_size * dp) == 0."
            )
        if cluster.env.get(CONNECTIONS) == "1" and True in choices.get("fsdp", ()):
            notes.append(f"FSDP refuses {CONNECTIONS}=1. Remove that from cluster.env.")
        return notes

    def command(self, job: JobSpec, candidate: Candidate | None, python: str) -> list[str]:
        if not candidate:  # the job only tries the set-up
            return ["true"]
        flags = _flags_of(self._line, job)
        # Megatron counts steps from 1, so it needs no step after the window's last.
        steps = min(job.steps, self.spec.objective.steps[1])
        make_timing_run(flags, steps, job.settings["global_batch_size"])
        folder = ["env", "-C", self._line.folder] if self._line.folder else []
        return [*folder, *self._program, *flags.words()]

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        variables = overlap_environment(settings, gpu) | self._line.variables
        # Megatron stops at start-up without these.
        if settings.get("fsdp"):
            if variables.get(CONNECTIONS) == "1":
                variables[CONNECTIONS] = "8"  # CUDA's default
        elif settings.get("tp", 1) * settings.get("cp", 1) > 1 and not (gpu and gpu.mxfp8):
            variables[CONNECTIONS] = "1"
        if settings.get("cuda_graphs"):
            variables.setdefault("NCCL_GRAPH_REGISTER", "0")
        return variables

    def mismatches(self, settings: Mapping[str, Any], arguments: Mapping[str, str]) -> list[str]:
        printed = Arguments.printed(arguments)
        wanted = dict(settings)
        shown = (knob for knob, (name, _) in KNOB_READERS.items() if name in printed)
        found = {knob: _printed(printed, knob) for knob in shown}
        if found.get("etp", 0) is None:  # a release that leaves it to follow tp
            del found["etp"]
        if "world_size" in printed and "nodes" in settings:
            wanted["gpus"] = settings["nodes"] * self.spec.cluster.gpus_per_node
            found["gpus"] = printed["world_size"]
        return [
            f"{knob} is {spell(found[knob])}, not {spell(value)}"
            for knob, value in wanted.items()
            if knob in found and found[knob] != value
        ]

    def export_overrides(self, job: JobSpec, description: Description | None) -> str:
        line = parse(job.workload["command"] or ())  # as the study ran it
        variables = line.variables | variables_in(job.settings)
        return line.for_shell(variables, _flags_of(line, job), job.nodes, job.gpus_per_node)


def _printed(arguments: Arguments, knob: str) -> Any:
    try:
        return setting(arguments, knob)
    except ValueError:  # not a number, so not the one that was asked for
        return arguments[KNOB_READERS[knob][0]]


def _flags_of(line: CommandLine, job: JobSpec) -> Flags:
    flags = Flags(line.flags)
    apply_settings(flags, job.settings)
    arguments = Arguments.of(flags)
    if (length := job.workload["seq_length"]) and length != arguments["seq_length"]:
        flags.remove("--encoder-seq-length")
        flags.set("--seq-length", length)
        flags.set(
            "--max-position-embeddings", max(length, arguments.count("max_position_embeddings"))
        )
    if batch := arguments.count("eval_global_batch_size"):
        replica = math.prod(setting(arguments, knob) for knob in ("tp", "pp", "cp"))
        micro_batch = arguments.count(
            "eval_micro_batch_size", setting(arguments, "micro_batch_size")
        )
        if batch * replica % (micro_batch * job.nodes * job.gpus_per_node):
            flags.remove("--eval-*-batch-size")  # validation then takes training's, which divide
    return flags
