"""What the dotted paths of a NeMo recipe mean to the space."""

from collections.abc import Callable
from typing import Any

from nemo_tune.frameworks.nemo.worker.paths import KNOB_PATHS, MODEL, OPTION_PATHS, SHAPE_FIELDS
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec

SEQ_LENGTH_PATHS = (f"{MODEL}.seq_length", "data.seq_length")

# The paths of these knobs hold other words than the knob's own, so they are no names for it.
_TRANSLATIONS: dict[str, Callable[[Any], Any]] = {
    "precision": lambda value: "fp8" if value else "bf16",
    "fsdp": bool,
    "recompute_layers": lambda value: value,
}
_SIZE_FIELDS = SHAPE_FIELDS | {
    "head_size": "kv_channels",
    "expert_ffn_hidden": "moe_ffn_hidden_size",
}

PATHS = RecipePaths(
    knobs={path: knob for knob, path in KNOB_PATHS.items() if knob not in _TRANSLATIONS}
    | {"trainer.num_nodes": "nodes"},
    sizes={f"{MODEL}.{field}": size for size, field in _SIZE_FIELDS.items()}
    | dict.fromkeys(SEQ_LENGTH_PATHS, "seq_length"),
    options={path: path.rpartition(".")[2] for path in OPTION_PATHS},
)


def overridden_knobs(spec: Spec) -> dict[str, Value]:
    """The knobs whose recipe value an override changes."""
    translated = {KNOB_PATHS[knob]: knob for knob in _TRANSLATIONS}
    overrides = {key.removeprefix("recipe."): key for key in spec.workload.overrides}
    values: dict[str, Value] = {}
    for path, key in overrides.items():
        where, given = ("workload", "overrides", key), spec.workload.overrides[key]
        knob = known_knob(path, PATHS)
        if name := translated.get(path):
            knob, given = KNOBS[name], _TRANSLATIONS[name](given)
        elif knob and "." not in path:
            raise spec.error(where, "is a knob, not a recipe path. Give it under space.")
        elif path in ("trainer.num_nodes", "trainer.devices"):
            raise spec.error(where, "is set from cluster.nodes and gpus_per_node. Remove it.")
        if knob:
            try:
                values[knob.name] = knob.parse(given)
            except ValueError as error:
                raise spec.error(where, str(error)) from None
    method = overrides.get(f"{MODEL}.recompute_method")
    if method and spec.workload.overrides[method] == "uniform":
        values.pop("recompute_layers", None)  # it then counts the layers of a group
    return values
