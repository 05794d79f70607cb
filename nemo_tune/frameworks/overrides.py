"""What a recipe's dotted paths mean to the space, and what `workload.overrides` sets by them."""

from nemo_tune.frameworks.megatron.worker.shape import SHAPE_FIELDS
from nemo_tune.frameworks.worker.paths import Paths
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec

_MAY_BE_ZERO = ("shared_expert_ffn_hidden", "mtp_layers")  # which is no size


def recipe_paths(paths: Paths) -> RecipePaths:
    sizes = {
        f"{paths.model}.{f}": size for size, f in SHAPE_FIELDS.items() if size not in _MAY_BE_ZERO
    }
    return RecipePaths(
        knobs=paths.aliases,
        translations=paths.translations,
        sizes=sizes | dict.fromkeys(paths.seq_length, "seq_length"),
        options=paths.option_fields,
    )


def knobs_in_overrides(spec: Spec, paths: RecipePaths) -> dict[str, Value]:
    """The knobs whose value in the recipe an override changes."""
    overrides = spec.workload.overrides
    translated = paths.translated({k.removeprefix("recipe."): v for k, v in overrides.items()})
    values: dict[str, Value] = {}
    for key, given in overrides.items():
        path, where = key.removeprefix("recipe."), ("workload", "overrides", key)
        knob = known_knob(path, paths)
        if knob and "." not in path:
            raise spec.error(where, "is a knob, not a recipe path. Give it under space.")
        name = paths.knob_at(path)
        if name in translated:
            knob, given = KNOBS[name], translated[name]
        if knob:
            try:
                values[knob.name] = knob.parse(given)
            except ValueError as error:
                raise spec.error(where, str(error)) from None
    return values
