"""What the dotted paths of a Bridge recipe mean to the space."""

from nemo_tune.frameworks.bridge.worker.paths import (
    OPTION_PATHS,
    PATH_KNOBS,
    SEQ_LENGTH_PATHS,
    TRANSLATED_PATHS,
)
from nemo_tune.frameworks.megatron.worker.shape import SHAPE_FIELDS
from nemo_tune.frameworks.overrides import knobs_in_overrides
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec

_MAY_BE_ZERO = ("shared_expert_ffn_hidden", "mtp_layers")
_PRECISION_PATHS = ("mixed_precision", "mixed_precision.fp8", "mixed_precision.fp4")

PATHS = RecipePaths(
    knobs=PATH_KNOBS,
    sizes={
        f"model.{field}": size for size, field in SHAPE_FIELDS.items() if size not in _MAY_BE_ZERO
    }
    | dict.fromkeys(SEQ_LENGTH_PATHS, "seq_length"),
    options={path: path.rpartition(".")[2] for path in OPTION_PATHS},
)


def overridden_knobs(spec: Spec) -> dict[str, Value]:
    for path in spec.workload.overrides.keys() & _PRECISION_PATHS:
        problem = "is set by knobs. Give precision and fp8_recipe under space instead."
        raise spec.error(("workload", "overrides", path), problem)
    return knobs_in_overrides(spec, PATHS, TRANSLATED_PATHS)
