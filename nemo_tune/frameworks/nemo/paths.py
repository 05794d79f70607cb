"""What the dotted paths of a NeMo recipe mean to the space."""

import difflib
from collections.abc import Callable
from typing import Any

from nemo_tune.frameworks.megatron.worker.shape import SHAPE_FIELDS
from nemo_tune.frameworks.nemo.catalogue import known_names
from nemo_tune.frameworks.nemo.worker.known_paths import unknown_step
from nemo_tune.frameworks.nemo.worker.paths import KNOB_PATHS, MODEL, OPTION_PATHS, SEQ_LENGTH_PATHS
from nemo_tune.frameworks.overrides import knobs_in_overrides
from nemo_tune.frameworks.worker.edits import no_such_path
from nemo_tune.space.knobs import known_knob
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value
from nemo_tune.spec import Spec
from nemo_tune.spec.document import KeyPath

__all__ = [
    "PATHS",
    "SEQ_LENGTH_PATHS",
    "overridden_knobs",
    "refuse_typos",
    "stated_paths",
    "unknown_paths",
]

_TYPO_LIKENESS = 0.85  # of two names, by difflib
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


def stated_paths(spec: Spec) -> dict[str, KeyPath]:
    """The dotted paths that the study sets and that are no knob of ours, with their places."""
    sections: dict[KeyPath, Any] = {
        ("workload", "overrides"): spec.workload.overrides,
        ("space",): spec.space or {},
        **{("search", "start_with", n): given for n, given in enumerate(spec.search.start_with)},
    }
    return {
        key: (*place, key)
        for place, section in sections.items()
        for key in section
        if ("." in key or "overrides" in place)
        and not (key.startswith("env.") or known_knob(key, PATHS))
    }


def unknown_paths(spec: Spec) -> list[str]:
    """Those that no catalogued recipe has. The job's NeMo may."""
    return [path for path in stated_paths(spec) if unknown_step(path, known_names())]


def refuse_typos(spec: Spec) -> None:
    for path, place in stated_paths(spec).items():
        unknown = unknown_step(path, known_names())
        if unknown and difflib.get_close_matches(*unknown, cutoff=_TYPO_LIKENESS):
            raise spec.error(place, no_such_path(path, *unknown).removeprefix(f"{path} "))
