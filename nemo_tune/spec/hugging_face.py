"""A Hugging Face config.json, and the sizes that its usual keys give.

Under Bridge those only stand in for the shape that the job's own provider tells.
"""

import json
import re
from pathlib import Path
from typing import Any

from nemo_tune.spec.document import load_shallow
from nemo_tune.spec.text import read_text

Config = dict[str, Any]

_FILE = "config.json"

# Other names of a key, in some architectures.
_SPELLINGS = {
    "num_hidden_layers": ("n_layer", "num_layers"),
    "hidden_size": ("n_embd",),
    "num_attention_heads": ("n_head",),
    "intermediate_size": ("ffn_hidden_size", "n_inner"),
    "head_dim": ("attention_head_dim",),
    "hidden_act": ("hidden_activation", "mlp_hidden_act", "activation_function"),
    "layer_types": ("layers_block_type",),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("moe_k", "moe_topk", "moe_top_k", "top_k_experts"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "shared_expert_intermediate_size": ("moe_shared_expert_intermediate_size",),
    "first_k_dense_replace": ("moe_layer_start_index", "num_dense_layers"),
}
_MAMBA = {
    "mamba_heads": "mamba_num_heads",
    "mamba_head_size": "mamba_head_dim",
    "mamba_state": "ssm_state_size",
    "mamba_groups": "n_groups",
}
_LINEAR = {
    "linear_key_heads": "linear_num_key_heads",
    "linear_value_heads": "linear_num_value_heads",
    "linear_key_size": "linear_key_head_dim",
    "linear_value_size": "linear_value_head_dim",
}
_ATTENTIONS = ("attention", "full_attention", "sliding_attention", "chunked_attention")
_LETTERS = {"mamba": "M", "linear_attention": "M", "mlp": "-", "moe": "E"}
_LETTERS |= dict.fromkeys(_ATTENTIONS, "*")


class UnsizedError(ValueError):
    """A config keeps a size under a name or in a form that only its own code knows."""


def read_config(name: str, path: Path) -> Config:
    """The config in the file or folder at `path`, or else that of the hub's model `name`."""
    name = name.removeprefix("hf://")
    if path.is_dir():
        path /= _FILE
    elif is_hub_name(name) and not path.exists():
        path = _download(name)
    try:
        config = load_shallow(_parsed, read_text(path), str(path))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}:{error.lineno}: is not JSON: {error.msg}. Give the model's own {_FILE}."
        ) from None
    if not isinstance(config, dict):
        raise ValueError(f"{path}: holds no keys. Give the model's own {_FILE}.")
    return config


def _parsed(text: str) -> Any:
    """Infinity is kept as Transformers 5 spells it, as a stored study could not hold it."""
    return json.loads(text, parse_constant=lambda name: {"__float__": name})


def is_hub_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not name.endswith(".json")


def _download(name: str) -> Path:
    """From the hub's cache where it is there, so that a study goes on without a network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow to import

    try:
        cached = try_to_load_from_cache(name, _FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, _FILE))
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{name} is no file or folder, and the Hugging Face hub did not give its {_FILE} "
            f"({type(error).__name__}). Check the name, set HF_TOKEN for a gated model, "
            "or download the file and give its path."
        ) from None


def _text_part(config: Config) -> Config:
    """A model that also reads images or sound keeps its language model's sizes apart."""
    inner = config.get("text_config")
    return config | inner if isinstance(inner, dict) else config


def architecture_of(config: Config) -> str:
    names = config.get("architectures")
    return str(names[0] if isinstance(names, list) and names else config.get("model_type"))


def sizes_of(config: Config, layers: int | None = None) -> dict[str, Any]:
    """Under the names of `Shape`, with a hybrid's `pattern`. `layers` changes the depth."""
    if not isinstance(config.get("model_type"), str):
        raise ValueError(f"the config has no model_type. Give the model's own {_FILE}.")
    config = _text_part(config)
    pattern = _pattern(config)
    layers = layers or len(pattern) or _size(config, "num_hidden_layers")
    hidden, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    expert_width = _size(config, "moe_intermediate_size", 0)
    # Transformers saves no tie_word_embeddings where it is true.
    is_tied = config.get("tie_word_embeddings", "transformers_version" in config)
    sizes = {
        "layers": layers,
        "hidden": hidden,
        "ffn_hidden": _size(config, "intermediate_size", expert_width or None),
        "heads": heads,
        "kv_heads": _size(config, "num_key_value_heads", heads),
        "head_size": _size(config, "head_dim", hidden // heads),
        "vocab": _size(config, "vocab_size"),
        "gated_mlp": _is_gated(config),
        "tied_embeddings": bool(is_tied),
        "experts": 0,
        "mtp_layers": _size(config, "num_nextn_predict_layers", 0) or None,
    }
    sizes |= _latent_attention(config) | _window(config) | _experts(config, layers)
    return sizes | _mixers(config, pattern)


def _is_gated(config: Config) -> bool:
    """A GELU has a gate in the models with RMSNorm, and none in the older ones."""
    activation = str(_found(config, "hidden_act"))
    return "relu" not in activation and ("gelu" not in activation or "rms_norm_eps" in config)


def _layer_kinds(config: Config) -> list[str]:
    kinds = _found(config, "layer_types")
    return [str(kind) for kind in kinds] if isinstance(kinds, list) else []


def _pattern(config: Config) -> str:
    """A letter for each layer, where a layer is one block and not attention with an MLP."""
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        return pattern
    kinds = _layer_kinds(config)
    has_blocks = "mlp" in kinds or "moe" in kinds
    return "".join(_LETTERS.get(kind, "?") for kind in kinds) if has_blocks else ""


def _mixers(config: Config, pattern: str) -> dict[str, Any]:
    """The layers that mix tokens by other means than attention."""
    kinds = _layer_kinds(config)
    if pattern:
        return {"pattern": pattern} | {k: _size(config, key, 0) for k, key in _MAMBA.items()}
    if all(key in config for key in _LINEAR.values()):
        share = 1 - 1 / (_size(config, "full_attention_interval", 0) or 4)
        if kinds:
            share = kinds.count("linear_attention") / len(kinds)
        sizes = {name: _size(config, key) for name, key in _LINEAR.items()}
        return sizes | {"linear_share": share, "gated_attention": True}
    others = [kind for kind in kinds if kind not in _ATTENTIONS]
    others += [key for key in config if re.match("mamba|ssm|linear_|compress", key) and config[key]]
    return {"unsized": others[0]} if others else {}


def _window(config: Config) -> dict[str, Any]:
    window, kinds = _size(config, "sliding_window", 0), _layer_kinds(config)
    if not window or config.get("use_sliding_window") is False:
        return {}
    every = 2 if config.get("cache_implementation") == "hybrid" else None
    if "full_attention" in kinds:
        every = len(kinds) // kinds.count("full_attention")
    elif isinstance(config.get("sliding_window_pattern"), int):
        every = _size(config, "sliding_window_pattern")
    return {"window": window, "full_attention_every": every}


def _latent_attention(config: Config) -> dict[str, Any]:
    if not config.get("kv_lora_rank"):
        return {}
    key_size, value_size = _size(config, "qk_nope_head_dim"), _size(config, "v_head_dim")
    return {
        "head_size": value_size,
        "key_size": key_size if key_size != value_size else 0,
        "rope_head_size": _size(config, "qk_rope_head_dim", 0) or None,
        "q_lora_rank": _size(config, "q_lora_rank", 0),
        "kv_lora_rank": _size(config, "kv_lora_rank"),
    }


def _experts(config: Config, layers: int) -> dict[str, Any]:
    if not _size(config, "num_experts", 0):
        return {}
    width = _size(config, "moe_intermediate_size", 0) or _size(config, "intermediate_size")
    shared = _size(config, "n_shared_experts", 0) * width
    # DeepSeek begins with dense layers. Qwen may skip every so many, or list the dense ones.
    first = _size(config, "first_k_dense_replace", 0)
    step = _size(config, "decoder_sparse_step", 0) or 1
    dense = config.get("mlp_only_layers") or []
    if not isinstance(dense, list):
        raise ValueError(f"the config's mlp_only_layers must be a list, not {dense}. Mend it.")
    if isinstance(marks := config.get("mlp_layer_types") or config.get("moe_layer_freq"), list):
        every, dense = 1, [n for n, mark in enumerate(marks) if mark in (0, "dense")]
    else:
        every = _size(config, "moe_layer_freq", 0) or 1
    sparse = [n for n in range(first, layers) if n % every == 0 and (n + 1) % step == 0]
    expert_layers = sum(n not in dense for n in sparse)
    if not expert_layers:
        return {}
    return {
        "experts": _size(config, "num_experts"),
        "top_k": _size(config, "num_experts_per_tok"),
        "expert_ffn_hidden": width,
        "shared_expert_ffn_hidden": _size(config, "shared_expert_intermediate_size", shared),
        "expert_layers": expert_layers if expert_layers < layers else None,
        "expert_latent": _size(config, "moe_latent_size", 0),
    }


def _found(config: Config, key: str) -> Any:
    values = (config.get(spelling) for spelling in (key, *_SPELLINGS.get(key, ())))
    return next((value for value in values if value is not None), None)


def _size(config: Config, key: str, default: int | None = None) -> int:
    """With no default, the size must be there and above 0."""
    size = _found(config, key)
    if size is None:
        if default is None:
            raise UnsizedError(f"the config lacks {key}. Add it, or state the sizes instead.")
        return default
    least = 1 if default is None else 0
    most = 10_000 if "layers" in key else 2**31 - 1
    if type(size) is not int or not least <= size <= most:
        kind = UnsizedError if isinstance(size, list) else ValueError  # one for each layer
        raise kind(f"the config's {key} cannot be {json.dumps(size)}. Give a whole number.")
    return size
