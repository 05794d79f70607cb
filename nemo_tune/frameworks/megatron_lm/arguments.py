"""Megatron's arguments, from flags or from the table that it prints → a shape and settings.

Names and defaults are those of megatron/training/arguments.py. Raises ValueError, with the fix.
"""

import ast
import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

from nemo_tune.frameworks.megatron.worker.describe import (
    flex_backend,
    fp8_recipe_named,
    has_graphs,
)
from nemo_tune.frameworks.megatron.worker.shape import pattern_of, unusual_sizes
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.knobs import ROWS, KnobRow, Place, graph_scope, places_in
from nemo_tune.space.pipeline_layout import chunks_of
from nemo_tune.space.scenario import Options

# The flags whose argument has another name, or that earlier releases had.
_RENAMED = {
    "fp8_format": "fp8",
    "fp4_format": "fp4",
    "encoder_num_layers": "num_layers",
    "encoder_seq_length": "seq_length",
    "hybrid_layer_pattern": "hybrid_override_pattern",
    "microbatch_group_size_per_virtual_pipeline_stage": "microbatch_group_size_per_vp_stage",
}
_SHORTHANDS: dict[str, tuple[str, Any]] = {
    "disable_bias_linear": ("add_bias_linear", False),
    "no_gradient_accumulation_fusion": ("gradient_accumulation_fusion", False),
    "no_overlap_p2p_communication": ("overlap_p2p_comm", False),
    "no_one_logger": ("enable_one_logger", False),
    "fp8_hybrid": ("fp8", "hybrid"),
    "fp8_e4m3": ("fp8", "e4m3"),
}
_DEFAULTS = {
    "add_bias_linear": True,
    "gradient_accumulation_fusion": True,
    "moe_grouped_gemm": False,
    "overlap_p2p_comm": True,
}
_TOKENIZER_VOCABS = {"GPT2BPETokenizer": 50257, "Llama2Tokenizer": 32000, "Llama3Tokenizer": 128256}


class Arguments(dict[str, Any]):
    """One that is missing is None."""

    def __missing__(self, name: str) -> None:
        return None

    @classmethod
    def printed(cls, table: Mapping[str, str]) -> "Arguments":
        return cls({name: _typed(text) for name, text in table.items()})

    @classmethod
    def of(cls, flags: Flags) -> "Arguments":
        """What Megatron would print for these flags, as far as the shape and the knobs go."""
        a = cls(_DEFAULTS)
        for flag, words in flags:
            name, values = flag[2:].replace("-", "_"), [_typed(word) for word in words]
            value = values if values[1:] else values[0] if values else True
            a.update([_SHORTHANDS.get(name, (_RENAMED.get(name, name), value))])
        if a["recompute_activations"]:
            a["recompute_granularity"] = "selective"
        a["virtual_pipeline_model_parallel_size"] = vp = _virtual_stages(a)
        a["overlap_p2p_comm"] &= vp > 1
        a["sequence_parallel"] = a["sequence_parallel"] and a.count(TP, 1) > 1
        if batches := _scheduled_batches(a):
            a["global_batch_size"] = batches[-1]
        return a

    def count(self, name: str, default: int = 0) -> int:
        if self[name] is None:
            return default
        if type(self[name]) is not int or not 0 <= self[name] < 2**63:
            given = "nothing" if self[name] is True else self[name]
            raise ValueError(f"gives --{name.replace('_', '-')} {given}. Give a whole number.")
        return int(self[name]) or default

    def text(self, name: str) -> str | None:
        """Several values are joined by commas."""
        values = self[name] if isinstance(self[name], list) else [self[name]]
        return ",".join(map(str, values)) if self[name] else None


def argument_of(flag: str) -> str:
    """Its name in the table that Megatron prints."""
    name = flag[2:].replace("-", "_")
    return _SHORTHANDS[name][0] if name in _SHORTHANDS else _RENAMED.get(name, name)


TP, PP = "tensor_model_parallel_size", "pipeline_model_parallel_size"
_Reader = Callable[[Arguments], Any]


def _from_row(row: KnobRow, place: Place, a: Arguments) -> Any:
    found = a[place.path]
    if row.kind != "switch":
        found = a.count(place.path) if row.kind == "count" else a.text(place.path)
    return row.value_at(place, {place.switch: a[place.switch], place.path: found}.get)


def _precision(a: Arguments) -> str:
    kinds = {"nvfp4": a["fp4"], "fp8": a["fp8"], "bf16": a["bf16"], "fp16": a["fp16"]}
    return next((kind for kind, is_on in kinds.items() if is_on), "fp32")


def _recompute(a: Arguments) -> str:
    if a["checkpoint_activations"]:  # releases before 2022
        return "full"
    return a.text("recompute_granularity") or ("selective" if a["moe_layer_recompute"] else "none")


def _recompute_modules(a: Arguments) -> str:
    modules = (a.text("recompute_modules") or "core_attn").split(",")
    return ",".join(dict.fromkeys(modules + ["moe"] * bool(a["moe_layer_recompute"])))


def _has_fsdp(a: Arguments) -> bool:
    return bool(a["use_megatron_fsdp"] or a["use_custom_fsdp"] or a["use_torch_fsdp2"])


def _has_deepep(a: Arguments) -> bool:
    backend = a.text("moe_flex_dispatcher_backend") or "deepep"
    return a["moe_token_dispatcher_type"] == "flex" and backend.startswith("deepep")


# The knobs that take more than reading the argument in their row.
_READERS: dict[str, _Reader] = {
    "recompute": _recompute,
    "recompute_layers": lambda a: (
        a.count("recompute_num_layers") if a["recompute_method"] == "block" else None
    ),
    "recompute_modules": _recompute_modules,
    "precision": _precision,
    "fp8_recipe": lambda a: fp8_recipe_named(a.text("fp8_recipe")),
    "fsdp": _has_fsdp,
    "distributed_optimizer": lambda a: bool(a["use_distributed_optimizer"]) or _has_fsdp(a),
    # PyTorch's FSDP overlaps by itself, and refuses these flags.
    "overlap_grad_reduce": lambda a: bool(a["overlap_grad_reduce"] or a["use_torch_fsdp2"]),
    "overlap_param_gather": lambda a: bool(a["overlap_param_gather"] or a["use_torch_fsdp2"]),
    "deepep": _has_deepep,
    "nccl_ep": lambda a: flex_backend(a.get) == "ncclep",
    "cuda_graphs": lambda a: has_graphs(a.get),
    "cuda_graph_scope": lambda a: graph_scope(a.get),
}
# Knob: the argument that shows it, and how to read it.
KNOB_READERS: dict[str, tuple[str, _Reader]] = {
    knob: (place.path, _READERS.get(knob, partial(_from_row, ROWS[knob], place)))
    for knob, place in places_in("flag").items()
}


def setting(arguments: Arguments, knob: str) -> Any:
    return KNOB_READERS[knob][1](arguments)


def description_of(a: Arguments, gpus: int) -> dict[str, Any]:
    """The shape, data, defaults and options, as a recipe's description has them."""
    defaults = {knob: setting(a, knob) for knob in KNOB_READERS}
    if not defaults["global_batch_size"]:  # Megatron then runs one micro batch a step
        dp = max(1, gpus // (defaults["tp"] * defaults["pp"] * defaults["cp"]))
        defaults["global_batch_size"] = defaults["micro_batch_size"] * dp
    own = {}
    if defaults["precision"] in ("fp16", "fp32"):  # no knob has these values
        own["precision"] = defaults.pop("precision")
        del defaults["fp8_recipe"], defaults["fp8_params"]
    if not defaults["moe_dispatcher"]:  # the default differs between releases
        del defaults["moe_dispatcher"]
    options = {option.name: a[option.name] for option in dataclasses.fields(Options)}
    data = {"seq_length": a.count("seq_length") or None}
    return {"shape": _shape(a), "data": data, "defaults": defaults, "options": options, "own": own}


def _shape(a: Arguments) -> dict[str, Any]:
    layers, hidden, heads = map(a.count, ("num_layers", "hidden_size", "num_attention_heads"))
    layers = layers or len(pattern_of(a.get))
    usual_ffn = 4 * hidden * 2 // 3 // 64 * 64 if a["swiglu"] else 4 * hidden
    sizes = {
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "ffn_hidden": a.count("ffn_hidden_size", usual_ffn),
        "kv_heads": a.count("num_query_groups", 1) if a["group_query_attention"] else heads,
        "head_size": a.count("kv_channels"),
        "vocab": vocab_of(a),
        "mtp_layers": a.count("mtp_num_layers"),
    }
    if experts := a.count("num_experts"):
        sizes |= {
            "experts": experts,
            "top_k": a.count("moe_router_topk", 2),
            "expert_ffn_hidden": a.count("moe_ffn_hidden_size"),
            "shared_expert_ffn_hidden": a.count("moe_shared_expert_intermediate_size"),
            "expert_layers": _expert_layers(a["moe_layer_freq"] or 1, layers),
        }
    if a["multi_latent_attention"]:
        sizes |= {
            "q_lora_rank": a.count("q_lora_rank"),
            "kv_lora_rank": a.count("kv_lora_rank", 32),
            "head_size": a.count("v_head_dim") or a.count("qk_head_dim", 128),
            "rope_head_size": a.count("qk_pos_emb_head_dim", 64),
        }
    if window := re.search(r"-?\d+", str(a["window_size"])):
        sizes["window"] = max(0, int(window[0]))
        if isinstance(every := a["window_attn_skip_freq"], int):
            sizes["full_attention_every"] = every
    if isinstance(marks := a["linear_attention_freq"], str):
        a = Arguments(a, linear_attention_freq=_marks(marks, "--linear-attention-freq"))
    sizes |= unusual_sizes(a.get)
    return {name: size for name, size in sizes.items() if size} | {
        "gated_mlp": bool(a["swiglu"] or a["quick_geglu"]),
        "tied_embeddings": not a["untie_embeddings_and_output_weights"],
    }


def vocab_of(a: Arguments) -> int | None:
    stated = a.count("vocab_size") or a.count("padded_vocab_size")
    return stated or _TOKENIZER_VOCABS.get(str(a["tokenizer_type"]))


def _expert_layers(frequency: Any, layers: int) -> int:
    """From every n-th layer, or from a pattern such as ([0]*3+[1]*58)."""
    if isinstance(frequency, int):
        return -(-layers // frequency)
    return sum(_marks(frequency, "--moe-layer-freq"))


def _marks(pattern: Any, flag: str) -> list[int]:
    try:
        return [int(mark) for mark in EvalWithCompoundTypes(functions={}).eval(str(pattern))]
    except (InvalidExpression, SyntaxError, TypeError, ValueError):
        fix = "Give a number, or a pattern such as ([0]+[1]*23)."
        raise ValueError(f"gives {flag} {pattern}. {fix}") from None


def _scheduled_batches(a: Arguments) -> list[int]:
    """The batches of a schedule such as 0:768 250B:1536."""
    return [int(size) for size in re.findall(r":(\d{1,9})", str(a["step_batch_size_schedule"]))]


def split_layers(a: Arguments) -> int:
    """The layers that a pipeline divides, where the embedding or the loss may count as one."""
    extra = setting(a, "embedding_as_layer") + setting(a, "loss_as_layer")
    return a.count("num_layers") + int(extra)


def _virtual_stages(a: Arguments) -> int:
    pp = a.count(PP, 1)
    if layout := a.text("pipeline_model_parallel_layout"):
        return max(1, len(chunks_of(layout)) // pp)
    if per_stage := a.count("num_layers_per_virtual_pipeline_stage"):
        return max(1, split_layers(a) // pp // per_stage)
    return a.count("num_virtual_stages_per_pipeline_rank", 1)


def _typed(text: str) -> Any:
    if re.fullmatch(r"\d{1,30}", text):  # Python's own literals allow no leading zero
        return int(text)
    if not re.fullmatch(r"True|False|None|[-+\d._e]+|\[[\w\s',+]*\]", text):
        return text
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
