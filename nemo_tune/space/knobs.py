"""The knobs: their names, aliases, types and automatic values."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nemo_tune.errors import suggestion
from nemo_tune.space.pipeline_layout import chunks_of
from nemo_tune.space.scenario import RecipePaths, Scenario
from nemo_tune.space.settings import Value, spell
from nemo_tune.spec.cluster import variable_name
from nemo_tune.spec.document import typed
from nemo_tune.spec.secrets import is_secret
from nemo_tune.spec.values import as_text

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_NOTHING = ("null", "none", "")


@dataclass(frozen=True)
class Knob:
    name: str
    kind: Literal["count", "switch", "choice", "text", "any"]
    aliases: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    nullable: bool = False
    null: Value = None  # what null stands for
    least: int = 1  # of a count
    auto: Callable[[Scenario], Sequence[Value]] | None = None
    tidy: Callable[[str], str] = str  # checks a text, and gives its one spelling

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
            return self.null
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
            return self.tidy(as_text(given))
        value: Value = typed(given)
        return value


def _layout(text: str) -> str:
    chunks_of(text := "".join(text.split()))
    return text


def _names(text: str) -> str:
    if not (names := re.findall(r"\w+", text.lower())):
        raise ValueError("names no module. Write one such as mlp, or several as mlp,core_attn.")
    return ",".join(names)


def _divisors(number: int, most: int) -> list[Value]:
    return [n for n in range(1, min(number, most) + 1) if number % n == 0]


def _powers_of_two(most: int) -> list[Value]:
    return [2**n for n in range(max(most, 1).bit_length())]


def _gpus(scenario: Scenario) -> int:
    return scenario.nodes * scenario.gpus_per_node


def _auto_tp(scenario: Scenario) -> list[Value]:
    domain = scenario.gpu and scenario.gpu.link_domain
    return _divisors(_gpus(scenario), 16 if domain else scenario.gpus_per_node)


def _auto_pp(scenario: Scenario) -> list[Value]:
    return _divisors(_gpus(scenario), min(scenario.shape.layers, 64) if scenario.shape else 16)


def _auto_cp(scenario: Scenario) -> list[Value]:
    """Context parallelism pays only while each GPU keeps some 2,048 tokens."""
    return _powers_of_two(min(_gpus(scenario), max(2, (scenario.seq_length or 0) // 2048)))


def _auto_vp(scenario: Scenario) -> list[Value]:
    if not scenario.shape:
        return [1, 2, 4]
    layers = scenario.shape.layers
    padded = -(-layers // 8) * 8  # 126 layers split as 128, with the embedding and the loss
    return [n for n in range(1, min(padded // 2, 24) + 1) if layers % n == 0 or padded % n == 0]


def _auto_ep(scenario: Scenario) -> list[Value]:
    return _divisors(scenario.shape.experts or 1, _gpus(scenario)) if scenario.shape else [1]


def _auto_etp(scenario: Scenario) -> list[Value]:
    return _auto_tp(scenario) if scenario.shape and scenario.shape.experts else [None]


def _auto_micro_batch(scenario: Scenario) -> list[Value]:
    if scenario.packed:
        return [1]
    batch = scenario.defaults.get("global_batch_size", 8)
    sizes = _powers_of_two(min(batch, 16))
    if scenario.expert_defaults:
        sizes += [size for size in (3, 6) if batch % size == 0]
    return sizes


def _auto_recompute_layers(scenario: Scenario) -> list[Value]:
    """All of them, or as many as NVIDIA recomputes to make a dense model fit."""
    layers = scenario.shape.layers if scenario.shape else 0
    return [None, *filter(None, (layers // 4, layers // 8))]


def _auto_offload_layers(scenario: Scenario) -> list[Value]:
    layers = scenario.shape.layers if scenario.shape else 0
    return list(dict.fromkeys(layers * quarters // 4 for quarters in range(4)))


def _auto_precision(scenario: Scenario) -> list[Value]:
    return ["bf16", "fp8"] if scenario.gpu and scenario.gpu.fp8_tflops else ["bf16"]


def _auto_nodes(scenario: Scenario) -> list[Value]:
    return list(dict.fromkeys([*_powers_of_two(scenario.nodes), scenario.nodes]))


def _size(name: str, long_name: str, **more: Any) -> Knob:
    aliases = (long_name, long_name.replace("_model", ""))
    return Knob(name, "count", aliases, **more)


def _switch(name: str, *aliases: str) -> Knob:
    return Knob(name, "switch", aliases, auto=lambda _: [False, True])


def _choice(name: str, choices: tuple[str, ...], *aliases: str, **more: Any) -> Knob:
    more.setdefault("auto", lambda _: choices)
    return Knob(name, "choice", aliases, choices=choices, **more)


# NeMo's "hybrid" FP8 is its delayed scaling: E4M3 forwards and E5M2 backwards.
_SYNONYMS = {"hybrid": "delayed", "tensorwise": "current", "bfloat16": "bf16", "bf16-mixed": "bf16"}

KNOBS = {
    knob.name: knob
    for knob in (
        # Whose values the switches have that a study leaves out.
        Knob("switches", "choice", choices=("recipe", "nvidia")),
        _size("tp", "tensor_model_parallel_size", auto=_auto_tp),
        _size("pp", "pipeline_model_parallel_size", auto=_auto_pp),
        _size("cp", "context_parallel_size", auto=_auto_cp),
        _size("vp", "virtual_pipeline_model_parallel_size", auto=_auto_vp,
                       nullable=True, null=1),
        _size("ep", "expert_model_parallel_size", auto=_auto_ep),
        _size("etp", "expert_tensor_parallel_size", auto=_auto_etp, nullable=True),
        Knob("micro_batch_size", "count", ("mbs",), auto=_auto_micro_batch),
        Knob("global_batch_size", "count", ("gbs",)),
        Knob("nodes", "count", ("num_nodes",), auto=_auto_nodes),
        _switch("sequence_parallel", "sp"),
        _choice("recompute", ("none", "selective", "full"), "recompute_granularity",
                nullable=True, null="none"),
        # With full recompute: that many layers of each pipeline chunk. Null is all of them.
        Knob("recompute_layers", "count", ("recompute_num_layers",), nullable=True, least=0,
             auto=_auto_recompute_layers),
        _choice("precision", ("bf16", "fp8", "nvfp4"), auto=_auto_precision),
        _choice("fp8_recipe", ("delayed", "current", "blockwise", "mxfp8")),
        _switch("fp8_params", "fp8_param", "fp8_param_gather"),
        _switch("distributed_optimizer", "use_distributed_optimizer"),
        _switch("tp_comm_overlap"),
        _switch("overlap_grad_reduce"),
        _switch("overlap_param_gather"),
        _switch("overlap_p2p_comm"),
        _switch("defer_embedding_wgrad_compute"),
        Knob("gc_interval", "count", ("gc_interval_train",), nullable=True),
        _switch("cuda_graphs", "enable_cuda_graph"),
        _switch("fsdp"),
        _size("first_stage_layers", "num_layers_in_first_pipeline_stage", nullable=True),
        _size("last_stage_layers", "num_layers_in_last_pipeline_stage", nullable=True),
        _switch("embedding_as_layer", "account_for_embedding_in_pipeline_split"),
        _switch("loss_as_layer", "account_for_loss_in_pipeline_split"),
        # Megatron's layout string, such as Et*3|(tt|)*29,L.
        Knob("pipeline_layout", "text", ("pipeline_model_parallel_layout",), nullable=True,
             tidy=_layout),
        _choice("moe_dispatcher", ("allgather", "alltoall", "flex"), "moe_token_dispatcher_type"),
        _switch("deepep", "moe_enable_deepep"),
        # With selective recompute: module names, joined by commas.
        Knob("recompute_modules", "text", tidy=_names),
        Knob("offload_layers", "count", ("cpu_offloading_num_layers",),
             nullable=True, null=0, least=0, auto=_auto_offload_layers),
        _choice("cp_comm_type", ("p2p", "all_gather", "a2a", "a2a+p2p"),
                auto=lambda _: ["p2p", "all_gather", "a2a"]),
        _switch("precision_aware_optimizer", "use_precision_aware_optimizer"),
        Knob("lora_rank", "count", auto=lambda _: [8, 16, 32]),
        # Module names, joined by commas.
        Knob("lora_targets", "text", ("target_modules",)),
    )
}  # fmt: skip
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
        return Knob(name, "any")
    if name.startswith("env."):
        if is_secret(variable_name(name.removeprefix("env."))):
            raise ValueError(
                "looks like a secret, and settings are stored. Move it to cluster.env."
            )
        return Knob(name, "text")
    if re.fullmatch(r"[A-Za-z_]\w*(\.\w+|\[\d+\])+", name):
        return Knob(name.removeprefix("recipe."), "any")
    if name.lower() in ("dp", "data_parallel_size"):
        raise ValueError("is not a knob: data parallelism is what tp, pp and cp leave. Remove it.")
    close = difflib.get_close_matches(name.lower(), _BY_ALIAS, n=1)
    fix = f"Did you mean {_BY_ALIAS[close[0]].name}?" if close else suggestion(name, KNOBS)
    raise ValueError(f"is not a knob. {fix}")
