"""A model's sizes, as the fields of Megatron's config hold them. Nothing here needs Megatron."""

from collections.abc import Callable, Iterator
from typing import Any

from ....knobs import blocks_in
from ...worker.edits import Change
from ...worker.messages import SetupError
from ...worker.recipe_job import RecipeJob

# By their names in `workload.model`.
SHAPE_FIELDS = {
    "layers": "num_layers",
    "hidden": "hidden_size",
    "ffn_hidden": "ffn_hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_query_groups",
    "vocab": "vocab_size",
    "gated_mlp": "gated_linear_unit",
    "tied_embeddings": "share_embeddings_and_output_weights",
    "experts": "num_moe_experts",
    "top_k": "moe_router_topk",
    "head_size": "kv_channels",
    "expert_ffn_hidden": "moe_ffn_hidden_size",
    "shared_expert_ffn_hidden": "moe_shared_expert_intermediate_size",
    "mtp_layers": "mtp_num_layers",
}
_MLA_FIELDS = {
    "q_lora_rank": "q_lora_rank",
    "kv_lora_rank": "kv_lora_rank",
    "rope_head_size": "qk_pos_emb_head_dim",
}
_MAMBA_FIELDS = {
    "mamba_heads": "mamba_num_heads",
    "mamba_head_size": "mamba_head_dim",
    "mamba_state": "mamba_state_dim",
    "mamba_groups": "mamba_num_groups",
}
_LINEAR_FIELDS = {
    "linear_key_heads": "linear_num_key_heads",
    "linear_value_heads": "linear_num_value_heads",
    "linear_key_size": "linear_key_head_dim",
    "linear_value_size": "linear_value_head_dim",
}
_LINEAR_VARIANTS = ("gated_delta_net", "gdn")
# Fields that only a model has whose layers differ in ways that the shape does not hold.
_UNSIZED_SIGNS = (
    *("is_hybrid_model", "hybrid_attention_ratio", "falconh1_ratio"),
    *("heterogeneous_block_specs", "heterogeneous_layers_config_encoded_json"),
    "per_layer_embed_dim",
)
_PATTERNS = ("hybrid_override_pattern", "hybrid_layer_pattern")
PER_LAYER = ("moe_layer_freq", "linear_attention_freq", *_PATTERNS)  # may hold a value for each


def pattern_of(get: Callable[[str], Any]) -> str:
    return blocks_in(next(filter(None, map(get, _PATTERNS)), None))


def unusual_sizes(get: Callable[[str], Any]) -> dict[str, Any]:
    """Those of the layers that a plain transformer lacks, where the model has them."""
    pattern, variant = pattern_of(get), get("experimental_attention_variant")
    sizes = {
        "gated_attention": get("attention_output_gate"),
        "expert_latent": get("moe_latent_size"),
    }
    if get("multi_latent_attention") and get("qk_head_dim") != get("v_head_dim"):
        sizes["key_size"] = get("qk_head_dim")
    if "M" in pattern:
        sizes |= {name: get(field) for name, field in _MAMBA_FIELDS.items()}
    if "G" in pattern or variant in _LINEAR_VARIANTS:
        sizes |= {name: get(field) for name, field in _LINEAR_FIELDS.items()}
        marks = get("linear_attention_freq")  # a number n leaves every n-th layer its attention
        if isinstance(marks, list):
            sizes["linear_share"] = sum(marks) / len(marks)
        elif isinstance(marks, int) and marks > 0:
            sizes["linear_share"] = 1 - 1 / marks
        elif not pattern:
            sizes["unsized"] = variant
    elif variant == "dsa":  # sparse attention sees the tokens that its indexer picks
        sizes["window"] = get("dsa_indexer_topk")
    elif variant:
        sizes["unsized"] = variant
    if not pattern and (sign := next(filter(get, _UNSIZED_SIGNS), None)):
        sizes["unsized"] = sign
    return {name: size for name, size in sizes.items() if size}


def shape_of(get: Callable[[str], Any]) -> dict[str, Any]:
    """`get` gives a field of the model's config, or None."""
    shape = {name: get(field) for name, field in SHAPE_FIELDS.items()}
    shape["layers"] = shape["layers"] or len(pattern_of(get)) or None
    is_mla = get("multi_latent_attention")
    shape |= {name: get(field) if is_mla else None for name, field in _MLA_FIELDS.items()}
    pattern, shape["expert_layers"] = get("moe_layer_freq"), None
    if shape["experts"] and pattern not in (1, None):
        is_listed = isinstance(pattern, list)
        shape["expert_layers"] = sum(pattern) if is_listed else shape["layers"] // pattern
    window, every = get("window_size"), get("window_attn_skip_freq")
    if runs := get("interleaved_attn_pattern"):  # Gemma 3: so many with a window, then without
        every = sum(runs)
    shape["window"] = window[0] if isinstance(window, list | tuple) else window
    shape["full_attention_every"] = every if isinstance(every, int) else None
    return shape | unusual_sizes(get)


def size_of(job: RecipeJob, name: str) -> Any:
    """One of SHAPE_FIELDS, as the job has it."""
    stated = job.stated(f"{job.paths.model}.{SHAPE_FIELDS[name]}")
    sizes = (stated, job.workload["model"].get(name))
    return next((size for size in sizes if size is not None), job.description["shape"][name])


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def vocab_multiple(job: RecipeJob, unit: int, tp: int) -> int:
    """What the vocabulary is padded to at this tp. Megatron takes a `unit` of rows for each rank.

    The workload's own padding is kept where tp divides it: a checkpoint's missing rows would
    load as zeros, which take a share of every softmax.
    """
    unit = job.stated(job.paths.vocab_unit) or unit
    own = unit * job.own_tp
    return own if own % tp == 0 else unit * tp


def shape_changes(job: RecipeJob) -> Iterator[Change]:
    """All of `workload.model` but the vocabulary, which the tokenizer has a say in.

    The recipe's parts must have `per_layer`: those of PER_LAYER that are lists or text.
    """
    model, path, own = job.workload["model"], job.paths.model, job.description["shape"]
    is_mla = own.get("kv_lora_rank")
    if model.get("kv_lora_rank") and not is_mla:
        raise SetupError(
            f"workload.model has multi-latent attention, and {job.workload['recipe']} has not. "
            "Choose a DeepSeek recipe."
        )
    for name, field in (SHAPE_FIELDS | (_MLA_FIELDS if is_mla else {})).items():
        size = model.get(name)
        if size is not None and name != "vocab" and (size or None) != (own.get(name) or None):
            yield Change(f"{path}.{field}", size if isinstance(size, bool) else size or None)
    if model.get("top_k") == 1 and size_of(job, "experts"):
        why = "a softmax after choosing one expert would give the router no gradient"
        yield Change(f"{path}.moe_router_pre_softmax", True, why=why)
    if (layers := size_of(job, "layers")) != own["layers"]:
        for field, pattern in job.parts["per_layer"].items():
            if field in _PATTERNS:
                resized = "/".join([blocks_in(pattern, layers), *pattern.split("/")[1:]])
            else:
                resized = (pattern + pattern[-1:] * layers)[:layers]
            yield Change(f"{path}.{field}", resized)
    if count := model.get("expert_layers"):
        yield Change(f"{path}.moe_layer_freq", ([0] * layers + [1] * count)[-layers:])
