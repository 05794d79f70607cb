"""What the user's Megatron-LM can do, from the options of its own parser."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from nemo_tune.frameworks.megatron_lm.arguments import Arguments, argument_of
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.knobs import CHUNKS, SHARED_BUFFER, apply_settings
from nemo_tune.knobs import ROWS, Value, places_in
from nemo_tune.space.scenario import Release

UNEVEN_CHUNKS = "uneven_chunks"  # among what it lacks: vp with uneven stages
_NEEDS_TRANSFORMER_ENGINE = (
    *("precision=fp8", "precision=nvfp4", "tp_comm_overlap", "cuda_graphs", "offload_layers"),
    *("precision_aware_optimizer", "te_cross_entropy", "cuda_graph_scope", "nccl_ep"),
    *("expert_overlap", "delay_wgrad", "permute_fusion", "router_fusion", "expert_fusion"),
)
# A flag that each release of Megatron Core was the first to have, the latest first.
_FIRST_WITH = {
    19: "--moe-routing-trace-path",
    17: "--flight-recorder-dump-path",
    16: "--moe-flex-dispatcher-backend",
    15: "--cuda-graph-impl",
    14: "--use-megatron-fsdp",
    13: "--pipeline-model-parallel-layout",
    12: "--fp8-recipe",
    11: "--use-precision-aware-optimizer",
}
_FLAGS_SINCE_0_16 = (
    *("--cuda-graph-scope", "--cuda-graph-modules", "--moe-flex-dispatcher-backend"),
    *("--hybrid-layer-pattern", "--step-batch-size-schedule", "--offload-modules"),
)
# The settings under which a knob's flags are written at all.
_UNDER: dict[str, dict[str, Value]] = {
    "vp": {"pp": 2},
    "sequence_parallel": {"tp": 2},
    "recompute_layers": {"recompute": "full"},
    "recompute_modules": {"recompute": "selective"},
    "fp8_recipe": {"precision": "fp8"},
    "fp8_params": {"precision": "fp8"},
    "bf16_end_layers": {"precision": "fp8", "fp8_recipe": "current"},
}
_TRIED: dict[str, Value] = {
    "pipeline_layout": "Et|tL",
    "recompute_modules": "mlp",
    "cuda_graph_scope": "attn",
}


@dataclass(frozen=True)
class Parser:
    """What is known of the checkout's parser: from a job, from a log, or nothing."""

    options: Mapping[str, list[str] | None] | None = None  # each flag, with its choices
    printed: frozenset[str] = frozenset()  # the names in a log's table of arguments
    version: str | None = None  # Megatron Core's
    is_from_a_job: bool = False

    @property
    def is_known(self) -> bool:
        return bool(self.options or self.printed)

    def takes(self, flag: str, *values: str) -> bool:
        if self.options:
            choices = self.options.get(flag)
            return flag in self.options and (not choices or set(values) <= set(choices))
        return not self.printed or argument_of(flag) in self.printed


@dataclass(frozen=True)
class Checkout(Release):
    """A scenario's release, with what a trial's flags are made from."""

    parser: Parser = field(default=Parser(), hash=False)
    flags: tuple[str, ...] = ()  # the job's own
    missing: tuple[str, ...] = ()  # in words: each knob that it has no flag for


def checkout_of(
    flags: Flags, a: Arguments, defaults: Mapping[str, Any], parser: Parser
) -> Checkout:
    is_local = a["transformer_impl"] == "local"
    missing = dict(_missing(parser, defaults)) if parser.is_known else {}
    lacks = {*missing, *(_NEEDS_TRANSFORMER_ENGINE if is_local else ())}
    if not parser.takes(SHARED_BUFFER) and not defaults.get("fp8_params"):
        lacks.add("mxfp8_params")
    if not parser.takes(CHUNKS):
        lacks.add(UNEVEN_CHUNKS)
    name = "this Megatron-LM" if parser.is_known else "Megatron-LM"
    return Checkout(
        name=name + " with --transformer-impl local" * is_local,
        core=_core(flags, a, defaults["tp"], parser),
        lacks=frozenset(lacks),
        refills_mxfp8_params=True,
        overlaps_bf16_ends=True,
        parser=parser,
        flags=tuple(flags.words()),
        missing=tuple(f"{knob.replace('=', ' ')} ({flag})" for knob, flag in missing.items()),
    )


def _core(flags: Flags, a: Arguments, tp: int, parser: Parser) -> tuple[int, int]:
    """Until the checkout is asked, the stricter rules hold, unless the flags show a later one."""
    if version := re.match(r"(\d+)\.(\d+)", parser.version or ""):
        return int(version[1]), int(version[2])
    if parser.is_known:
        return 0, next((minor for minor, flag in _FIRST_WITH.items() if parser.takes(flag)), 10)
    splits_heads = a["group_query_attention"] and tp > a.count("num_query_groups", 1)
    return (0, 16) if splits_heads or any(flag in flags for flag in _FLAGS_SINCE_0_16) else (0, 15)


def _missing(parser: Parser, defaults: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each knob, or knob=value, for which we would write a flag that the parser refuses.

    The job's own value stands, as its flags are not written again.
    """
    for knob in places_in("flag"):
        row = ROWS[knob]
        usual: Value = True if row.kind == "switch" else _TRIED.get(knob, 4)
        for value in row.choices or (usual,):
            own = defaults.get(knob, row.default)
            is_own = own == value if row.choices else own and own != row.default
            flags = Flags(["--num-layers", "16"])
            apply_settings(flags, _UNDER.get(knob, {}) | {knob: value})
            refused = [flag for flag, values in flags if not parser.takes(flag, *values)]
            if refused and not is_own:
                yield f"{knob}={value}" if row.choices else knob, refused[0]
