"""Each knob moves the estimates the way that it moves a real job."""

import math

import pytest
from pytest import approx

from nemo_tune.estimate import estimate, model_flops_per_step
from nemo_tune.frameworks import build_space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read

GB = 2**30
LLAMA = {"layers": 32, "hidden": 4096, "ffn_hidden": 14336, "heads": 32, "kv_heads": 8}
LLAMA |= {"vocab": 128256}
LLAMA_WEIGHTS = 8.03e9  # Llama 3 8B
MIXTRAL = LLAMA | {"vocab": 32000, "experts": 8, "top_k": 2}
DEEPSEEK = {"layers": 8, "hidden": 7168, "ffn_hidden": 18432, "heads": 128, "head_size": 128}
DEEPSEEK |= {"q_lora_rank": 1536, "kv_lora_rank": 512, "rope_head_size": 64, "expert_layers": 5}
DEEPSEEK |= {
    "experts": 256,
    "top_k": 8,
    "expert_ffn_hidden": 2048,
    "shared_expert_ffn_hidden": 2048,
}


def candidate(model=LLAMA, gpu="h100", workload=None, **settings):
    sizes = {"model": model, "seq_length": 8192, "global_batch_size": 128}
    study = {
        "name": "test",
        "workload": {"command": ["train"], **sizes, **(workload or {})},
        "cluster": {"executor": "slurm", "nodes": 4, "gpu": gpu},
        "space": {"tp": 1},
    }
    return build_space(read(study)).candidate(Settings(settings))


def of(**options):
    return estimate(candidate(**options))


@pytest.mark.parametrize(("model", "weights"), [(LLAMA, LLAMA_WEIGHTS), (MIXTRAL, 46.7e9)])
def test_an_unsplit_model_takes_18_bytes_a_weight(model, weights):
    memory = of(model=model, distributed_optimizer=False).memory
    assert memory[:3] == approx([size * weights / GB for size in (2, 4, 12)], rel=0.005)


def test_a_hybrid_model_has_one_block_a_layer():
    model = {"layers": 52, "hidden": 4096, "ffn_hidden": 21504, "heads": 32, "kv_heads": 8}
    workload = {"command": None, "recipe": "nemotronh_8b"}
    weights = of(model=model, workload=workload, tp=1).memory.weights * GB / 2
    assert weights == approx(8.1e9, rel=0.02)


def test_hyenas_layers_have_no_estimate():
    assert of(model={}, workload={"command": None, "recipe": "hyena_7b"}, tp=1) is None


def test_flops_are_six_a_weight_and_token_where_attention_is_short():
    scenario = candidate(workload={"seq_length": 16}).scenario
    looked_up = 128256 * 4096  # the input embedding multiplies nothing
    flops = 6 * (LLAMA_WEIGHTS - looked_up) * 16 * 128
    assert model_flops_per_step(scenario, 128) == approx(flops, rel=0.005)


@pytest.mark.parametrize("gpu", ["a100", "h100", "b200"])
def test_good_settings_reach_a_plausible_share_of_the_gpus_peak(gpu):
    good = candidate(gpu=gpu, tp=2, sequence_parallel=True)
    peak = good.gpus * good.scenario.gpu.bf16_tflops * 1e12
    assert 0.3 < model_flops_per_step(good.scenario, 128) / estimate(good).step_time_s / peak < 0.65


def test_tp_splits_weights_and_pays_in_traffic_most_of_all_across_nodes():
    one, eight, sixteen = of(tp=1), of(tp=8), of(tp=16)
    assert eight.memory.weights == approx(one.memory.weights / 8)
    assert eight.memory.activations < one.memory.activations / 2
    assert 0 == one.time.tensor_traffic < eight.time.tensor_traffic
    within = of(tp=16, gpu={"name": "h100", "link_domain": 32})
    assert sixteen.time.tensor_traffic > 1.1 * within.time.tensor_traffic


def test_tp_overlap_hides_traffic():
    plain, hidden = (of(tp=4, sequence_parallel=True, tp_comm_overlap=on) for on in (False, True))
    assert 0 < hidden.time.tensor_traffic < plain.time.tensor_traffic


def test_pp_splits_weights_and_adds_a_bubble_that_more_micro_batches_dilute():
    one, four, long = of(pp=1), of(pp=4), of(pp=4, global_batch_size=1024)
    assert one.memory.weights / 4 < four.memory.weights < one.memory.weights / 3
    assert one.time.bubble == one.time.pipeline_traffic == 0
    assert four.time.bubble / four.step_time_s == approx(3 / (16 + 3), rel=0.25)
    assert long.time.bubble == approx(four.time.bubble)
    assert long.step_time_s < 8 * four.step_time_s


def test_a_pipeline_is_as_slow_as_its_fullest_stage():
    assert of(pp=4, first_stage_layers=2).step_time_s > 1.1 * of(pp=4).step_time_s


def test_vp_trades_the_bubble_for_activations():
    plain, interleaved = of(pp=4), of(pp=4, vp=4)
    assert interleaved.time.bubble == approx(plain.time.bubble / 4, rel=0.02)
    assert interleaved.memory_gb > plain.memory_gb


def test_cp_splits_activations_and_not_weights():
    one, four = of(cp=1), of(cp=4)
    assert four.memory.activations == approx(one.memory.activations / 4)
    assert four.memory[:3] == approx(one.memory[:3])
    assert 0 == one.time.context_traffic < four.time.context_traffic


def test_ep_splits_experts_and_pays_in_traffic():
    one, eight = of(model=MIXTRAL, ep=1), of(model=MIXTRAL, ep=8)
    assert one.memory.weights / 8 < eight.memory.weights < one.memory.weights / 6
    assert 0 == one.time.expert_traffic < eight.time.expert_traffic
    assert eight.time.matmul == approx(one.time.matmul)


def test_etp_splits_each_expert():
    whole, split = (of(model=MIXTRAL, tp=2, ep=2, etp=etp) for etp in (1, 2))
    assert split.memory.weights < 0.6 * whole.memory.weights
    assert split.time.expert_traffic > whole.time.expert_traffic


def test_only_the_chosen_experts_cost_arithmetic():
    two, more, four = (
        of(model=MIXTRAL | c).time.matmul for c in ({}, {"experts": 64}, {"top_k": 4})
    )
    assert more == approx(two)
    assert 1.7 * two < four < 2 * two


def test_sequence_parallelism_saves_activations_only_under_tp():
    def saved(tp):
        off, on = (of(tp=tp, sequence_parallel=on).memory.activations for on in (False, True))
        return 1 - on / off

    assert 0 == saved(1) < saved(2) < saved(8)


def test_recompute_trades_time_for_activations():
    steps = [of(recompute="none"), of(recompute="selective")]
    steps += [of(recompute="full", recompute_layers=16), of(recompute="full")]
    times, sizes = [e.step_time_s for e in steps], [-e.memory.activations for e in steps]
    assert times == sorted(set(times)) and sizes == sorted(set(sizes))
    assert 1.2 < times[-1] / times[0] < 4 / 3  # one more pass, after three
    assert sizes[-1] / sizes[0] < 0.15


def test_only_a_framework_other_than_nemo_keeps_a_gated_mlps_gate():
    gates = 33 * 8192 * 14336 * 2 / GB  # each layer's, and the one whose backward pass is under way
    assert of().memory.unfused == approx(gates)
    assert of(model=LLAMA | {"gated_mlp": False}).memory.unfused == 0
    assert of(workload={"command": None, "recipe": "llama3_8b"}).memory.unfused == 0


def test_fp8_is_faster_where_the_gpu_has_it():
    bf16, fp8 = of(precision="bf16"), of(precision="fp8")
    assert 1.1 < bf16.step_time_s / fp8.step_time_s < 1.6
    assert fp8.memory.activations < bf16.memory.activations
    assert fp8.memory.weights > of(precision="fp8", fp8_params=True).memory.weights
    assert of(gpu="a100", precision="fp8") == of(gpu="a100", precision="bf16")


def test_the_distributed_optimizer_shards_its_state_and_fsdp_the_rest():
    whole, sharded = of(distributed_optimizer=False), of(distributed_optimizer=True)
    assert sharded.memory.optimizer == approx(whole.memory.optimizer / 32)
    assert sharded.memory[:2] == whole.memory[:2]
    assert sum(of(fsdp=True).memory[:2]) < sum(whole.memory[:2]) / 10
    assert of(fsdp=True).time.data_traffic > sharded.time.data_traffic


def test_nvfp4_is_faster_and_keeps_less_than_fp8_where_the_gpu_has_it():
    fp8, fp4 = (of(gpu="gb200", precision=precision) for precision in ("fp8", "nvfp4"))
    assert 1.1 < fp8.step_time_s / fp4.step_time_s < 1.6
    assert fp4.memory.activations < fp8.memory.activations
    assert of(precision="nvfp4") == of(precision="bf16")


def test_a_pipeline_layout_is_as_slow_as_its_fullest_rank():
    even, skewed = (
        of(pp=2, vp=2, pipeline_layout=layout)
        for layout in ("Et*8|t*8|t*8|t*8L", "Et*12|t*4|t*8|t*8L")
    )
    assert even == of(pp=2, vp=2)
    assert skewed.time.attention == approx(20 / 16 * even.time.attention)


def test_dispatchers_differ_in_what_they_send_across_nodes():
    gathered, plain, deepep = (
        of(model=DEEPSEEK, ep=16, **settings).time.expert_traffic
        for settings in (
            {"moe_dispatcher": "allgather"},
            {"moe_dispatcher": "alltoall"},
            {"moe_dispatcher": "flex", "deepep": True},
        )
    )
    assert 0 < deepep < plain / 2
    # Every GPU gets every token, but over a ring that uses all of a node's network cards.
    assert deepep < gathered != plain


@pytest.mark.parametrize(
    "module", ["core_attn", "layernorm", "moe_act", "mla_up_proj", "mlp", "shared_experts", "moe"]
)
def test_a_recomputed_module_lies_between_none_and_full(module):
    none, some, full = (
        of(model=DEEPSEEK, ep=8, recompute=recompute, recompute_modules=module)
        for recompute in ("none", "selective", "full")
    )
    assert none.time.recompute == 0 < some.time.recompute < full.time.recompute
    assert none.memory.activations > some.memory.activations > full.memory.activations


def test_offloading_frees_its_layers_activations_and_costs_most_over_pcie():
    def slowdown(gpu):
        kept, offloaded = of(gpu=gpu), of(gpu=gpu, offload_layers=16)
        assert offloaded.memory.activations == approx(17 / 33 * kept.memory.activations)
        return offloaded.step_time_s / kept.step_time_s

    assert 1 < slowdown("gb200") < 1.3 < slowdown("b200")


def test_an_all_to_all_under_cp_beats_gathering_keys_only_where_every_head_has_its_own():
    def ratio(model):
        swapped, gathered = (of(model=model, cp=4, cp_comm_type=k) for k in ("a2a", "all_gather"))
        return swapped.time.context_traffic / gathered.time.context_traffic

    assert ratio(LLAMA | {"kv_heads": 32}) < 1 < ratio(LLAMA | {"kv_heads": 1})


def test_a_hierarchy_under_cp_keeps_the_all_to_all_inside_a_node():
    flat, nested = (of(cp=16, cp_comm_type=kind) for kind in ("a2a", "a2a+p2p"))
    assert nested.time.context_traffic < flat.time.context_traffic
    assert of(cp=8, cp_comm_type="a2a+p2p") == of(cp=8, cp_comm_type="a2a")


def test_the_precision_aware_optimizer_keeps_ten_bytes_of_twelve():
    assert of(precision_aware_optimizer=True).memory.optimizer == approx(
        10 / 12 * of().memory.optimizer
    )


def test_a_sliding_window_shortens_attention_in_its_layers():
    full, windowed, every_other = (
        of(model=LLAMA | window).time.attention
        for window in ({}, {"window": 1024}, {"window": 1024, "full_attention_every": 2})
    )
    assert windowed == approx(full * (1 - (7 / 8) ** 2))
    assert every_other == approx((full + windowed) / 2)


def test_an_estimate_near_the_gpus_memory_is_on_the_border():
    needed_gb = of().memory_gb
    near = [of(gpu={"name": "h100", "memory_gb": needed_gb * by}) for by in (0.8, 0.95, 1.05, 1.2)]
    assert [each.fits for each in near] == [False, False, True, True]
    assert [each.is_on_border for each in near] == [False, True, True, False]


def test_loras_frozen_weights_need_no_gradients_or_optimizer():
    full, lora = of(), of(workload={"task": "lora"})
    assert lora.memory.weights == full.memory.weights
    assert 0 < sum(lora.memory[1:3]) < 0.02 * sum(full.memory[1:3])
    assert lora.time.matmul == approx(2 / 3 * full.time.matmul, rel=0.03)
    wider = of(workload={"task": "lora"}, lora_rank=64)
    assert wider.memory.gradients == approx(2 * lora.memory.gradients)


def test_a_larger_micro_batch_is_faster_until_it_no_longer_fits():
    small, large = (of(tp=8, sequence_parallel=True, micro_batch_size=size) for size in (1, 32))
    assert large.memory.activations == approx(32 * small.memory.activations)
    assert large.step_time_s < small.step_time_s
    assert small.fits and not large.fits


def test_twice_the_nodes_are_less_than_twice_as_fast():
    assert 1.5 < of(nodes=2).step_time_s / of(nodes=4).step_time_s < 2


def test_a_dotted_knob_that_resizes_the_model_counts():
    assert of(**{"model.config.num_layers": 16}).step_time_s < 0.6 * of().step_time_s


@pytest.mark.parametrize("missing", ["model", "seq_length", "global_batch_size", "gpu"])
def test_there_is_no_estimate_without(missing):
    unset = {missing: {} if missing == "model" else None}
    assert of(**unset if missing in ("model", "gpu") else {"workload": unset}) is None


@pytest.mark.parametrize(
    ("recipe", "task"),
    [("deepseek_v3", "pretrain"), ("llama3_70b", "lora"), ("mamba2_8b", "pretrain")],
)
def test_every_part_is_a_number_for_an_unusual_recipe(recipe, task):
    cluster = {"executor": "slurm", "nodes": 32, "gpu": "gb200"}
    workload = {"recipe": recipe, "task": task, "global_batch_size": 1024}
    study = {"name": "test", "workload": workload, "cluster": cluster}
    study["space"] = {"tp": [1, 8], "pp": [1, 4], "precision": "auto", "recompute": "auto"}
    estimates = [estimate(each) for each in build_space(read(study)).valid]
    assert estimates
    assert all(0 <= part < math.inf for e in estimates for part in (*e.time, *e.memory))
