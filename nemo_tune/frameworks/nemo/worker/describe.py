"""Describe a recipe as plain data: all that the rules, the knobs and an export need of it."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import fiddle

from ...megatron.worker.describe import (
    knob_values,
    overlap_values,
    patterns_in,
    precision_values,
    remarkable,
    without_unset,
)
from ...megatron.worker.shape import shape_of
from ...worker.fields import fields_at
from .callbacks import CLASSES, described_values
from .paths import MODEL, NEMO, PLUGIN, STRATEGY
from .recipe_edits import EDITOR
from .release import installed_release
from .workload import MOCK_DATA

# Most recipes leave the vocabulary to the tokenizer. These are the published models' sizes,
# by how the name of the config's class starts.
_VOCABULARIES = {
    "Llama2": 32000,
    "CodeLlama": 32016,
    "Llama3": 128256,
    "Llama4": 202048,
    "MistralConfig7B": 32000,
    "Mistral": 131072,
    "Mixtral": 32000,
    "NemotronH": 131072,
    "NemotronNano": 131072,
    "Nemotron": 256000,
    "NVIDIAMamba": 256000,
    "BaseMamba": 50277,
    "Gemma3": 262144,
    "Gemma": 256000,
    "DeepSeekV2": 102400,
    "DeepSeekV3": 129280,
    "Baichuan2": 125696,
    "ChatGLM": 65024,
    "Phi3": 32064,
    "Qwen": 151936,
    "Starcoder": 49152,
    "GPTOSS": 201088,
    "Hyena": 512,
    "T5": 29184,
    "MegatronBert": 30522,
    "HuggingFaceBert": 30522,
    "BertEmbedding": 30522,
    "": 50257,  # GPT-2's, which NeMo's mock data falls back on
}


def describe(recipe: Any, needed_arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "shape": _shape(recipe.model.config),
        "data": _data(recipe),
        "defaults": _defaults(recipe),
        "options": _options(recipe),
        "fields": _fields(recipe),
        "release": installed_release(),
        "parts": _parts(recipe) | {"arguments": dict(needed_arguments)},
    }


def _fields(recipe: Any) -> dict[str, Any]:
    """Where a list of plugins or an adapter holds a knob, NeMo's command line cannot state it."""
    paths = NEMO.of_knobs(has_experts=bool(_at(recipe, f"{MODEL}.num_moe_experts")))
    paths = [path for path in (*paths, f"{MODEL}.recompute_method") if not path.startswith("peft.")]
    return fields_at(paths, lambda path: _at(recipe, path), EDITOR)


def _options(recipe: Any) -> dict[str, Any]:
    options = {path: _at(recipe, path) for path in NEMO.option_fields}
    if dropping := _callback(recipe, "MegatronTokenDropCallback")[1]:  # it sets these in the job
        for name in ("moe_expert_capacity_factor", "moe_pad_expert_input_to_capacity"):
            options[f"{MODEL}.{name}"] = _at(dropping, name)
    return remarkable(options)


def _at(owner: Any, path: str) -> Any:
    """The value or default at a dotted path, and None where there is neither."""
    for name in path.split("."):
        if isinstance(owner, fiddle.Buildable) and name not in owner.__arguments__:
            owner = _unnamed_argument(owner, name)
        else:
            owner = getattr(owner, name, None)
    return owner


def _unnamed_argument(config: Any, name: str) -> Any:
    target = fiddle.get_callable(config)
    field = getattr(target, "__dataclass_fields__", {}).get(name)
    if field and callable(field.default_factory):
        return field.default_factory()
    parameter = inspect.signature(target).parameters.get(name)
    return None if not parameter or parameter.default is parameter.empty else parameter.default


def _class_of(part: Any) -> Any:
    return fiddle.get_callable(part) if isinstance(part, fiddle.Buildable) else type(part)


def _lineage(part: Any) -> list[str]:
    target = _class_of(part)
    return [base.__name__ for base in getattr(target, "__mro__", [target])]


def _shape(config: Any) -> dict[str, Any]:
    shape = shape_of(lambda field: _at(config, field))
    families = [
        start for name in _lineage(config) for start in _VOCABULARIES if name.startswith(start)
    ]
    shape["vocab"] = shape["vocab"] or _VOCABULARIES[next(filter(None, families), "")]
    return shape


def _data(recipe: Any) -> dict[str, Any]:
    models = " ".join(_lineage(recipe.model))
    is_mock = "Mock" in _lineage(recipe.data)[0]
    if "T5" in models:
        mock = "nemo.collections.llm.t5.data.MockDataModule"
    else:  # embedding models and rerankers learn from pairs, for which NeMo has no mock
        mock = "" if any(word in models for word in ("Bert", "Embedding", "Rank")) else MOCK_DATA
    return {
        "seq_length": _at(recipe, "data.seq_length"),
        "is_mock": is_mock,
        "mock": mock,
        "is_fine_tuning": "FineTuningDataModule" in _lineage(recipe.data),
    }


def _plugin(recipe: Any) -> tuple[str | None, Any]:
    """The precision plugin and its path."""
    plugins = _at(recipe, "trainer.plugins")
    places = {"trainer.plugins": plugins}
    if isinstance(plugins, list):
        places = {f"trainer.plugins[{index}]": plugin for index, plugin in enumerate(plugins)}
    found = (item for item in places.items() if "MegatronMixedPrecision" in _lineage(item[1]))
    return next(found, (None, None))


def _callback(recipe: Any, name: str) -> tuple[str | None, Any]:
    """The first callback of this class and its path."""
    for index, callback in enumerate(_at(recipe, "trainer.callbacks") or []):
        if name.rpartition(".")[2] in _lineage(callback):
            return f"trainer.callbacks[{index}]", callback
    return None, None


def _parts(recipe: Any) -> dict[str, Any]:
    config = recipe.model.config
    return {
        "plugin": _plugin(recipe)[0],
        **{key: _callback(recipe, name)[0] for key, name in CLASSES.items()},
        "has_ddp_config": not isinstance(_at(recipe, "trainer.strategy.ddp"), str),
        "has_cuda_graph_impl": _at(config, "cuda_graph_impl") is not None,
        "uses_nemo_1_layers": bool(_at(config, "use_transformer_engine_full_layer_spec")),
        "takes_tokenizer": "tokenizer" in inspect.signature(_class_of(recipe)).parameters,
        "model_has_tokenizer": _at(recipe, "model.tokenizer") is not None,
        "sets_vocab": _at(config, "vocab_size") is not None,
        "vocab_multiple": _at(config, "make_vocab_size_divisible_by") or 128,
        "per_layer": patterns_in(partial(_at, config)),
    }


def _defaults(recipe: Any) -> dict[str, Any]:
    """The value of each knob in a job that runs the recipe as it is."""
    plugin = _plugin(recipe)[1]

    def get(path: str) -> Any:
        owner, _, name = path.rpartition(".")
        return _at(plugin, name) if owner == PLUGIN else _at(recipe, path)

    def callback(key: str) -> Any:
        return _callback(recipe, CLASSES[key])[1]

    values = knob_values(NEMO, get)
    values |= described_values(callback, fuses_rope=bool(get(f"{MODEL}.apply_rope_fusion")))
    layout = get(f"{STRATEGY}.pipeline_model_parallel_layout")
    if isinstance(layout, list) and values["pp"] > 1:
        values["vp"] = len(layout) // values["pp"]
    if str(_at(plugin, "precision")).startswith("bf16"):  # FP16 and FP32 are no values of the knob
        values |= precision_values(partial(_at, plugin), "delayed")
    overlap = callback("overlap_callback")
    if overlap is not None:
        values |= overlap_values(partial(_at, overlap), values["distributed_optimizer"])
    if callback("deepep_callback") is not None:  # it chooses these in the job, by the GPU
        values.pop("moe_dispatcher", None)
        values.pop("deepep", None)
    if get("optim.config.use_distributed_optimizer") is None:  # the optimizer is not Megatron's
        del values["distributed_optimizer"]
    return without_unset(values)
