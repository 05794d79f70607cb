import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron.rules import RULES, long_run
from nemo_tune.spec import read

MIXTRAL = {"recipe": "mixtral_8x7b"}
BRIDGE = {"framework": "bridge"}
QWEN = BRIDGE | {"recipe": "qwen3_30b_a3b"}
MXFP8 = {"precision": "fp8", "fp8_recipe": "mxfp8"}
TP_OVERLAP = {"tp": 2, "sequence_parallel": True, "tp_comm_overlap": True}
AWARE = "optim.config.use_precision_aware_optimizer"
LORA = {"task": "lora"}
PACKED = LORA | {"tokenizer": "some/model", "data": {"source": "squad", "packed": True}}


def space_of(settings, gpus=8, gpu="h100", rules_off=(), image=None, **workload):
    """The space of one candidate: Llama 3 8B with no parallelism, but for what is given."""
    cluster = {"gpu": gpu, "nodes": max(1, gpus // 8), "gpus_per_node": min(gpus, 8)}
    cluster["image"] = image and f"nvcr.io#nvidia/nemo:{image}"
    study = {
        "name": "test",
        "workload": {"recipe": "llama3_8b", "global_batch_size": 64, **workload},
        "cluster": {"executor": "slurm", **cluster},
        "space": {"switches": "recipe", "tp": 1, "pp": 1, "cp": 1, "ep": 1, **settings},
        "rules_off": list(rules_off),
    }
    return build_space(read(study))


def option(path, value=True):
    return {"overrides": {path: value}}


# The rule, settings that break it, the change that mends them, the study, and the message's core.
CASES = [
    ("gpus", {"tp": 8, "pp": 2}, {"pp": 1}, {},
     "8 GPUs are not a multiple of tp 8 × pp 2 × cp 1 = 16"),
    ("batch", {"tp": 4, "micro_batch_size": 5}, {"micro_batch_size": 4}, {"gpus": 16},
     "global batch 64 is not a multiple of micro batch 5 × data parallel 4 = 20"),
    ("heads", {"tp": 3}, {"tp": 2, "pp": 3, "vp": 1}, {"gpus": 6}, "32 attention heads"),
    ("kv_heads", {"tp": 16}, {"tp": 8}, {"gpus": 16}, "8 KV heads are not a multiple of tp 16"),
    ("ffn_width", {"tp": 4}, {"tp": 2}, {"model": {"ffn_hidden": 1002}}, "width 1002"),
    ("ffn_width", {"etp": 4}, {"etp": 2}, MIXTRAL | {"model": {"ffn_hidden": 1002}}, "etp 4"),
    ("cp_sequence", {"cp": 4}, {"cp": 2}, {"seq_length": 100}, "2 × cp 4 = 8"),
    ("sp_needs_tp", {"sequence_parallel": True}, {"tp": 2}, {}, "tp 1"),
    ("sp_sequence", {"tp": 4, "cp": 2, "sequence_parallel": True}, {"sequence_parallel": False},
     {"seq_length": 100}, "tp 4 × cp 2 = 8"),
    ("needs_pipeline", {"vp": 2}, {"pp": 2}, {}, "vp 2 does nothing at pp 1"),
    ("needs_pipeline", {"first_stage_layers": 12}, {"pp": 2}, {}, "uneven stages"),
    ("layers", {"pp": 8, "vp": 3}, {"vp": 4}, {}, "32 layers do not divide over pp 8 × vp 3"),
    ("layers", {"pp": 4, "first_stage_layers": 6, "last_stage_layers": 7},
     {"last_stage_layers": 6}, {}, "the 19 layers"),
    ("layers", {"pp": 2, "vp": 2, "first_stage_layers": 12, "last_stage_layers": 20}, {"vp": 1}, {},
     "only one end stage"),
    ("stage_layers", {"pp": 2, "first_stage_layers": 10, "last_stage_layers": 10},
     {"last_stage_layers": 22}, {}, "leave 12 of 32 layers"),
    ("layout", {"pp": 2, "first_stage_layers": 12}, {"first_stage_layers": None},
     option("trainer.strategy.pipeline_model_parallel_layout", "Et*16|t*16L"), "layout"),
    ("vp_micro_batches", {"pp": 4, "vp": 2, "micro_batch_size": 16}, {"vp": 1}, {},
     "2 micro batches"),
    ("vp_micro_batches", {"pp": 4, "vp": 2}, {"vp": 1}, {"global_batch_size": 12},
     "6 micro batches"),
    ("experts", {"ep": 2}, {"ep": 1}, {}, "needs a model with experts"),
    ("experts", {"ep": 16}, {"ep": 8}, MIXTRAL | {"gpus": 16}, "8 experts"),
    ("expert_gpus", {"pp": 2, "ep": 2, "etp": 2}, {"etp": 1}, MIXTRAL | {"gpus": 4},
     "4 GPUs are not a multiple of etp 2 × ep 2 × pp 2 = 8"),
    ("experts_need_sp", {"tp": 2, "sequence_parallel": False}, {"sequence_parallel": True},
     MIXTRAL, "tp 2"),
    ("expert_bias", {"tp": 2}, {"etp": 1}, MIXTRAL | option("model.config.add_bias_linear"),
     "etp 1, not 2"),
    ("expert_overlap", {"ep": 2, "pp": 2, "vp": 1}, {"vp": 2},
     MIXTRAL | option("model.config.overlap_moe_expert_parallel_comm"), "vp above 1"),
    ("expert_overlap", {"ep": 8, "delay_wgrad": True, "expert_overlap": False},
     {"expert_overlap": True}, QWEN, "needs expert_overlap"),
    ("expert_overlap", {"ep": 8, "expert_overlap": True, "moe_dispatcher": "allgather"},
     {"moe_dispatcher": "alltoall"}, QWEN, "alltoall or flex"),
    ("moe_dispatcher", {"ep": 128, "tp": 2, "etp": 2, "deepep": True}, {"etp": 1},
     QWEN | {"gpus": 256, "global_batch_size": 1024}, "not 256"),
    ("expert_fusion", {"tp": 2, "etp": 2, "expert_fusion": True}, {"etp": 1}, QWEN, "etp 1"),
    ("graph_scope", {"ep": 8, "cuda_graph_scope": "step", "deepep": True}, {"deepep": False},
     QWEN, "HybridEP"),
    ("graph_scope", {"cuda_graph_scope": "layer"}, {"cuda_graph_scope": "attn"}, QWEN,
     "fixed shapes"),
    ("graph_scope", {"cuda_graph_scope": "moe_preprocess"}, {"cuda_graph_scope": "moe_router"},
     QWEN, "needs moe_router"),
    ("release", {"expert_fusion": True}, {"expert_fusion": False}, MIXTRAL, "no expert_fusion"),
    ("needs_gpu", {"precision": "fp8"}, {"precision": "bf16"}, {"gpu": "cpu"}, "fp8"),
    ("needs_gpu", {"cuda_graphs": True}, {"cuda_graphs": False}, {"gpu": "cpu"}, "cuda_graphs"),
    ("fp8_gpu", {"precision": "fp8"}, {"precision": "bf16"}, {"gpu": "a100"}, "a100 has no FP8"),
    ("fp8_gpu", {"precision": "fp8", "fp8_recipe": "mxfp8"}, {"fp8_recipe": "current"}, {},
     "h100 has no mxfp8"),
    ("fp8_recompute", {"precision": "fp8", "fp8_recipe": "delayed", "recompute": "selective"},
     {"fp8_recipe": "current"}, option("model.config.recompute_modules", ["layernorm"]), "delayed"),
    ("fp8_params", {"precision": "fp8", "fp8_params": True, "distributed_optimizer": False},
     {"fp8_params": False}, {}, "distributed optimizer"),
    ("tp_overlap", {"tp": 2, "tp_comm_overlap": True}, {"sequence_parallel": True}, {},
     "sequence parallelism"),
    ("p2p_overlap", {"pp": 2, "overlap_p2p_comm": True}, {"vp": 2}, {}, "vp above 1"),
    ("gather_overlap", {"overlap_param_gather": True, "overlap_grad_reduce": False},
     {"overlap_grad_reduce": True}, {}, "needs overlap_grad_reduce"),
    ("deferred_wgrad", {"defer_embedding_wgrad_compute": True}, {"pp": 2}, {}, "pp above 1"),
    ("precision_aware_optimizer", {"distributed_optimizer": False, AWARE: True},
     {"distributed_optimizer": True}, {}, "distributed"),
    ("optimizer_instances", {"tp": 4}, {"tp": 2},
     option("trainer.strategy.num_distributed_optimizer_instances", 4), "data parallel 2 × cp 1"),
    ("fsdp_optimizer", {"fsdp": True, "precision_aware_optimizer": True}, {"fsdp": False}, {},
     "gets no gradients"),
    ("fsdp", {"fsdp": True, "pp": 2}, {"pp": 1}, {}, "pp 1, not 2"),
    ("fsdp", {"fsdp": True}, {"fsdp": False}, {"task": "sft"}, "fine-tuning"),
    ("cuda_graphs", {"cuda_graphs": True, "recompute": "full"}, {"recompute": "none"}, {},
     "recompute"),
    ("cpu_offloading", {"pp": 2, "offload_layers": 1}, {"pp": 1}, {}, "pp 1"),
    ("saved_activations", {"tp": 2, "sequence_parallel": True, "recompute": "full"},
     {"sequence_parallel": False}, option("model.config.distribute_saved_activations"), "sequence"),
    ("packed_micro_batch", {"micro_batch_size": 2}, {"micro_batch_size": 1}, PACKED, "not 2"),
    ("packed_cp", {"cp": 2}, {"cp": 1}, PACKED, "cp 2"),
    ("lora_knobs", {"pp": 2, "defer_embedding_wgrad_compute": True},
     {"defer_embedding_wgrad_compute": False}, LORA, "no embedding gradient"),
    ("lora_rank", {"tp": 4, "lora_rank": 6}, {"lora_rank": 8}, LORA, "rank 6"),
    ("layout", {"pp": 2, "pipeline_layout": "Et*16|t*15L"}, {"pipeline_layout": "Et*16|t*16L"}, {},
     "31 layers, and the model 32"),
    ("layout", {"pp": 2, "vp": 2, "pipeline_layout": "Et*16|t*16L"}, {"vp": 1}, {}, "2 chunks"),
    ("layout", {"pp": 2, "pipeline_layout": "t*16|t*16L"}, {"pipeline_layout": "Et*16|t*16L"}, {},
     "start with its only E"),
    ("cp_comm_type", {"cp": 8}, {"cp": 1}, option("model.config.cp_comm_type", "a2a+p2p"),
     "trains wrongly without hierarchical_context_parallel_sizes"),
    ("cp_comm_type", {"tp": 4, "cp": 4, "cp_comm_type": "a2a"}, {"cp": 2}, {"gpus": 16},
     "2 KV heads over 4 GPUs"),
    ("model_limit", {"tp": 4, "cp": 2}, {"cp": 1}, {"recipe": "gemma2_9b", "gpus": 16}, "Gemma 2"),
    ("model_limit", {"cp": 2}, {"cp": 1}, {"recipe": "gpt_oss_20b", "task": "sft"}, "GPT-OSS"),
    ("model_limit", {"pp": 2, "vp": 2}, {"vp": 1}, {"recipe": "mamba2_8b"}, "no virtual pipeline"),
    ("model_limit", {"pp": 2, "vp": 2}, {"vp": 1}, {"recipe": "nemotron_nano_9b_v2"}, "hybrid"),
    ("moe_dispatcher", {"ep": 8, "deepep": True, "moe_dispatcher": "alltoall"},
     {"moe_dispatcher": "flex"}, MIXTRAL, "DeepEP needs the flex dispatcher"),
    ("moe_dispatcher", {"deepep": True}, {"ep": 8}, MIXTRAL, "ep or etp above 1"),
    ("moe_dispatcher", {"ep": 8, "deepep": False, "moe_dispatcher": "flex"}, {"deepep": True},
     MIXTRAL, "needs DeepEP"),
    ("moe_dispatcher", {"ep": 8, "deepep": True}, {"deepep": False}, MIXTRAL | {"gpu": "gb200"},
     "does not run on gb200"),
    ("release", {"precision": "nvfp4"}, {"precision": "fp8"}, {"gpu": "b200", "image": "25.09"},
     "NeMo 2.5 has no precision nvfp4"),
    ("release", {"benchmark": "llama3_8b"}, {"benchmark": None}, {}, "is Megatron-Bridge's"),
    ("release", {"fsdp": True}, {"fsdp": False}, {"image": "24.12"}, "NeMo 2.1 has no fsdp"),
    ("release", {"tp": 2, "etp": 1}, {"etp": 2}, MIXTRAL | {"image": "24.12"}, "has no etp"),
    ("release", MXFP8 | {"fp8_params": True}, {"fp8_params": False},
     {"gpu": "b200", "image": "25.07"}, "has no MXFP8 parameters"),
    ("needs_gpu", {"offload_layers": 2}, {"offload_layers": 0}, {"gpu": "cpu"}, "offload_layers"),
    ("fp4_gpu", {"precision": "nvfp4"}, {"precision": "fp8"}, BRIDGE, "h100 has no NVFP4"),
    ("fp8_shape", {"tp": 2, "micro_batch_size": 1, "sequence_parallel": True, "precision": "fp8"},
     {"precision": "bf16"},
     {"recipe": "qwen3_8b", "seq_length": 4104}, "4104 / 2 = 2052 tokens"),
    ("fp8_shape", {"precision": "fp8", "fp8_recipe": "mxfp8"}, {"fp8_recipe": "current"},
     {"gpu": "b200", "seq_length": 4112}, "mxfp8 needs a multiple of 32"),
    ("fp8_shape", {"tp": 8, "precision": "fp8"}, {"tp": 4}, {"model": {"ffn_hidden": 10944}},
     "10944 / 8 = 1368 of the MLP's width"),
    ("mxfp8_overlap", MXFP8 | {"fp8_params": True, "overlap_param_gather": True},
     {"fp8_params": False}, {"gpu": "b200"}, "a model of zeros"),
    ("tp_buffers", TP_OVERLAP | {"precision": "fp8", "fp8_recipe": "blockwise"},
     {"fp8_recipe": "delayed"}, {}, "blockwise"),
    ("tp_buffers", TP_OVERLAP | {"precision": "fp8", "fp8_recipe": "current"},
     {"bf16_end_layers": False}, {}, "bf16_end_layers"),
    ("tp_buffers", TP_OVERLAP, {"tp_comm_overlap": False}, {"recipe": "deepseek_v2_lite"},
     "multi-latent"),
    ("static_graphs", {"cuda_graphs": True, "fsdp": True}, {"fsdp": False}, {}, "fsdp"),
    ("static_graphs", {"cuda_graphs": True}, {"cuda_graphs": False}, MIXTRAL, "drop no tokens"),
    ("cpu_offloading", {"offload_layers": 4, "recompute": "full"}, {"recompute": "none"}, {},
     "no recompute"),
    ("cpu_offloading", {"offload_layers": 32}, {"offload_layers": 31}, {}, "one of the 32 layers"),
    ("recompute_modules", {"recompute_modules": "mpl"}, {"recompute_modules": "mlp"}, {},
     "mpl is none of"),
    ("recompute_modules", {"recompute_modules": "moe_act"}, {"recompute_modules": "mlp"}, {},
     "moe_act needs experts"),
    ("recompute_modules", {"recompute_modules": "mla_up_proj"}, {"recompute_modules": "mlp"}, {},
     "multi-latent"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("rule", "broken", "mend", "study", "message"), CASES, ids=[case[0] for case in CASES]
)
def test_a_rule_refuses_its_fault_and_no_more(rule, broken, mend, study, message):
    [rejection] = space_of(broken, **study).examples
    assert rejection.rule == rule
    assert message in rejection.message
    assert rule not in space_of(broken, rules_off=[rule], **study).rejected
    assert space_of(broken | mend, **study).examples == []


def test_every_rule_has_a_case():
    in_test_long_run = {rule.name for rule in long_run.RULES}
    assert {case[0] for case in CASES} | in_test_long_run == {rule.name for rule in RULES}


def test_lora_knobs_are_refused_in_another_task():
    assert space_of({"lora_rank": 8}).rejected == {"lora_knobs": 1}


def test_blackwell_has_mxfp8():
    assert space_of({"precision": "fp8", "fp8_recipe": "mxfp8"}, gpu="b200").valid


def test_a_knob_left_out_is_switched_off_where_the_candidate_rules_it_out():
    [own] = space_of({"tp": 4, "pp": 4}, gpus=16, recipe="llama3_70b").valid
    [flat] = space_of({}, gpus=16, recipe="llama3_70b").valid
    assert (own.resolved.sequence_parallel, own.vp) == (True, 5)
    assert (flat.resolved.sequence_parallel, flat.vp) == (False, 1)


def test_values_of_an_idle_knob_make_no_new_candidates():
    space = space_of({"precision": ["bf16", "fp8"], "fp8_recipe": ["delayed", "current"]})
    assert [str(c.settings).partition("precision=")[2] for c in space.valid] == [
        "bf16",
        "fp8 fp8_recipe=delayed",
        "fp8 fp8_recipe=current",
    ]


def test_the_baseline_is_the_recipes_own_settings_even_outside_the_lists():
    baseline = space_of({"tp": [2, 4]}).baseline()
    assert (baseline.tp, baseline.pp, baseline.cp) == (1, 1, 2)


def test_a_dotted_knob_that_resizes_the_model_is_judged_at_that_size():
    space = space_of({"tp": 4, "model.config.num_query_groups": [2, 4]})
    assert [c.scenario.shape.kv_heads for c in space.valid] == [4]
    assert space.rejected == {"kv_heads": 1}


@pytest.mark.parametrize(
    ("settings", "study"),
    [
        ({"tp": 16}, {"gpus": 16}),
        (MXFP8 | {"fp8_params": True, "overlap_param_gather": True}, {"gpu": "b200"}),
        ({"ep": 8, "cuda_graphs": True}, {"recipe": "qwen3_30b_a3b"}),
        ({"ep": 8, "moe_dispatcher": "flex", "deepep": False}, {"recipe": "qwen3_30b_a3b"}),
    ],
)
def test_the_rules_follow_the_release(settings, study):
    assert not space_of(settings, **study).valid
    assert space_of(settings, **study, **BRIDGE).valid


@pytest.mark.parametrize(
    ("chosen", "off"),
    [
        ({}, "overlap_param_gather"),
        ({"overlap_param_gather": True}, "fp8_params"),
        ({"fsdp": True}, "fp8_params"),
    ],
)
def test_mxfp8_gives_up_the_switch_that_the_study_leaves_open(chosen, off):
    [candidate] = space_of(MXFP8 | chosen, gpu="b200").valid
    on = {knob for knob in ("overlap_param_gather", "fp8_params") if candidate.resolved[knob]}
    assert on == {"overlap_param_gather", "fp8_params"} - {off}


def test_hierarchical_cp_needs_sizes_whose_product_is_cp():
    sizes = option("model.config.hierarchical_context_parallel_sizes", [2, 2])
    space = space_of({"cp": [4, 8], "cp_comm_type": "a2a+p2p"}, rules_off=["release"], **sizes)
    assert [candidate.cp for candidate in space.valid] == [4]
    assert "product is cp 8" in space.examples[0].message


def test_a_knobs_path_is_that_knob():
    [candidate] = space_of({"cp": 2, "model.config.cp_comm_type": "a2a"}).valid
    assert candidate.settings.cp_comm_type == "a2a"
    offloading = {"model.config.cpu_offloading_num_layers": 3, "model.config.cpu_offloading": True}
    for space in (space_of(offloading), space_of({}, overrides=offloading)):
        assert space.valid[0].resolved.offload_layers == 3
    with pytest.raises(InputError, match="sets offload_layers, which is given too"):
        space_of(offloading | {"offload_layers": 2})


def test_an_override_means_the_same_with_recipe_before_it():
    recompute = {"granularity": "full", "method": "uniform", "num_layers": 2}
    overrides = {f"model.config.recompute_{name}": value for name, value in recompute.items()}
    prefixed = {f"recipe.{path}": value for path, value in overrides.items()}
    [plain] = space_of({}, overrides=overrides).valid
    assert space_of({}, overrides=prefixed).valid == [plain]
    assert (plain.resolved.recompute, plain.resolved.recompute_layers) == ("full", None)


def test_no_more_layers_have_experts_than_there_are():
    assert space_of({}, model={"experts": 8, "expert_layers": 32}).valid
    with pytest.raises(InputError, match="expert_layers 33 is more than layers 32"):
        space_of({}, model={"experts": 8, "expert_layers": 33})
