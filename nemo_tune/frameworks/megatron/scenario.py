"""The study file and a recipe's description → the scenario."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from nemo_tune.frameworks.megatron.defaults import settle
from nemo_tune.frameworks.megatron.long_run import resume_step
from nemo_tune.knobs import OPTIONAL
from nemo_tune.space.scenario import Options, RecipePaths, Release, Scenario, Shape
from nemo_tune.space.settings import Settings, Value
from nemo_tune.spec import Spec
from nemo_tune.spec.hugging_face import UnsizedError, sizes_of

BALANCED_ROUTER = (
    "Trials route tokens to experts at random, which is as even as a trained router. "
    "What you export or train uses the real router."
)
_GPT2_VOCAB = 50257  # for a stated model that leaves its vocabulary out
_SWITCH_FIELDS = ("gated_mlp", "tied_embeddings")
_NULLABLE_FIELDS = ("ffn_hidden", "kv_heads", "vocab", "experts", "head_size", "expert_ffn_hidden")


def scenario_of(
    spec: Spec,
    paths: RecipePaths,
    description: Mapping[str, Any] | None = None,
    overridden: Mapping[str, Value] | None = None,
    has_worker: bool = False,
    release: Release | None = None,
    model: str | None = None,
) -> Scenario:
    """`description` has any of shape, data, defaults, and options by their paths.

    `overridden` gives the knobs whose value in the recipe an override changes. `model` is the
    model's name where `workload.recipe` spells it otherwise.
    """
    workload, cluster = spec.workload, spec.cluster
    known, overridden = description or {}, overridden or {}
    runs_worker = has_worker and not cluster.table
    overrides = {path.removeprefix("recipe."): value for path, value in workload.overrides.items()}
    defaults = dict(known.get("defaults", {}))
    if has_worker and cluster.table:  # a table's rows did not run with the recipe's values
        defaults = {knob: defaults[knob] for knob in defaults.keys() & {"global_batch_size"}}
    elif defaults:
        defaults = OPTIONAL | defaults
    own = dict(known.get("own", {}))
    if workload.framework == "megatron" and "global_batch_size" in defaults:
        own["global_batch_size"] = defaults["global_batch_size"]
    options = paths.options_in(known.get("options", {}) | overrides)
    if spec.train.start_from and runs_worker:
        options |= {"load": spec.train.start_from, "no_load_optim": spec.train.weights_only}
    if workload.global_batch_size:
        defaults["global_batch_size"] = workload.global_batch_size
    described = dict(known.get("shape") or _stand_in(spec))
    if pattern := described.pop("pattern", None):
        options = {"hybrid_override_pattern": pattern} | options
    sizes = _sizes(spec, paths.sizes)
    seq_length = sizes.pop("seq_length", None) or workload.seq_length
    return Scenario(
        shape=_shape(spec, described, sizes),
        model=model or workload.recipe or (workload.model.config or {}).get("model_type", ""),
        release=release or Release(),
        seq_length=seq_length or known.get("data", {}).get("seq_length"),
        task=workload.task,
        packed=workload.data.packed,
        gpu=cluster.gpu,
        nodes=cluster.nodes,
        gpus_per_node=cluster.gpus_per_node,
        runs_worker=runs_worker,
        fused_kernels=runs_worker or workload.framework == "megatron",
        has_recipe=runs_worker and workload.framework != "megatron",
        defaults=Settings({**defaults, **overridden}),
        own=Settings(own),
        options=Options(**options),
        overridden=frozenset((*overridden, *overrides)),
        paths=paths,
        settle=settle,
        resume_step=partial(resume_step, workload.framework),
    )


def _stand_in(spec: Spec) -> dict[str, Any]:
    """The sizes in the study's config.json, for a job that has told none."""
    try:
        return sizes_of(spec.workload.model.config) if spec.workload.model.config else {}
    except UnsizedError:
        return {}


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


def _shape(spec: Spec, described: Mapping[str, Any], overridden: dict[str, Any]) -> Shape | None:
    stated = spec.workload.model.model_dump(exclude_none=True, exclude={"config"}) | overridden
    sizes = {name: size for name, size in {**described, **stated}.items() if size is not None}
    if missing := [name for name in ("layers", "hidden", "heads") if name not in sizes]:
        if stated and not (spec.workload.recipe or spec.workload.model.config):
            raise spec.error(
                ("workload", "model"),
                f"lacks {' and '.join(missing)}. Give at least layers, hidden and heads.",
            )
        return None
    if "expert_layers" in sizes.keys() - stated.keys():
        # A model of another depth has as many dense layers.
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
    if (shape.expert_layers or 0) > shape.layers:
        return f"expert_layers {shape.expert_layers} is more than layers {shape.layers}. Lower it."
    return None
