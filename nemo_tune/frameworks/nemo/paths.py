"""What the dotted paths of a NeMo recipe mean to the space."""

import difflib
from typing import Any

from nemo_tune.frameworks.nemo.catalogue import known_names
from nemo_tune.frameworks.nemo.worker.known_paths import unknown_step
from nemo_tune.frameworks.nemo.worker.paths import NEMO
from nemo_tune.frameworks.overrides import recipe_paths
from nemo_tune.frameworks.worker.edits import no_such_path
from nemo_tune.space.knobs import known_knob
from nemo_tune.spec import Spec
from nemo_tune.spec.document import KeyPath

PATHS = recipe_paths(NEMO)
SEQ_LENGTH_PATHS = NEMO.seq_length
_TYPO_LIKENESS = 0.85  # of two names, by difflib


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
