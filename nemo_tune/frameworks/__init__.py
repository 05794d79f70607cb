"""One room for each framework: all that the rest of the program need not know of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.frameworks.base import Description, Framework
from nemo_tune.frameworks.bridge import Bridge
from nemo_tune.frameworks.command import Command
from nemo_tune.frameworks.megatron.nvidia import Nvidia
from nemo_tune.frameworks.megatron_lm import MegatronLm
from nemo_tune.frameworks.megatron_lm.script import MegatronScript
from nemo_tune.frameworks.nemo import Nemo
from nemo_tune.space import Space
from nemo_tune.space.choices import choices_of, is_auto
from nemo_tune.space.knobs import knob_named
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec

__all__ = ["FRAMEWORKS", "Framework", "build_space", "framework_class", "framework_of"]

FRAMEWORKS: dict[str, type[Framework]] = {
    "nemo": Nemo,
    "bridge": Bridge,
    "megatron": MegatronLm,
}


def framework_class(workload: Mapping[str, Any]) -> type[Framework]:
    """For a `workload` section as plain data, which is how a stored study has it."""
    if workload.get("script"):
        return MegatronScript
    name = workload.get("framework", "nemo")
    return Command if name == "nemo" and not workload.get("recipe") else FRAMEWORKS[name]


def framework_of(spec: Spec) -> Framework:
    if (name := spec.workload.framework) not in FRAMEWORKS:
        problem = f"{name} is not a framework. {suggestion(name, FRAMEWORKS)}"
        raise spec.error(("workload", "framework"), problem)
    return framework_class(vars(spec.workload))(spec)


def build_space(
    spec: Spec,
    constraints: Sequence[Callable[[Settings], object]] = (),
    description: Description | None = None,
) -> Space:
    """`description` is a probe job's account of a recipe that the catalogue lacks."""
    framework = framework_of(spec)
    scenario = framework.scenario(description)
    section = spec.space
    if section is None:
        section = {} if spec.cluster.table else framework.default_space(scenario)
    choices = choices_of(spec, scenario, section)
    framework.check_choices(choices, scenario)
    notes = framework.notes(choices, scenario)
    automatic = [knob_named(n, scenario.paths).name for n, v in section.items() if is_auto(v)]
    return Space(spec, scenario, choices, framework.rules, Nvidia(), constraints, notes, automatic)
