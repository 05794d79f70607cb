"""The knobs for experts: which are tried, what follows from them, and what a job is given."""

import pytest

from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.megatron_lm.arguments import Arguments, setting
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.knobs import apply_settings
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.knobs import graph_scope

from .test_rules import QWEN, space_of

WHOLE_STEP = {"ep": 8, "cuda_graph_scope": "step", "delay_wgrad": True}


def flipped(space):
    [base] = space.valid
    return {
        knob for flip in space.flips(base) for knob in flip.settings.keys() - base.settings.keys()
    }


def test_a_leader_with_experts_tries_what_its_gpu_and_precision_allow():
    nvidia = {"switches": "nvidia", "ep": 8}
    on_hopper = flipped(space_of(nvidia, **QWEN))
    assert {"expert_overlap", "moe_dispatcher", "router_fusion", "permute_fusion"} <= on_hopper
    assert not {"expert_fusion", "delay_wgrad", "nccl_ep"} & on_hopper
    overlapped = nvidia | {"precision": "fp8", "expert_overlap": True}
    assert {"expert_fusion", "delay_wgrad"} <= flipped(space_of(overlapped, gpu="b200", **QWEN))
    assert "router_fusion" not in flipped(space_of({"switches": "nvidia"}))


@pytest.mark.parametrize(("ep", "has_deepep"), [(128, True), (256, False)])
def test_nvidias_switches_keep_deepep_to_its_rank_counts(ep, has_deepep):
    settings = {"switches": "nvidia", "ep": ep, "etp": 1}
    [only] = space_of(settings, gpus=256, recipe="deepseek_v3", global_batch_size=256).valid
    assert only.value("deepep") == has_deepep


def test_a_run_that_resumes_does_not_get_its_experts_reordered():
    both = {"ep": 8, "expert_fusion": [False, True]}
    space = space_of(both, gpu="b200", overrides={"checkpoint.load": "/run"}, **QWEN)
    assert [candidate.value("expert_fusion") for candidate in space.valid] == [False]
    assert space.rejected == {"expert_fusion": 1}


def test_a_whole_step_in_bridge_gets_all_that_it_needs():
    space = space_of(WHOLE_STEP, gpu="b200", **QWEN)
    job = JobSpec(space.spec.workload.model_dump(mode="json"), settings={**space.valid[0].resolved})
    text = framework_of(space.spec).export_recipe(job, None)
    for line in (
        "model.cuda_graph_impl = 'full_iteration'",
        "model.use_transformer_engine_op_fuser = True",
        "model.moe_expert_rank_capacity_factor = 1.5",
        "overlap_moe_expert_parallel_comm = True",
        "delay_wgrad_compute = True",
    ):
        assert line in text.replace('"', "'")


@pytest.mark.parametrize("scope", ["step", "attn", "moe_preprocess,moe_router", "layer"])
@pytest.mark.parametrize("nccl_ep", [False, True])
def test_megatrons_flags_read_back_as_they_were_set(scope, nccl_ep):
    flags = Flags(["--num-layers", "4", "--num-experts", "8", "--moe-shared-expert-overlap"])
    settings = {"moe_dispatcher": "flex", "deepep": False, "nccl_ep": nccl_ep}
    settings |= {"expert_overlap": True, "expert_fusion": True}
    settings |= {"cuda_graphs": True, "cuda_graph_scope": scope}
    apply_settings(flags, settings)
    assert {knob: setting(Arguments.of(flags), knob) for knob in settings} == settings
    assert ("--moe-paged-stash" in flags) == (scope == "step")
    assert "--moe-shared-expert-overlap" not in flags


def test_a_graphs_scope_is_read_from_a_log_as_megatron_prints_it():
    printed = "[<CudaGraphScope.moe_router: 5>, <CudaGraphScope.attn: 2>]"
    config = {"cuda_graph_impl": "transformer_engine", "cuda_graph_scope": printed}
    assert graph_scope(config.get) == "attn,moe_router"
