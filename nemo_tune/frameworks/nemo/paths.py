"""What the dotted paths of a NeMo recipe mean to the space."""

from collections.abc import Callable
from typing import Any

from nemo_tune.frameworks.megatron.worker.shape import SHAPE_FIELDS
from nemo_tune.frameworks.nemo.worker.paths import KNOB_PATHS, MODEL, OPTION_PATHS, SEQ_LENGTH_PATHS
from nemo_tune.frameworks.overrides import knobs_in_overrides
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec

__all__ = ["PATHS", "SEQ_LENGTH_PATHS", "overridden_knobs"]

# The paths of these knobs hold other words than the knob's own, so they are no names for it.
_TRANSLATIONS: dict[str, Callable[[Any], Any]] = {
    "precision": lambda value: "fp8" if value else "bf16",
    "fsdp": bool,
    "recompute_layers": lambda value: value,
}
# The others may be 0, which is no size.
_SIZES = [size for size in SHAPE_FIELDS if size not in ("shared_expert_ffn_hidden", "mtp_layers")]

PATHS = RecipePaths(
    knobs={path: knob for knob, path in KNOB_PATHS.items() if knob not in _TRANSLATIONS}
    | {"trainer.num_nodes": "nodes"},
    sizes={f"{MODEL}.{SHAPE_FIELDS[size]}": size for size in _SIZES}
    | dict.fromkeys(SEQ_LENGTH_PATHS, "seq_length"),
    options={path: path.rpartition(".")[2] for path in OPTION_PATHS},
)


def overridden_knobs(spec: Spec) -> dict[str, Value]:
    translated = {KNOB_PATHS[knob]: (knob, change) for knob, change in _TRANSLATIONS.items()}
    return knobs_in_overrides(spec, PATHS, translated, ("trainer.num_nodes", "trainer.devices"))
