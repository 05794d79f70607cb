"""The `space` section → the values of each knob."""

import re
from collections.abc import Mapping
from typing import Any

from nemo_tune.space.knobs import Knob, knob_named
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec
from nemo_tune.spec.document import KeyPath
from nemo_tune.spec.values import one_or_more

Choices = dict[str, tuple[Value, ...]]


def choices_of(spec: Spec, scenario: Scenario, section: Mapping[str, Any]) -> Choices:
    choices: Choices = {}
    for name, given in section.items():
        try:
            knob = knob_named(name, scenario.paths)
            if knob.name in choices and not spec.is_from_flag(("space", name)):
                raise ValueError(f"is another name for {knob.name}, which is given too. Keep one.")
            choices[knob.name] = _values(knob, given, scenario)
            if knob.name == "nodes":
                _check_nodes(choices["nodes"], spec.cluster.nodes)
        except ValueError as error:
            raise spec.error(("space", name), str(error)) from None
    for path in choices:
        knob_name = scenario.paths.knob_at(path)
        if knob_name in choices and knob_name != "precision":  # whose path also names a format
            raise spec.error(("space", path), f"sets {knob_name}, which is given too. Keep one.")
    if "switches" in choices and not (scenario.runs_worker or spec.cluster.table):
        raise spec.error(("space", "switches"), "cannot be set on a command. Remove it.")
    unstated = {"switches": "nvidia", **spec.kept_settings} if scenario.runs_worker else {}
    return {knob: (value,) for knob, value in unstated.items() if knob not in choices} | choices


def nvidias_switches(choices: Choices) -> Value:
    """The first value of `switches` that stands for NVIDIA's. None if there is none."""
    return next((value for value in choices.get("switches", ()) if value != "recipe"), None)


def settings_of(
    spec: Spec, scenario: Scenario, section: Mapping[str, Any], place: KeyPath
) -> dict[str, Value]:
    """One value for each knob of the section at `place`."""
    settings: dict[str, Value] = {}
    for name, given in section.items():
        try:
            knob = knob_named(name, scenario.paths)
            if knob.name in settings:
                raise ValueError(f"is another name for {knob.name}, which is given too. Keep one.")
            if isinstance(given, list | tuple) and knob.kind != "text":
                raise ValueError("takes one value here. Write an entry for each.")
            settings[knob.name] = knob.parse(given)
            if knob.name == "nodes":
                _check_nodes((settings["nodes"],), spec.cluster.nodes)
        except ValueError as error:
            raise spec.error((*place, name), str(error)) from None
    return settings


def is_auto(given: Any) -> bool:
    return isinstance(given, str) and given.lower() == "auto"


def _values(knob: Knob, given: Any, scenario: Scenario) -> tuple[Value, ...]:
    is_free_text = knob.kind in ("text", "any")  # where a comma or the word auto may be the value
    if is_auto(given):
        if knob.auto:
            return tuple(knob.auto(scenario))
        as_text = " For the word itself, write [auto]." if is_free_text else ""
        raise ValueError(f"has no automatic values. Give a list.{as_text}")
    if isinstance(given, range):
        given = list(given)
    if isinstance(given, str) and not is_free_text:
        if re.search(r"\d,0\d\d\b", given):
            raise ValueError(f"{given} is read as a list. Write a number without its comma.")
        given = given.replace(",", " ").split() or [given]
    values = tuple(dict.fromkeys(map(knob.parse, one_or_more(given))))
    if not values:
        raise ValueError("is an empty list. Give a value, or remove the knob.")
    return values


def _check_nodes(values: tuple[Any, ...], cluster_nodes: int) -> None:
    if max(values) > cluster_nodes:
        raise ValueError(
            f"asks for {max(values)} nodes, and cluster.nodes is {cluster_nodes}. "
            "Raise cluster.nodes, or lower this."
        )
