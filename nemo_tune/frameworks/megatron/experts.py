"""What the knobs of a model with experts need of each other, and which are tried on a leader.

Read from `TransformerConfig.__post_init__` in Megatron Core 0.19 and 0.21, and from Bridge's
`CommOverlapConfig`. A rule refuses a misfit that the study chose. Any other is switched off.
"""

from collections.abc import Callable, Iterator
from typing import Any

from nemo_tune.frameworks.megatron.families import family_of
from nemo_tune.knobs import ROWS, Get, Value, names_in
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings

HYBRID_EP = (0, 16)  # the release of Megatron Core whose flex dispatcher has more than DeepEP
DEEPEP_RANKS = (2, 4, 8, 16, 24, 32, 64, 128, 144, 160)  # those that it has a tuned config for
_GRAPHED_MODULES = ("attn", "mlp", "moe", "moe_router", "moe_preprocess", "mamba")

Misfit = Callable[[Get, Scenario], str | None]


def expert_ranks(knob: Get) -> int:
    return int((knob("ep") or 1) * (knob("etp") or knob("tp") or 1))


def _recomputes_experts(knob: Get, scenario: Scenario) -> bool:
    """Megatron reads the list of modules even where it recomputes none."""
    modules = knob("recompute_modules") or scenario.defaults.get("recompute_modules")
    return "moe" in names_in(modules or "")


def _nccl_ep(knob: Get, scenario: Scenario) -> str | None:
    if knob("deepep") or knob("moe_dispatcher") != "flex":
        return "NCCL EP needs the flex dispatcher, without DeepEP"
    if scenario.gpu and not scenario.gpu.fp8_tflops:
        return f"NCCL EP needs Hopper or later, not {scenario.gpu.name}"
    return None


def _fusion(knob: Get, scenario: Scenario) -> str | None:
    if (etp := knob("etp") or 1) > 1:
        return f"fused experts need etp 1, not {etp}"
    if scenario.options.moe_grouped_gemm is False:
        return "fused experts need moe_grouped_gemm"
    is_new = scenario.has_recipe and not scenario.defaults.get("expert_fusion")
    if is_new and scenario.options.load and scenario.shape and scenario.shape.gated_mlp:
        return "fused experts reorder their weights, but not a loaded optimizer's state"
    return None


def _overlap(knob: Get, scenario: Scenario) -> str | None:
    overlapping, pp = "overlapping the experts' traffic", knob("pp") or 1
    if (knob("ep") or 1) == 1:
        return f"{overlapping} needs ep above 1"
    if pp > 1 and (knob("vp") or 1) == 1:
        return f"{overlapping} at pp {pp} needs vp above 1"
    if knob("moe_dispatcher") == "allgather":
        return f"{overlapping} needs the alltoall or flex dispatcher"
    if knob("recompute") == "full":
        return f"{overlapping} rules out full recompute"
    if _recomputes_experts(knob, scenario):
        return f"{overlapping} rules out recomputing moe"
    if scenario.shape and scenario.shape.mtp_layers > 1:
        return f"{overlapping} takes one layer of multi-token prediction at most"
    if not (family_of(scenario).is_gpt or scenario.defaults.get("expert_overlap")):
        return f"{overlapping} needs Megatron's GPT model"
    return None


def _graph_scope(knob: Get, scenario: Scenario) -> str | None:
    scope, options = knob("cuda_graph_scope"), scenario.options
    is_dropless = scenario.experts and not options.moe_pad_expert_input_to_capacity
    if scope == "step":
        has_fixed_buffers = knob("moe_dispatcher") == "flex" and not knob("deepep")
        if is_dropless and not (has_fixed_buffers and knob("expert_fusion")):
            return "a graph of a step with experts needs expert_fusion, and HybridEP or NCCL EP"
        return None
    modules = set(names_in(scope))
    if is_dropless and modules & {"layer", "moe"}:
        return f"a graph of {scope} needs fixed shapes, and experts that drop no tokens have none"
    if scope == "layer":
        return None
    if unknown := sorted(modules.difference(_GRAPHED_MODULES)):
        return f"{unknown[0]} is none of the modules {', '.join(_GRAPHED_MODULES)}"
    if "moe_preprocess" in modules and "moe_router" not in modules:
        return "a graph of moe_preprocess needs moe_router"
    if {"moe", "moe_router"} <= modules:
        return "a graph of moe has moe_router in it already"
    if scenario.shape and not scenario.experts and modules & {"moe", "moe_router"}:
        return f"a graph of {scope} needs a model with experts"
    if scenario.shape and "mlp" in modules and not scenario.shape.has_dense_layers:
        return "a graph of mlp needs dense layers"
    if knob("expert_overlap") and modules & {"moe", "mlp"}:
        return "overlapping the experts' traffic rules out a graph of moe or mlp"
    is_recomputed = knob("recompute") == "selective" and _recomputes_experts(knob, scenario)
    if is_recomputed and "moe_router" in modules:
        return "a graph of moe_router rules out recomputing moe"
    has_capacity = knob("moe_dispatcher") == "alltoall" and options.moe_expert_capacity_factor
    if has_capacity and "moe_preprocess" in modules:
        return "with a capacity factor, alltoall waits for the host in moe_preprocess"
    return None


def _delayed_wgrad(knob: Get, scenario: Scenario) -> str | None:
    scope, options = knob("cuda_graph_scope") or "attn", scenario.options
    if not knob("expert_overlap"):
        return "delay_wgrad needs expert_overlap"
    if not knob("cuda_graphs") or scope == "step":
        return None
    if options.gradient_accumulation_fusion is False:
        return "in a CUDA graph, delay_wgrad needs fused gradient accumulation"
    if "attn" in scope and (options.add_bias_linear or options.add_qkv_bias):
        return "in a CUDA graph of attention, delay_wgrad takes no bias"
    return None


# Each may read those before it.
MISFITS: dict[str, Misfit] = {
    "nccl_ep": _nccl_ep,
    "expert_fusion": _fusion,
    "expert_overlap": _overlap,
    "cuda_graph_scope": _graph_scope,
    "delay_wgrad": _delayed_wgrad,
}


def _is_open(knob: str, chosen: Settings, scenario: Scenario) -> bool:
    return knob not in chosen and knob not in scenario.overridden


def settle_experts(values: dict[str, Any], chosen: Settings, scenario: Scenario) -> None:
    """Switch on what the chosen knobs need, and off what no longer fits."""
    if not scenario.runs_worker:
        return

    def follow(knob: str, value: Value) -> None:
        if _is_open(knob, chosen, scenario):
            values[knob] = value

    if scenario.experts:
        is_whole_step = chosen.get("cuda_graph_scope") == "step"
        if is_whole_step:
            follow("expert_fusion", True)
        if is_whole_step or chosen.get("nccl_ep"):
            follow("moe_dispatcher", "flex")
            follow("deepep", False)
        if chosen.get("delay_wgrad"):
            follow("expert_overlap", True)
        overlaps = chosen.get("expert_overlap") or chosen.get("delay_wgrad")
        if overlaps and values.get("moe_dispatcher") in (None, "allgather"):
            follow("moe_dispatcher", "alltoall")
        if pair := _dispatcher(values, chosen, scenario):
            follow("moe_dispatcher", pair[0])
            follow("deepep", pair[1])
    for knob, misfit in MISFITS.items():
        if values.get(knob) and misfit(values.get, scenario):
            follow(knob, ROWS[knob].default)


def _dispatcher(
    values: dict[str, Any], chosen: Settings, scenario: Scenario
) -> tuple[Value, bool] | None:
    """The dispatcher and DeepEP are set together, though a recipe may leave both to its job."""
    dispatcher, deepep = values.get("moe_dispatcher"), values.get("deepep")
    needs_deepep, ranks = scenario.release.core < HYBRID_EP, expert_ranks(values.get)
    spans_nodes = scenario.gpu and scenario.gpu.link_domain
    if "moe_dispatcher" in chosen:
        return dispatcher, dispatcher == "flex" and bool(deepep or needs_deepep)
    if chosen.get("deepep"):
        return "flex", True
    if not (deepep or dispatcher == "flex"):
        return None
    if ranks == 1 or (deepep and not spans_nodes and ranks not in DEEPEP_RANKS):
        return "alltoall", False
    if deepep and not spans_nodes:
        return "flex", True
    return "alltoall" if needs_deepep else dispatcher, False


def expert_flips(candidate: Candidate) -> Iterator[tuple[str, Value]]:
    """Those that NVIDIA's benchmarks use on this GPU and precision. Some may break a rule."""
    scenario, knob = candidate.scenario, candidate.value
    shape, gpu = scenario.shape, scenario.gpu
    if not (shape and shape.experts and gpu) or gpu.is_cpu:
        return
    switches = ["permute_fusion", "router_fusion"]
    if scenario.release.core >= HYBRID_EP:  # NeMo 2, which ends before, has no overlapped step
        switches.append("expert_overlap")
        if gpu.fp8_tflops and gpu.vendor == "nvidia":
            yield "moe_dispatcher", "alltoall" if knob("moe_dispatcher") == "flex" else "flex"
    if knob("expert_overlap"):
        switches.append("delay_wgrad")
    if gpu.link_domain:
        switches.append("nccl_ep")
    # Either way it reorders weights, which a loaded optimizer's state would not follow.
    is_block_scaled = knob("fp8_recipe") == "mxfp8" or knob("precision") == "nvfp4"
    if is_block_scaled and shape.gated_mlp and scenario.has_recipe and not scenario.options.load:
        switches.append("expert_fusion")
    yield from ((switch, not knob(switch)) for switch in switches)
    if knob("cuda_graphs"):
        yield "cuda_graph_scope", "moe_preprocess,moe_router"
