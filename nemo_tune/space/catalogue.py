"""NeMo's recipes, described without NeMo, and the scenario that a study makes of one.

To write catalogue.json again from the installed NeMo:

    python -m nemo_tune.worker.catalogue nemo_tune/space/catalogue.json
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

from nemo_tune.errors import suggestion
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.scenario import SEQ_LENGTH_PATHS, SHAPE_PATHS, Scenario, Shape
from nemo_tune.space.settings import Settings, Value
from nemo_tune.spec import Spec

Description = dict[str, Any]

_GPT2_VOCAB = 50257  # for a stated model that leaves its vocabulary out
_SWITCH_FIELDS = ("gated_mlp", "tied_embeddings")
_NULLABLE_FIELDS = ("ffn_hidden", "kv_heads", "vocab", "experts", "head_size", "expert_ffn_hidden")


@cache
def _catalogue() -> dict[str, Any]:
    text = resources.files("nemo_tune.space").joinpath("catalogue.json").read_text("utf-8")
    return dict(json.loads(text))


def recipe_names() -> list[str]:
    return list(_catalogue()["recipes"])


def description_of(name: str, task: str) -> Description | None:
    """What the worker's `describe` says of a NeMo recipe. The file holds only what is unusual."""
    unusual = _catalogue()["recipes"].get(name, {}).get(task)
    if unusual is None:
        return None
    return {part: usual | unusual.get(part, {}) for part, usual in _catalogue()["usual"].items()}


def needs_probe(spec: Spec) -> bool:
    """Whether only a `describe` job can tell the recipe's values."""
    return bool(spec.workload.recipe_file or (spec.workload.recipe and spec.workload.arguments))


def scenario_of(spec: Spec, description: Description | None = None) -> Scenario:
    """The study's scenario, from a probe's description, else the catalogue's, else the study."""
    workload, cluster = spec.workload, spec.cluster
    runs_worker = bool(workload.recipe) and cluster.executor != "replay"
    known = description or _catalogued(spec) or {}
    overrides = {path.removeprefix("recipe."): value for path, value in workload.overrides.items()}

    defaults = dict(known.get("defaults", {}))
    if not runs_worker:
        defaults = {knob: defaults[knob] for knob in defaults.keys() & {"global_batch_size"}}
    if workload.global_batch_size:
        defaults["global_batch_size"] = workload.global_batch_size
    overridden = _overridden_knobs(spec)
    per_layer = known.get("parts", {}).get("per_layer", {})
    patterns = {f"model.config.{name}": pattern for name, pattern in per_layer.items()}
    return Scenario(
        shape=_shape(spec, known.get("shape", {})),
        seq_length=_seq_length(spec) or known.get("data", {}).get("seq_length"),
        task=workload.task,
        packed=workload.data.packed,
        gpu=cluster.gpu,
        nodes=cluster.nodes,
        gpus_per_node=cluster.gpus_per_node,
        runs_worker=runs_worker,
        defaults=Settings(defaults | overridden),
        options=patterns | known.get("options", {}) | overrides,
        overridden=frozenset((*overridden, *overrides)),
    )


def _catalogued(spec: Spec) -> Description | None:
    name, task = spec.workload.recipe, spec.workload.task
    if not name or spec.workload.recipe_file:
        return None
    if name not in recipe_names():
        raise spec.error(
            ("workload", "recipe"),
            f"{name} is not a NeMo recipe. {suggestion(name, recipe_names())} "
            "For a recipe of your own, write file.py:function.",
        )
    description = description_of(name, task)
    if description is None and not needs_probe(spec):
        tasks = " or ".join(_catalogue()["recipes"][name])
        raise spec.error(
            ("workload", "task"),
            f"{name} has no recipe for {task}. Set task to {tasks}, or choose another recipe.",
        )
    return description


# Paths that set a knob, but in other words than the knob's own.
_TRANSLATED = {
    "trainer.plugins.fp8": lambda value: ("precision", "fp8" if value else "bf16"),
    "trainer.strategy.fsdp": lambda value: ("fsdp", bool(value)),
    "model.config.recompute_num_layers": lambda value: ("recompute_layers", value),
}


def _overridden_knobs(spec: Spec) -> dict[str, Value]:
    """The knobs whose recipe value an override changes."""
    values: dict[str, Value] = {}
    for key, given in spec.workload.overrides.items():
        where, path = ("workload", "overrides", key), key.removeprefix("recipe.")
        knob = known_knob(path)
        if path in _TRANSLATED:
            name, given = _TRANSLATED[path](given)
            knob = KNOBS[name]
        elif knob and "." not in path:
            raise spec.error(where, "is a knob, not a recipe path. Give it under space.")
        elif path in ("trainer.num_nodes", "trainer.devices"):
            raise spec.error(where, "is set from cluster.nodes and gpus_per_node. Remove it.")
        if knob:
            try:
                values[knob.name] = knob.parse(given)
            except ValueError as error:
                raise spec.error(where, str(error)) from None
    if spec.workload.overrides.get("model.config.recompute_method") == "uniform":
        values.pop("recompute_layers", None)  # it then counts the layers of a group
    return values


def _sizes(spec: Spec, paths: Mapping[str, str]) -> dict[str, Any]:
    """The overrides of these paths, under the names that they map to."""
    sizes = {}
    for key, value in spec.workload.overrides.items():
        if not (name := paths.get(key.removeprefix("recipe."))):
            continue
        if name in _SWITCH_FIELDS:
            fits, kind = isinstance(value, bool), "true or false"
        else:
            fits, kind = type(value) is int and value > 0, "a whole number of 1 or more"
        if not fits and not (value is None and name in _NULLABLE_FIELDS):
            raise spec.error(("workload", "overrides", key), f"must be {kind}, not {value}.")
        sizes[name] = value
    return sizes


def _seq_length(spec: Spec) -> int | None:
    overridden = _sizes(spec, dict.fromkeys(SEQ_LENGTH_PATHS, "seq_length"))
    return overridden.get("seq_length") or spec.workload.seq_length


def _shape(spec: Spec, described: Mapping[str, Any]) -> Shape | None:
    stated = spec.workload.model.model_dump(exclude_none=True) | _sizes(spec, SHAPE_PATHS)
    sizes = {name: size for name, size in {**described, **stated}.items() if size is not None}
    if missing := [name for name in ("layers", "hidden", "heads") if name not in sizes]:
        if stated and not spec.workload.recipe:
            raise spec.error(
                ("workload", "model"),
                f"lacks {' and '.join(missing)}. Give at least layers, hidden and heads.",
            )
        return None
    if "expert_layers" in sizes:  # as many dense layers in a model of another depth
        dense = described["layers"] - described["expert_layers"]
        sizes["expert_layers"] = max(1, sizes["layers"] - dense)
    if not sizes.get("experts"):
        sizes["top_k"] = 1
    megatrons = {"ffn_hidden": 4 * sizes["hidden"], "kv_heads": sizes["heads"]}
    shape = Shape(**{"vocab": _GPT2_VOCAB, **megatrons, **sizes})
    if stated and (problem := _impossible(shape)):
        raise spec.error(("workload", "model"), problem)
    return shape


def _impossible(shape: Shape) -> str | None:
    if shape.heads % shape.kv_heads:
        return (
            f"{shape.heads} heads are not a multiple of {shape.kv_heads} KV heads. "
            "Set kv_heads to a divisor of heads."
        )
    if not shape.head_size and shape.hidden % shape.heads:
        return (
            f"hidden {shape.hidden} is not a multiple of {shape.heads} heads. "
            "Change hidden or heads."
        )
    if shape.experts and shape.top_k > shape.experts:
        return f"top_k {shape.top_k} is more than the {shape.experts} experts. Lower top_k."
    return None
