"""What a Megatron-LM command and a script share: the job's own flags, rewritten for each trial."""

import json
import math
import posixpath
import shlex
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from nemo_tune.digest import digest
from nemo_tune.errors import InputError
from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.megatron.defaults import usual_space
from nemo_tune.frameworks.megatron.environment import CONNECTIONS, overlap_environment
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.frameworks.megatron.scenario import BALANCED_ROUTER
from nemo_tune.frameworks.megatron_lm import vocabulary
from nemo_tune.frameworks.megatron_lm.arguments import KNOB_READERS, Arguments, setting, vocab_of
from nemo_tune.frameworks.megatron_lm.checkout import UNEVEN_CHUNKS, Checkout, Parser
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.knobs import apply_settings
from nemo_tune.frameworks.megatron_lm.scenario import job_scenario, table_in
from nemo_tune.frameworks.megatron_lm.timing import LOADING, OUTSIDE, make_timing_run
from nemo_tune.frameworks.worker.job import Action, JobSpec
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.rule import Rule
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import spell
from nemo_tune.spec import Gpu

GRAPH_REGISTER = "NCCL_GRAPH_REGISTER"
_BALANCE = "--moe-router-force-load-balancing"
# Should the program have no parser for the entry point to stop at, it trains one harmless step.
DESCRIBING = {
    "describe": [CONNECTIONS, GRAPH_REGISTER],
    "remove": [*OUTSIDE, *LOADING, "--train-iters", "--train-samples", "--exit-interval"],
    "add": ["--train-iters", "1"],
}


def _interleaving(c: Candidate) -> str | None:
    if c.vp > 1 and c.pp == 2 and not c.resolved.get("overlap_p2p_comm"):
        return f"vp {c.vp} at pp 2 needs overlap_p2p_comm"
    is_uneven = c.resolved.get("first_stage_layers") or c.resolved.get("last_stage_layers")
    if c.vp > 1 and is_uneven and UNEVEN_CHUNKS in c.scenario.release.lacks:
        return f"{c.scenario.release.name} has no vp with uneven stages"
    return None


class Megatron(Framework):
    title = "Megatron-LM"
    rules = (*RULES, Rule("interleaving", _interleaving, ours=False, upto="overlap_p2p_comm"))
    actions = frozenset({Action.BENCHMARK, Action.VERIFY})
    key: str  # of the workload: command or script

    @abstractmethod
    def own_flags(self, description: Description | None) -> Flags:
        """Raises ValueError, with the fix."""

    @property
    @abstractmethod
    def own_variables(self) -> Mapping[str, str]:
        """Those that the job gives its program."""

    def environment(self, settings: Mapping[str, Any], gpu: Gpu | None) -> dict[str, str]:
        return needed_variables(settings, gpu, self.own_variables)

    def scenario(self, description: Description | None = None) -> Scenario:
        description = description or self.remembered
        known = description or {}
        table = {} if description else self._log_table
        parser = Parser(known.get("options"), frozenset(table), known.get("core"), bool(known))
        try:
            flags = self.own_flags(description)
            make_timing_run(Flags(flags.words()), 1, 1)  # so that no job finds what is wrong
            return job_scenario(self.spec, flags, parser, table if self.key == "script" else {})
        except InputError:
            raise
        except ValueError as error:
            raise self.spec.error(("workload", self.key), str(error)) from None

    def stand_in(self) -> str | None:
        """What the scenario rests on while no job has described it."""
        return None

    def remember(self, description: Description) -> str:
        kept = {"of": self._job_digest, "description": description}
        (self.spec.output_folder / "description.json").write_text(json.dumps(kept))
        checkout = cast(Checkout, self.scenario(description).release)
        options, core = checkout.parser.options, ".".join(map(str, checkout.core))
        asked = f"Megatron Core {core} has {len(options):,} flags." if options else ""
        if self.key == "command":
            return asked or "The program did not show its flags."
        return f"The program gets: {shlex.join(checkout.flags)}\n{asked}".strip()

    @cached_property
    def remembered(self) -> Description | None:
        """What `check --job` found, if the job is still the same."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            kept = json.loads((self.spec.output_folder / "description.json").read_text())
            return (
                cast(Description, kept["description"]) if kept["of"] == self._job_digest else None
            )
        return None

    @property
    def _job_digest(self) -> str:
        cluster = self.spec.cluster
        machines = [cluster.nodes, cluster.image, cluster.python, cluster.public_env]
        return digest([self.spec.workload.command, self.code_digest(), machines])

    @cached_property
    def _log_table(self) -> Mapping[str, str]:
        log = self.spec.workload.log
        try:
            return table_in(Path(log)) if log else {}
        except ValueError as error:
            raise self.spec.error(("workload", "log"), f"{log} {error}") from None

    def default_space(self, scenario: Scenario) -> dict[str, Any]:
        space = usual_space(scenario)
        if Arguments.of(own_flags_in(scenario))["transformer_impl"] == "local":
            space.pop("cp", None)  # which needs Transformer Engine
        if {**self.own_variables, **self.spec.cluster.env}.get(
            CONNECTIONS
        ) == "1":  # which FSDP refuses
            space.pop("fsdp", None)
        return {knob: values for knob, values in space.items() if scenario.release.has(knob, True)}

    def check_choices(self, choices: Choices, scenario: Scenario) -> None:
        for name in choices:
            if name == "experimental_kernels":
                problem = f"is for recipes. Give --enable-experimental in the {self.key} instead."
                raise self.spec.error(("space", name), problem)
            if name not in KNOBS and not name.startswith("env."):
                problem = f"is a recipe's path, and a Megatron-LM {self.key} has none. Remove it."
                raise self.spec.error(("space", name), problem)

    def notes(self, choices: Choices, scenario: Scenario) -> list[str]:
        checkout, arguments = cast(Checkout, scenario.release), Arguments.of(own_flags_in(scenario))
        stand_in = None if checkout.parser.is_from_a_job else self.stand_in()
        notes = [stand_in] if stand_in else []
        if not scenario.shape:
            return notes
        if checkout.missing:
            notes.append(
                f"Not swept, as this Megatron-LM lacks their flags: {', '.join(checkout.missing)}."
            )
        if not (self.spec.workload.model.vocab or self.spec.workload.log or vocab_of(arguments)):
            notes.append(
                f"The {self.key} does not state its vocabulary, so the estimates take GPT-2's. "
                "Give workload.model.vocab."
            )
        if scenario.experts:
            unbalanced = f"This Megatron-LM has no {_BALANCE}, so trials have an untrained router."
            notes.append(BALANCED_ROUTER if checkout.parser.takes(_BALANCE) else unbalanced)
        if self.spec.cluster.env.get(CONNECTIONS) == "1" and True in choices.get("fsdp", ()):
            notes.append(f"FSDP refuses {CONNECTIONS}=1. Remove that from cluster.env.")
        return notes

    def trial_flags(self, job: JobSpec, candidate: Candidate) -> Flags:
        own = own_flags_in(candidate.scenario)
        flags = with_settings(own, job)
        before, after = Arguments.of(own), Arguments.of(flags)
        has_own_samples = before["seq_length"] == after["seq_length"] and (
            before["train_samples"] or before["global_batch_size"] == after["global_batch_size"]
        )
        index = None if has_own_samples else posixpath.normpath(f"{job.folder}/../../index")
        # Megatron counts steps from 1, so it needs no step after the window's last.
        steps = min(job.steps, self.spec.objective.steps[1])
        make_timing_run(flags, steps, job.settings["global_batch_size"], index)
        parser = cast(Checkout, candidate.scenario.release).parser
        optional = (
            "--no-one-logger",
            _BALANCE,
            "--lr-decay-iters",
            "--eval-iters",
            "--eval-interval",
        )
        flags.remove(*(flag for flag in optional if flag not in own and not parser.takes(flag)))
        if not parser.options and "--no-one-logger" not in own:
            flags.remove("--no-one-logger")
        return flags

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


def own_flags_in(scenario: Scenario) -> Flags:
    return Flags(cast(Checkout, scenario.release).flags)


def entry_point(**orders: object) -> dict[str, bytes]:
    """worker/entry.py, and what it is to do."""
    usual: dict[str, object] = {
        "is_script": False,
        "describe": None,
        "expected": {},
        "variables": {},
    }
    return {
        "entry.py": (Path(__file__).parent / "worker" / "entry.py").read_bytes(),
        "entry.json": json.dumps(usual | orders, indent=1).encode(),
    }


def needed_variables(
    settings: Mapping[str, Any], gpu: Gpu | None, own: Mapping[str, str]
) -> dict[str, str]:
    """Beside the job's own. Megatron stops at start-up without some of them."""
    variables = {k: v for k, v in overlap_environment(settings, gpu).items() if k not in own}
    if settings.get("fsdp"):
        if own.get(CONNECTIONS) == "1":
            variables[CONNECTIONS] = "8"  # CUDA's default
    elif settings.get("tp", 1) * settings.get("cp", 1) > 1 and not (gpu and gpu.mxfp8):
        variables[CONNECTIONS] = "1"
    if settings.get("cuda_graphs") and GRAPH_REGISTER not in own:
        variables[GRAPH_REGISTER] = "0"
    return variables


def with_settings(own: Flags, job: JobSpec) -> Flags:
    """The flags of the long run."""
    flags = Flags(own.words())
    apply_settings(flags, job.settings)
    arguments = Arguments.of(flags)
    if padding := vocabulary.kept_padding(Arguments.of(own), setting(arguments, "tp")):
        flags.set(vocabulary.FLAG, padding)
    length = job.workload["seq_length"]
    if length and length != arguments["seq_length"]:
        positions = max(length, arguments.count("max_position_embeddings"))
        flags.remove("--encoder-seq-length")
        flags.set("--seq-length", length)
        flags.set("--max-position-embeddings", positions)
    if batch := arguments.count("eval_global_batch_size"):
        replica = math.prod(setting(arguments, knob) for knob in ("tp", "pp", "cp"))
        micro_batch = arguments.count(
            "eval_micro_batch_size", setting(arguments, "micro_batch_size")
        )
        if batch * replica % (micro_batch * job.nodes * job.gpus_per_node):
            flags.remove("--eval-*-batch-size")  # validation then takes training's, which divide
    return flags


def _printed(arguments: Arguments, knob: str) -> Any:
    try:
        return setting(arguments, knob)
    except ValueError:  # not a number, so not the one that was asked for
        return arguments[KNOB_READERS[knob][0]]
