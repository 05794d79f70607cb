"""The published models that Bridge's recipes name, so that building a recipe needs no network.

Each has the figures of its config.json that shape the model. Transformers fills in the rest.
"""

from typing import Any

Config = dict[str, Any]

_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
)


def _family(architecture: str, kind: str, vocab: int, rope: float, **more: Any) -> Config:
    return {
        "architectures": [f"{architecture}ForCausalLM"],
        "model_type": kind,
        "dtype": "bfloat16",
        "vocab_size": vocab,
        "rope_theta": rope,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        **more,
    }


def _llama3_rope(factor: float) -> Config:
    scaling = {"rope_type": "llama3", "factor": factor, "original_max_position_embeddings": 8192}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    return {"rope_scaling": scaling, "max_position_embeddings": 131072}


def _yarn(factor: float, **more: Any) -> Config:
    scaling = {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": 4096}
    scaling |= {"beta_fast": 32.0, "beta_slow": 1.0, **more}
    return {"rope_scaling": scaling, "max_position_embeddings": int(4096 * factor)}


_TIED = {"tie_word_embeddings": True}
_FINE_NORM = {"rms_norm_eps": 1e-6}
_LLAMA2 = _family("Llama", "llama", 32000, 1e4, max_position_embeddings=4096)
_LLAMA3 = _family("Llama", "llama", 128256, 5e5, max_position_embeddings=8192)
_LLAMA31 = _LLAMA3 | _llama3_rope(8.0)
_LLAMA32 = _LLAMA3 | _llama3_rope(32.0) | _TIED
_MISTRAL = _family("Mistral", "mistral", 32000, 1e4, sliding_window=4096)
_QWEN2 = _family("Qwen2", "qwen2", 152064, 1e6, max_position_embeddings=131072)
_QWEN2_SMALL = _QWEN2 | _FINE_NORM | _TIED | {"vocab_size": 151936}
_QWEN3 = _family("Qwen3", "qwen3", 151936, 1e6, head_dim=128, max_position_embeddings=40960)
_QWEN3 |= _FINE_NORM
_QWEN3_MOE = _QWEN3 | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"}
_QWEN3_MOE |= {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}
_GPT_OSS = _family("GptOss", "gpt_oss", 201088, 1.5e5, head_dim=64, sliding_window=128)
_GPT_OSS |= _yarn(32.0, truncate=False) | {"num_experts_per_tok": 4}
_DEEPSEEK_V3 = _family("DeepseekV3", "deepseek_v3", 129280, 1e4) | _FINE_NORM
_DEEPSEEK_V3 |= _yarn(40.0, mscale=1.0, mscale_all_dim=1.0) | {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 3,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "num_experts_per_tok": 8,
    "scoring_func": "sigmoid",
    "n_group": 8,
    "topk_group": 4,
    "routed_scaling_factor": 2.5,
    "num_nextn_predict_layers": 1,
}

# The short name, the name on the hub, the sizes in the order of _SIZES, and the rest.
_TABLE: list[tuple[str, str, tuple[int, ...], Config]] = [
    ("llama2_7b", "meta-llama/Llama-2-7b-hf", (32, 4096, 11008, 32, 32), _LLAMA2),
    ("llama2_70b", "meta-llama/Llama-2-70b-hf", (80, 8192, 28672, 64, 8), _LLAMA2),
    ("llama3_8b", "meta-llama/Meta-Llama-3-8B", (32, 4096, 14336, 32, 8), _LLAMA3),
    ("llama3_70b", "meta-llama/Meta-Llama-3-70B", (80, 8192, 28672, 64, 8), _LLAMA3),
    ("llama31_8b", "meta-llama/Meta-Llama-3.1-8B", (32, 4096, 14336, 32, 8), _LLAMA31),
    ("llama31_70b", "meta-llama/Meta-Llama-3.1-70B", (80, 8192, 28672, 64, 8), _LLAMA31),
    ("llama31_405b", "meta-llama/Meta-Llama-3.1-405B", (126, 16384, 53248, 128, 8), _LLAMA31),
    ("llama32_1b", "meta-llama/Llama-3.2-1B", (16, 2048, 8192, 32, 8), _LLAMA32),
    ("llama32_3b", "meta-llama/Llama-3.2-3B", (28, 3072, 8192, 24, 8), _LLAMA32),
    ("mistral_7b", "mistralai/Mistral-7B-v0.1", (32, 4096, 14336, 32, 8), _MISTRAL),
    ("qwen2_500m", "Qwen/Qwen2-0.5B", (24, 896, 4864, 14, 2), _QWEN2_SMALL),
    ("qwen2_1p5b", "Qwen/Qwen2-1.5B", (28, 1536, 8960, 12, 2), _QWEN2_SMALL),
    ("qwen2_7b", "Qwen/Qwen2-7B", (28, 3584, 18944, 28, 4), _QWEN2 | _FINE_NORM),
    ("qwen2_72b", "Qwen/Qwen2-72B", (80, 8192, 29568, 64, 8), _QWEN2),
    ("qwen25_500m", "Qwen/Qwen2.5-0.5B", (24, 896, 4864, 14, 2), _QWEN2_SMALL),
    ("qwen25_1p5b", "Qwen/Qwen2.5-1.5B", (28, 1536, 8960, 12, 2), _QWEN2_SMALL),
    ("qwen25_7b", "Qwen/Qwen2.5-7B", (28, 3584, 18944, 28, 4), _QWEN2 | _FINE_NORM),
    ("qwen25_14b", "Qwen/Qwen2.5-14B", (48, 5120, 13824, 40, 8), _QWEN2),
    ("qwen25_32b", "Qwen/Qwen2.5-32B", (64, 5120, 27648, 40, 8), _QWEN2),
    ("qwen25_72b", "Qwen/Qwen2.5-72B", (80, 8192, 29568, 64, 8), _QWEN2),
    ("qwen3_600m", "Qwen/Qwen3-0.6B", (28, 1024, 3072, 16, 8), _QWEN3 | _TIED),
    ("qwen3_1p7b", "Qwen/Qwen3-1.7B", (28, 2048, 6144, 16, 8), _QWEN3 | _TIED),
    ("qwen3_4b", "Qwen/Qwen3-4B", (36, 2560, 9728, 32, 8), _QWEN3 | _TIED),
    ("qwen3_8b", "Qwen/Qwen3-8B", (36, 4096, 12288, 32, 8), _QWEN3),
    ("qwen3_14b", "Qwen/Qwen3-14B", (40, 5120, 17408, 40, 8), _QWEN3),
    ("qwen3_32b", "Qwen/Qwen3-32B", (64, 5120, 25600, 64, 8), _QWEN3),
    ("qwen3_30b_a3b", "Qwen/Qwen3-30B-A3B", (48, 2048, 6144, 32, 4),
     _QWEN3_MOE | {"moe_intermediate_size": 768}),
    ("qwen3_235b_a22b", "Qwen/Qwen3-235B-A22B", (94, 4096, 12288, 64, 4),
     _QWEN3_MOE | {"moe_intermediate_size": 1536}),
    ("gpt_oss_20b", "openai/gpt-oss-20b", (24, 2880, 2880, 64, 8),
     _GPT_OSS | {"num_local_experts": 32}),
    ("gpt_oss_120b", "openai/gpt-oss-120b", (36, 2880, 2880, 64, 8),
     _GPT_OSS | {"num_local_experts": 128}),
    ("deepseek_v3", "deepseek-ai/DeepSeek-V3", (61, 7168, 18432, 128, 128), _DEEPSEEK_V3),
]  # fmt: skip

HUB_NAMES = {short: hub for short, hub, _, _ in _TABLE}
CONFIGS = {hub: rest | dict(zip(_SIZES, sizes, strict=True)) for _, hub, sizes, rest in _TABLE}
