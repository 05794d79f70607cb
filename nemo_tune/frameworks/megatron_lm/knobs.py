"""Settings → flags. A flag changes only with its knob, to the oldest spelling that serves."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nemo_tune.frameworks.megatron.worker.knobs import DEFERRED_MICRO_BATCHES, EXPERT_CAPACITY
from nemo_tune.frameworks.megatron_lm.arguments import Arguments, setting, split_layers
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.knobs import Place, has_bf16_ends, names_in, places_in

_LAYOUT = "--pipeline-model-parallel-layout"
_LAYERS_PER_CHUNK = "--num-layers-per-virtual-pipeline-stage"
CHUNKS = "--num-virtual-stages-per-pipeline-rank"
_CAPACITY = "--moe-expert-rank-capacity-factor"
SHARED_BUFFER = "--reuse-grad-buf-for-mxfp8-param-ag"


def apply_settings(flags: Flags, settings: Mapping[str, Any]) -> None:
    """A knob that the settings lack keeps its flags."""
    idle = _unmet(flags)
    for knob, place in places_in("flag").items():
        arguments = Arguments.of(flags)
        now = setting(arguments, knob) or (setting(arguments, "tp") if knob == "etp" else None)
        if knob in settings and (settings[knob] or None) != now:
            write = _WRITERS.get(knob, partial(_from_row, place))
            write(flags, settings[knob])
    _remove_dependents(flags)
    flags.remove(*_unmet(flags) - idle)


def _from_row(place: Place, flags: Flags, value: Any) -> None:
    for name, held in place.fields(value).items():
        _value(f"--{name.replace('_', '-')}", flags, held)


def _value(flag: str, flags: Flags, value: Any) -> None:
    """True is the flag alone, and a false value takes it out."""
    if value is True:
        flags.set(flag)
    elif value:
        flags.set(flag, value)
    else:
        flags.remove(flag)


def _global_batch(flags: Flags, size: int) -> None:
    flags.remove("--step-batch-size-schedule")
    flags.set("--global-batch-size", size)


def _layout(flags: Flags, layout: str | None) -> None:
    if layout:
        flags.remove(_LAYERS_PER_CHUNK, CHUNKS)
    _value(_LAYOUT, flags, layout)


def _vp(flags: Flags, vp: int) -> None:
    arguments = Arguments.of(flags)
    layers, pp = split_layers(arguments), setting(arguments, "pp")
    flags.remove(_LAYOUT)
    if vp == 1:
        flags.remove(_LAYERS_PER_CHUNK, CHUNKS)
    elif CHUNKS in flags or _is_uneven(arguments) or not arguments["num_layers"]:
        flags.remove(_LAYERS_PER_CHUNK)
        flags.set(CHUNKS, vp)
    else:
        flags.set(_LAYERS_PER_CHUNK, layers // (pp * vp))


def _is_uneven(arguments: Arguments) -> bool:
    return bool(setting(arguments, "first_stage_layers") or setting(arguments, "last_stage_layers"))


def _recompute(flags: Flags, kind: str) -> None:
    flags.remove("--recompute-activations", "--checkpoint-activations", "--moe-layer-recompute")
    flags.remove("--recompute-method", "--recompute-num-layers", "--recompute-modules")
    _value("--recompute-granularity", flags, kind != "none" and kind)
    if kind == "full":
        _recompute_layers(flags, None)


def _recompute_layers(flags: Flags, count: int | None) -> None:
    if setting(Arguments.of(flags), "recompute") == "full":
        flags.set("--recompute-method", "block" if count else "uniform")
        flags.set("--recompute-num-layers", count or 1)


def _recompute_modules(flags: Flags, modules: str | None) -> None:
    if modules and setting(Arguments.of(flags), "recompute") == "selective":
        if "--moe-layer-recompute" in flags:
            _recompute(flags, "selective")
        flags.set("--recompute-modules", *modules.replace(",", " ").split())


def _precision(flags: Flags, precision: str) -> None:
    flags.remove("--fp8-*", "--no-fp8-*", "--fp4-*", "--moe-router-padding-for-fp8", SHARED_BUFFER)
    flags.remove("--fp16", "--fp16-lm-cross-entropy", "--*loss-scale*", "--hysteresis")
    flags.set("--bf16")
    if precision == "fp8":
        _fp8_recipe(flags, "delayed")
    elif precision == "nvfp4":
        flags.set("--fp4-format", "e2m1")


def _fp8_recipe(flags: Flags, recipe: str) -> None:
    flags.set("--fp8-format", "e4m3" if recipe == "mxfp8" else "hybrid")
    if recipe == "delayed":  # Megatron's default, and all that early releases have
        flags.remove("--fp8-recipe")
        flags.set_default("--fp8-amax-history-len", 1024)
        flags.set_default("--fp8-amax-compute-algo", "max")
    else:
        flags.remove("--fp8-amax-*")
        flags.set("--fp8-recipe", recipe.replace("current", "tensorwise"))
    _fp8_params(flags, "--fp8-param-gather" in flags)


def _fp8_params(flags: Flags, on: bool) -> None:
    _value("--fp8-param-gather", flags, on)
    _value(SHARED_BUFFER, flags, on and Arguments.of(flags)["fp8_recipe"] == "mxfp8")


def _in_fp8(write: Callable[[Flags, Any], None], flags: Flags, value: Any) -> None:
    if Arguments.of(flags)["fp8"]:
        write(flags, value)


def _fsdp(flags: Flags, on: bool) -> None:
    flags.remove("--*fsdp*", "--data-parallel-sharding-strategy")
    if on:
        flags.remove("--ddp-average-in-collective", "--async-save")
        flags.set("--use-megatron-fsdp")
        flags.set("--data-parallel-sharding-strategy", "optim_grads_params")
        flags.set("--ckpt-format", "fsdp_dtensor")
        flags.set("--no-gradient-accumulation-fusion")
        flags.set("--use-distributed-optimizer")
    elif Arguments.of(flags)["ckpt_format"] in ("fsdp_dtensor", "torch_dcp"):
        flags.remove("--ckpt-format")


def _precision_aware_optimizer(flags: Flags, on: bool) -> None:
    _value("--use-precision-aware-optimizer", flags, on)
    if not on:
        flags.remove("--main-grads-dtype", "--main-params-dtype", "--exp-avg-*")


def _deferred_wgrad(flags: Flags, on: bool) -> None:
    _value("--defer-embedding-wgrad-compute", flags, on)
    _value("--wgrad-deferral-limit", flags, on and DEFERRED_MICRO_BATCHES)


def _dispatcher(flags: Flags, kind: str) -> None:
    flags.set("--moe-token-dispatcher-type", kind)
    _value("--moe-enable-deepep", flags, kind == "flex")
    flags.remove("--moe-flex-dispatcher-backend")
    if kind != "alltoall":
        flags.remove("--moe-shared-expert-overlap")


def _deepep(flags: Flags, on: bool) -> None:
    if on:
        _dispatcher(flags, "flex")
    else:  # the flex dispatcher has one other backend that is in use
        flags.remove("--moe-enable-deepep")
        flags.set("--moe-flex-dispatcher-backend", "hybridep")


def _te_cross_entropy(flags: Flags, on: bool) -> None:
    _value("--cross-entropy-fusion-impl", flags, on and "te")
    if on:
        flags.set("--cross-entropy-loss-fusion")


def _cuda_graphs(flags: Flags, on: bool) -> None:
    flags.remove("--*cuda-graph", "--cuda-graph-*")
    if on:
        flags.set("--cuda-graph-impl", "transformer_engine")
        flags.set("--te-rng-tracker")
        arguments = Arguments.of(flags)
        if arguments["num_experts"] and not arguments["moe_pad_expert_input_to_capacity"]:
            # A graph needs fixed shapes, and an expert's tokens vary.
            flags.set("--cuda-graph-scope", "attn", "moe_router", "moe_preprocess")


def _graph_scope(flags: Flags, scope: str | None) -> None:
    if not (scope or setting(Arguments.of(flags), "cuda_graphs")):
        return
    _cuda_graphs(flags, True)
    if scope == "layer":
        flags.remove("--cuda-graph-scope")
    elif scope == "step":
        flags.set("--cuda-graph-impl", "local")
        flags.set("--cuda-graph-scope", "full_iteration")
        flags.set("--no-check-for-nan-in-loss-and-grad")
        if setting(Arguments.of(flags), "expert_fusion"):
            flags.set_default(_CAPACITY, EXPERT_CAPACITY)
            flags.set("--moe-paged-stash")
    elif scope:
        flags.set("--cuda-graph-scope", *names_in(scope))


# The knobs that take more than setting the flag in their row.
_WRITERS: dict[str, Callable[[Flags, Any], None]] = {
    "global_batch_size": _global_batch,
    "pipeline_layout": _layout,
    "vp": _vp,
    "overlap_p2p_comm": lambda flags, on: _value("--no-overlap-p2p-communication", flags, not on),
    "recompute": _recompute,
    "recompute_layers": _recompute_layers,
    "recompute_modules": _recompute_modules,
    "precision": _precision,
    "fp8_recipe": partial(_in_fp8, _fp8_recipe),
    "fp8_params": partial(_in_fp8, _fp8_params),
    "te_cross_entropy": _te_cross_entropy,
    "fsdp": _fsdp,
    "precision_aware_optimizer": _precision_aware_optimizer,
    "defer_embedding_wgrad_compute": _deferred_wgrad,
    "cp_comm_type": lambda flags, kinds: flags.set("--cp-comm-type", *kinds.split(",")),
    "moe_dispatcher": _dispatcher,
    "deepep": _deepep,
    "cuda_graphs": _cuda_graphs,
    "cuda_graph_scope": _graph_scope,
}


def _remove_dependents(flags: Flags) -> None:
    """Take out the flags that Megatron would refuse or ignore, now that others have changed."""
    arguments = Arguments.of(flags)
    has = partial(setting, arguments)
    if _LAYERS_PER_CHUNK in flags:  # the same count may now leave a remainder, or not be allowed
        _vp(flags, has("vp"))
    sizes = arguments.text("hierarchical_context_parallel_sizes")
    if sizes and math.prod(map(int, sizes.split(","))) != has("cp"):
        flags.remove("--hierarchical-context-parallel-sizes")
        if "a2a+p2p" in has("cp_comm_type"):
            flags.remove("--cp-comm-type")


def _unmet(flags: Flags) -> set[str]:
    """The flags that are there without what they need."""
    has = partial(setting, Arguments.of(flags))
    recomputed = has("recompute_modules").split(",") if has("recompute") == "selective" else ()
    has_fixed_buffers = has("moe_dispatcher") == "flex" and not has("deepep")
    needs = {
        "--moe-shared-expert-overlap": not (
            "shared_experts" in recomputed or has("expert_overlap")
        ),
        _CAPACITY: has_fixed_buffers,
        "--moe-paged-stash": has_fixed_buffers,
        "--first-last-layers-bf16": has_bf16_ends(has),
        "--sequence-parallel": has("tp") > 1,
        "--distribute-saved-activations": has("tp") > 1 and has("recompute") == "full",
        "--overlap-p2p-communication-warmup-flush": has("overlap_p2p_comm"),
        "--overlap-param-gather-with-optimizer-step": has("overlap_param_gather") and has("vp") > 1,
        "--num-distributed-optimizer-instances": has("distributed_optimizer"),
    }
    return {flag for flag, is_met in needs.items() if flag in flags and not is_met}
