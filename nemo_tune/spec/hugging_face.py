"""A Hugging Face config.json → the model's sizes, under the names of `workload.model`."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nemo_tune.spec.document import load_shallow
from nemo_tune.spec.text import read_text

Config = dict[str, Any]

_FILE = "config.json"


@dataclass(frozen=True)
class _Family:
    """What an architecture's code fixes, and what its config.json may therefore leave unsaid."""

    experts_key: str | None = None
    gated_mlp: bool = True
    has_mla: bool = False
    has_window: bool = False
    defaults: Config = field(default_factory=dict)  # those of its class in `transformers`


_GEMMA = {"tie_word_embeddings": True, "head_dim": 256}
_DEEPSEEK = _Family("n_routed_experts", has_mla=True)
# By model_type. An architecture that is not here is refused, as its sizes may mean other things.
FAMILIES = {
    "llama": _Family(),
    "mistral": _Family(has_window=True, defaults={"sliding_window": 4096}),
    "mixtral": _Family("num_local_experts", has_window=True),
    "qwen2": _Family(),
    "qwen3": _Family(defaults={"head_dim": 128}),
    "qwen2_moe": _Family("num_experts"),
    "qwen3_moe": _Family("num_experts"),
    "gemma": _Family(defaults=_GEMMA),
    "gemma2": _Family(has_window=True, defaults=_GEMMA | {"sliding_window_pattern": 2}),
    "gemma3_text": _Family(has_window=True, defaults=_GEMMA | {"sliding_window_pattern": 6}),
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK,
    "kimi_k2": _DEEPSEEK,
    "glm4_moe": _Family("n_routed_experts"),
    "gpt_oss": _Family(
        "num_local_experts", has_window=True, defaults={"head_dim": 64, "sliding_window_pattern": 2}
    ),
    "nemotron": _Family(gated_mlp=False),
    "olmo2": _Family(),
    "olmoe": _Family("num_experts"),
    "phi3": _Family(has_window=True),
}


def read_config(name: str, path: Path) -> Config:
    """The config in the file or folder at `path`, or else that of the hub's model `name`."""
    name = name.removeprefix("hf://")
    if path.is_dir():
        path /= _FILE
    elif _is_hub_name(name) and not path.exists():
        path = _download(name)
    try:
        config = load_shallow(json.loads, read_text(path), str(path))
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}:{error.lineno}: is not JSON: {error.msg}. Give the model's own {_FILE}."
        ) from None
    if not isinstance(config, dict):
        raise ValueError(f"{path}: holds no keys. Give the model's own {_FILE}.")
    return config


def _is_hub_name(name: str) -> bool:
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


def sizes_of(config: Config, layers: int | None = None) -> dict[str, Any]:
    """`layers` cuts or extends the model to that depth."""
    family = _family_of(config)
    config = family.defaults | config
    layers = layers or _size(config, "num_hidden_layers")
    hidden, heads = _size(config, "hidden_size"), _size(config, "num_attention_heads")
    sizes = {
        "layers": layers,
        "hidden": hidden,
        "ffn_hidden": _size(config, "intermediate_size"),
        "heads": heads,
        "kv_heads": _size(config, "num_key_value_heads", heads),
        "head_size": _size(config, "head_dim", hidden // heads),
        "vocab": _size(config, "vocab_size"),
        "gated_mlp": family.gated_mlp,
        "tied_embeddings": config.get("tie_word_embeddings", False),
        "experts": 0,
        "mtp_layers": _size(config, "num_nextn_predict_layers", 0) or None,
    }
    if family.has_mla:
        sizes |= _latent_attention(config)
    if family.has_window:
        sizes["window"] = _size(config, "sliding_window", 0) or None
        sizes["full_attention_every"] = _size(config, "sliding_window_pattern", 0) or None
    if family.experts_key:
        sizes |= _experts(config, family.experts_key, layers)
    return sizes


def _family_of(config: Config) -> _Family:
    kind = config.get("model_type")
    if not isinstance(kind, str):
        raise ValueError(f"the config has no model_type. Give the model's own {_FILE}.")
    if kind not in FAMILIES:
        raise ValueError(
            f"the architecture {kind} cannot be sized. Give a recipe of it, or state the sizes "
            f"(layers, hidden, heads, ...). Known: {', '.join(sorted(FAMILIES))}."
        )
    return FAMILIES[kind]


def _latent_attention(config: Config) -> dict[str, Any]:
    head_size = _size(config, "qk_nope_head_dim")
    if _size(config, "v_head_dim") != head_size:
        raise ValueError(
            f"a {config['model_type']} whose v_head_dim is not its qk_nope_head_dim cannot be "
            "sized. Give a recipe of it."
        )
    return {
        "head_size": head_size,
        "rope_head_size": _size(config, "qk_rope_head_dim"),
        "q_lora_rank": _size(config, "q_lora_rank", 0),
        "kv_lora_rank": _size(config, "kv_lora_rank"),
    }


def _experts(config: Config, count_key: str, layers: int) -> dict[str, Any]:
    # From transformers 5, any family may save its count as num_local_experts.
    experts = _size(config, count_key, _size(config, "num_local_experts", 0) or None)
    width = _size(config, "moe_intermediate_size", _size(config, "intermediate_size"))
    shared = _size(config, "n_shared_experts", 0) * width
    # DeepSeek begins with dense layers. Qwen may skip every so many, or list the dense ones.
    first = _size(config, "first_k_dense_replace", 0)
    every = _size(config, "moe_layer_freq", 0) or 1
    step = _size(config, "decoder_sparse_step", 0) or 1
    dense = config.get("mlp_only_layers") or []
    if not isinstance(dense, list):
        raise ValueError(f"the config's mlp_only_layers must be a list, not {dense}. Mend it.")
    sparse = [n for n in range(first, layers) if n % every == 0 and (n + 1) % step == 0]
    expert_layers = sum(n not in dense for n in sparse)
    if not expert_layers:
        return {}
    return {
        "experts": experts,
        "top_k": _size(config, "num_experts_per_tok"),
        "expert_ffn_hidden": width,
        "shared_expert_ffn_hidden": _size(config, "shared_expert_intermediate_size", shared),
        "expert_layers": expert_layers if expert_layers < layers else None,
    }


def _size(config: Config, key: str, default: int | None = None) -> int:
    """With no default, the size must be there and above 0."""
    size = config.get(key)
    if size is None:
        if default is None:
            raise ValueError(f"the config lacks {key}. Add it, or give the model's own {_FILE}.")
        return default
    least = 1 if default is None else 0
    most = 10_000 if "layers" in key else 2**31 - 1
    if type(size) is not int or not least <= size <= most:
        raise ValueError(f"the config's {key} cannot be {json.dumps(size)}. Give a whole number.")
    return size
