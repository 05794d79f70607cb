"""Knobs as a user names them and spells their values. `nemo_tune.knobs` has their rows."""

import difflib
import re
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.knobs import ROWS, KnobRow
from nemo_tune.space.automatic import AUTOMATIC, Automatic
from nemo_tune.space.pipeline_layout import chunks_of
from nemo_tune.space.scenario import RecipePaths
from nemo_tune.space.settings import Value, spell
from nemo_tune.spec.cluster import variable_name
from nemo_tune.spec.document import typed
from nemo_tune.spec.secrets import is_secret
from nemo_tune.spec.values import as_text

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_NOTHING = ("null", "none", "")
# NeMo's "hybrid" FP8 is its delayed scaling: E4M3 forwards and E5M2 backwards.
_SYNONYMS = {"hybrid": "delayed", "tensorwise": "current", "bfloat16": "bf16", "bf16-mixed": "bf16"}


class Knob(KnobRow):
    @property
    def auto(self) -> Automatic | None:
        """Gives the values that `auto` stands for in a scenario."""
        if self.name in AUTOMATIC:
            return AUTOMATIC[self.name]
        return (lambda _: self.automatic) if self.automatic else None

    def parse(self, given: Any) -> Value:
        """The value that a user's spelling stands for. Raises ValueError, with the fix."""
        if self.kind == "text" and isinstance(given, list | tuple):
            given = ",".join(map(str, given))
        if isinstance(given, dict | list | tuple):
            raise ValueError("a knob's values are numbers, words, true or false. Give a flat list.")
        if hasattr(given, "item"):  # a NumPy number
            given = given.item()
        word = spell(given).strip().lower()
        if self.nullable and word in _NOTHING:
            return self.default
        if self.kind == "count":
            if not re.fullmatch(r"\+?0*[0-9]{1,9}(\.0*)?", word) or float(word) < self.least:
                raise ValueError(
                    f"must be a whole number of {self.least} or more, not {spell(given)}."
                )
            return int(float(word))
        if self.kind == "switch":
            if word not in _TRUE + _FALSE:
                raise ValueError(f"must be true or false, not {spell(given)}.")
            return word in _TRUE
        if self.kind == "choice":
            word = _SYNONYMS.get(word, word)
            if word not in self.choices:
                raise ValueError(f"{spell(given)} is not a value. {suggestion(word, self.choices)}")
            return word
        if self.kind == "text" and given is not None:
            return _tidied(self.name, as_text(given))
        value: Value = typed(given)
        return value


def _tidied(knob: str, text: str) -> str:
    """The one spelling of a text. Raises ValueError, with the fix."""
    if knob == "pipeline_layout":
        text = "".join(text.split())
        chunks_of(text)
    elif knob == "recompute_modules":
        text = ",".join(re.findall(r"\w+", text.lower()))
        if not text:
            raise ValueError("names no module. Write one such as mlp, or several as mlp,core_attn.")
    elif knob == "cuda_graph_scope":
        text = ",".join(sorted(set(re.findall(r"\w+", text.lower()))))
        text = {"full_iteration": "step", "full": "layer", "": "layer"}.get(text, text)
    return text


KNOBS = {name: Knob(**vars(row)) for name, row in ROWS.items()}
_BY_ALIAS = {alias: knob for knob in KNOBS.values() for alias in (knob.name, *knob.aliases)}


def known_knob(name: str, paths: RecipePaths) -> Knob | None:
    """The table's knob of this name, alias or recipe path."""
    name = name.strip().lower().replace("-", "_").removeprefix("recipe.")
    return _BY_ALIAS.get(paths.knobs.get(name, name))


def knob_named(name: str, paths: RecipePaths) -> Knob:
    """A knob of the table, `env.NAME`, or a dotted recipe path. Raises ValueError, with the fix."""
    if knob := known_knob(name, paths):
        return knob
    if name in paths.own:
        return Knob(name, "any", "unknown")
    if name.startswith("env."):
        if is_secret(variable_name(name.removeprefix("env."))):
            raise ValueError(
                "looks like a secret, and settings are stored. Move it to cluster.env."
            )
        return Knob(name, "text", "unknown")
    if re.fullmatch(r"[A-Za-z_]\w*(\.\w+|\[\d+\])+", name):
        return Knob(name.removeprefix("recipe."), "any", "unknown")
    if name.lower() in ("dp", "data_parallel_size"):
        raise ValueError("is not a knob: data parallelism is what tp, pp and cp leave. Remove it.")
    close = difflib.get_close_matches(name.lower(), _BY_ALIAS, n=1)
    fix = f"Did you mean {_BY_ALIAS[close[0]].name}?" if close else suggestion(name, KNOBS)
    raise ValueError(f"is not a knob. {fix}")
