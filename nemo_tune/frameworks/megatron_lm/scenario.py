"""A job's flags, or the arguments in a log → the scenario. Raises ValueError, with the fix."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nemo_tune.frameworks.megatron.defaults import settle
from nemo_tune.frameworks.megatron.scenario import scenario_of
from nemo_tune.frameworks.megatron_lm.arguments import Arguments, description_of
from nemo_tune.frameworks.megatron_lm.checkout import Checkout, Parser, checkout_of
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.knobs import OPTIONAL
from nemo_tune.measure import Log
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.scenario import Options, RecipePaths, Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.spec.cluster import Cluster
from nemo_tune.spec.text import log_pieces

_PATHS = RecipePaths(options={option.name: option.name for option in dataclasses.fields(Options)})
_SIZE_FLAGS = {"layers": "num-layers", "hidden": "hidden-size", "heads": "num-attention-heads"}


@dataclass(frozen=True)
class _Settle:
    """Megatron clears some switches that have nothing to act on. They count in other layouts."""

    switched_on: tuple[str, ...]

    def __call__(self, values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
        values.update({knob: True for knob in self.switched_on if knob not in chosen})
        settle(values, chosen, scenario)


def job_scenario(spec: Spec, flags: Flags, parser: Parser, table: Mapping[str, str]) -> Scenario:
    """A log's `table` of arguments stands in for the flags. With neither, there is no shape yet."""
    if "--yaml-cfg" in flags:
        raise ValueError("has --yaml-cfg, with which Megatron ignores flags. Write them as flags.")
    if "--deepspeed" in flags:
        raise ValueError("runs DeepSpeed, whose settings are not in flags. Tune it as a command.")
    if not (flags.groups or table or parser.is_from_a_job):
        return scenario_of(spec, _PATHS, has_worker=True, release=Checkout())
    arguments = Arguments.printed(table) if table else Arguments.of(flags)
    description = description_of(arguments, spec.cluster.nodes * spec.cluster.gpus_per_node)
    for size, flag in _SIZE_FLAGS.items():
        own, stated = description["shape"].get(size), getattr(spec.workload.model, size)
        if not (own or stated):
            raise ValueError(f"has no --{flag}. Add it, or give workload.model.{size}.")
        if own and stated and own != stated:
            raise ValueError(f"has --{flag} {own}, and workload.model has {stated}. Keep one.")
    release = checkout_of(flags, arguments, description["defaults"], parser)
    scenario = scenario_of(spec, _PATHS, description, has_worker=True, release=release)
    switches = {
        "sequence_parallel": "--sequence-parallel" in flags,
        "overlap_p2p_comm": "--no-overlap-p2p-communication" not in flags,
    }
    switched_on = tuple(knob for knob, is_on in switches.items() if is_on and scenario.runs_worker)
    return dataclasses.replace(scenario, settle=_Settle(switched_on))


def table_in(log: Path) -> Mapping[str, str]:
    """The arguments that Megatron printed as it started."""
    read = Log((1, 1))
    for piece in log_pieces(log):
        read.feed(piece.encode())
        if read.arguments and read.first_step is not None:
            break
    if "hidden_size" not in read.arguments:
        raise ValueError("has no table of Megatron's arguments. Give a log from a job's start.")
    return read.arguments


def candidate_in_log(arguments: Mapping[str, str], cluster: Cluster) -> Candidate:
    """The run that printed these arguments. A log names no GPU, so it gets the cluster's."""
    printed = Arguments.printed(arguments)
    names = ("world_size", "seq_length", *(flag.replace("-", "_") for flag in _SIZE_FLAGS.values()))
    if missing := [name for name in names if not printed.count(name)]:
        raise ValueError(f"it does not state {missing[0]}")
    gpus = printed.count("world_size")
    gpus_per_node = min(gpus, cluster.gpus_per_node)
    if gpus % gpus_per_node:
        raise ValueError(f"its {gpus} GPUs are not whole nodes of {gpus_per_node}")
    machines = Cluster().model_copy(
        update={"gpu": cluster.gpu, "nodes": gpus // gpus_per_node, "gpus_per_node": gpus_per_node}
    )
    spec = Spec.model_construct(name="log", cluster=machines)
    scenario = scenario_of(spec, _PATHS, description_of(printed, gpus), has_worker=True)
    stated = {k: v for k, v in scenario.defaults.items() if (k, v) not in OPTIONAL.items()}
    return candidate_of(Settings(stated), scenario)
