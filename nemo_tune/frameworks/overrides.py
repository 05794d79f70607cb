"""What `workload.overrides` says about the knobs."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec


def knobs_in_overrides(
    spec: Spec,
    paths: RecipePaths,
    translated: Mapping[str, tuple[str, Callable[[Any], Any]]],
    reserved: Collection[str] = (),
) -> dict[str, Value]:
    """The knobs whose value in the recipe an override changes.

    `translated` is for the paths that hold other words than their knob: the knob, and the way from
    the path's value to the knob's. The `reserved` paths are set from the cluster's size.
    """
    values: dict[str, Value] = {}
    is_uniform = False
    for key, given in spec.workload.overrides.items():
        path, where = key.removeprefix("recipe."), ("workload", "overrides", key)
        knob = known_knob(path, paths)
        is_uniform |= path.endswith(".recompute_method") and given == "uniform"
        if path in translated:
            name, translate = translated[path]
            knob, given = KNOBS[name], translate(given)
        elif knob and "." not in path:
            raise spec.error(where, "is a knob, not a recipe path. Give it under space.")
        elif path in reserved:
            raise spec.error(where, "is set from cluster.nodes and gpus_per_node. Remove it.")
        if knob:
            try:
                values[knob.name] = knob.parse(given)
            except ValueError as error:
                raise spec.error(where, str(error)) from None
    if is_uniform:
        values.pop("recompute_layers", None)  # it then counts the layers of a group
    return values
