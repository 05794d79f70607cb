"""Describe a recipe as plain data: all that the rules, the knobs and an export need of it."""

import inspect
from collections.abc import Mapping
from typing import Any

import fiddle

from ...megatron.worker.knobs import FP8_RECIPES, is_remarkable, recompute_in
from ...megatron.worker.shape import PER_LAYER, shape_of
from .knobs import GC_CALLBACK
from .overlap import OVERLAP_CALLBACK
from .paths import DIRECT_PATHS, MODEL, OPTION_PATHS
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
        "release": installed_release(),
        "parts": _parts(recipe) | {"arguments": dict(needed_arguments)},
    }


def _options(recipe: Any) -> dict[str, Any]:
    options = {path: _at(recipe, path) for path in OPTION_PATHS}
    if dropping := _callback(recipe, "MegatronTokenDropCallback")[1]:  # it sets these in the job
        for name in ("moe_expert_capacity_factor", "moe_pad_expert_input_to_capacity"):
            options[f"{MODEL}.{name}"] = _at(dropping, name)
    return {path: value for path, value in options.items() if is_remarkable(path, value)}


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
    patterns = {name: _at(config, name) for name in PER_LAYER}
    return {
        "plugin": _plugin(recipe)[0],
        "overlap_callback": _callback(recipe, OVERLAP_CALLBACK)[0],
        "gc_callback": _callback(recipe, GC_CALLBACK)[0],
        "deepep_callback": _callback(recipe, "DeepEPCallback")[0],
        "has_ddp_config": not isinstance(_at(recipe, "trainer.strategy.ddp"), str),
        "has_cuda_graph_impl": _at(config, "cuda_graph_impl") is not None,
        "uses_nemo_1_layers": bool(_at(config, "use_transformer_engine_full_layer_spec")),
        "takes_tokenizer": "tokenizer" in inspect.signature(_class_of(recipe)).parameters,
        "model_has_tokenizer": _at(recipe, "model.tokenizer") is not None,
        "sets_vocab": _at(config, "vocab_size") is not None,
        "vocab_multiple": _at(config, "make_vocab_size_divisible_by") or 128,
        "per_layer": {name: p for name, p in patterns.items() if isinstance(p, list | str)},
    }


def _defaults(recipe: Any) -> dict[str, Any]:
    """The value of each knob in a job that runs the recipe as it is."""
    values = {knob: _at(recipe, path) for knob, path in DIRECT_PATHS.items()}
    if values["lora_rank"] is None:
        del values["lora_rank"]
    if targets := _at(recipe, "peft.target_modules"):
        values["lora_targets"] = ",".join(targets)
    if values["distributed_optimizer"] is None:
        del values["distributed_optimizer"]
    for knob in ("embedding_as_layer", "loss_as_layer"):  # NeMo 2.1 has neither
        values[knob] = bool(values[knob])
    strategy, config = recipe.trainer.strategy, recipe.model.config
    vp = _at(strategy, "virtual_pipeline_model_parallel_size")
    layout = _at(strategy, "pipeline_model_parallel_layout")
    if isinstance(layout, list):
        vp = len(layout) // values["pp"]
    values["vp"] = vp if vp and values["pp"] > 1 else 1
    values["sequence_parallel"] = bool(values["sequence_parallel"] and values["tp"] > 1)
    graphs = _at(config, "cuda_graph_impl") not in (None, "none")
    return {
        **values,
        **recompute_in(lambda field: _at(config, field)),
        **_precision(_plugin(recipe)[1]),
        **_overlap(recipe, values),
        "gc_interval": _at(_callback(recipe, GC_CALLBACK)[1], "gc_interval_train"),
        "cuda_graphs": bool(graphs or _at(config, "enable_cuda_graph")),
        "fsdp": bool(_at(strategy, "fsdp")),
    }


def _precision(plugin: Any) -> dict[str, Any]:
    if not str(_at(plugin, "precision")).startswith("bf16"):
        return {}  # FP16 and FP32 are no values of the knob
    if not _at(plugin, "fp8"):
        precision = "nvfp4" if _at(plugin, "fp4") else "bf16"
        return {"precision": precision, "fp8_recipe": "delayed", "fp8_params": True}
    names = {preset["fp8_recipe"]: name for name, preset in FP8_RECIPES.items()}
    return {
        "precision": "fp8",
        "fp8_recipe": names[_at(plugin, "fp8_recipe") or "delayed"],
        "fp8_params": bool(_at(plugin, "fp8_param_gather") or _at(plugin, "fp8_params")),
    }


def _overlap(recipe: Any, values: Mapping[str, Any]) -> dict[str, bool]:
    callback = _callback(recipe, OVERLAP_CALLBACK)[1]
    sharded = bool(values.get("distributed_optimizer"))

    def flag(name: str, owner: str, callbacks_choice: bool, callback_decides: bool = True) -> bool:
        if callback is None or not callback_decides:
            return bool(_at(recipe, f"{owner}.{name}"))
        return callbacks_choice if _at(callback, name) is None else bool(_at(callback, name))

    ddp, config = "trainer.strategy.ddp", "model.config"
    return {
        "tp_comm_overlap": flag("tp_comm_overlap", config, False),
        "overlap_p2p_comm": flag("overlap_p2p_comm", config, True),
        "defer_embedding_wgrad_compute": flag("defer_embedding_wgrad_compute", config, False),
        "overlap_grad_reduce": flag("overlap_grad_reduce", ddp, True, sharded),
        "overlap_param_gather": flag("overlap_param_gather", ddp, True, sharded),
    }
