"""The rules against the real thing: Bridge's finalisation of a recipe, and a first step on CPU.

Finalisation needs no GPU and no ranks, so it also judges the settings that only a GPU can run.
"""

import functools
import json
import random
import re
from collections import defaultdict

import pytest

from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.settings import Settings
from tests.frameworks.nemo.worker.jobs import spec_of

from .jobs import TINY, TINY_MOE_CONFIG, UNDIVIDED_BATCH, benchmark_specs, job_of, spec_on

# What Bridge or Megatron says, for each rule of theirs that finalisation checks.
REFUSED_EARLY = {
    "gpus": "world size .* is not divisible",
    "batch": "eval_global_batch_size .* must be divisible",
    "heads": "num_attention_heads .* must be a multiple",
    "cp_sequence": "Sequence length must be divisible by 2",
    "expert_bias": "Bias in Moe is only supported",
    "expert_overlap": "overlap_moe_expert_parallel_comm|EP A2A overlap",
    "cuda_graphs": "CUDA graphs not supported with|full recompute is only supported",
    "cpu_offloading": "no support for Pipeline|CPU offloading",
    "recompute_modules": "mla_up_proj in recompute_modules",
}
# And for those that only building the model or its first step checks.
REFUSED_LATE = {
    "layers": "number of model chunks|num_layers.* divisible",
    "kv_heads": "num_query_groups .* must be a multiple or divisor",
    "ffn_width": r"\d+ is not divisible by \d",
    "sp_sequence": "First dimension of the tensor should be divisible",
    "vp_micro_batches": "number of contiguous micro-batches|The remainder of M",
    "experts": "assert self.config.num_moe_experts % ep_size",
    "expert_gpus": "is not divisible by expert_tensor",
    "experts_need_sp": "performance may degrade",
    "lora_rank": r"\d+ is not divisible by \d",
}
RECIPES = [
    ("llama3_8b", "pretrain"),
    ("llama3_8b", "lora"),
    ("llama3_70b", "pretrain"),
    ("llama31_405b", "pretrain"),
    ("llama2_7b", "sft"),
    ("gpt3_175b", "pretrain"),
    ("qwen2_7b", "pretrain"),
    ("qwen3_30b_a3b", "pretrain"),
    ("qwen3_235b_a22b", "lora"),
    ("gpt_oss_20b", "pretrain"),
    ("deepseek_v3", "pretrain"),
    ("llama3_70b_pretrain_64gpu_gb200_bf16_config", "pretrain"),
    ("llama3_8b_pretrain_8gpu_gb200_nvfp4_config", "pretrain"),
    ("qwen3_30b_a3b_pretrain_8gpu_gb200_fp8mx_config", "pretrain"),
    ("deepseek_v3_pretrain_256gpu_gb300_fp8mx_config", "pretrain"),
]
SWITCHES = [
    *("sequence_parallel", "distributed_optimizer", "precision_aware_optimizer", "fp8_params"),
    *("tp_comm_overlap", "overlap_p2p_comm", "overlap_grad_reduce", "overlap_param_gather"),
    *("defer_embedding_wgrad_compute", "cuda_graphs", "fsdp"),
]


@functools.cache
def study_on_gpus(recipe, task, gpu, seq_length):
    spec = spec_on(gpu, 64, {"recipe": recipe, "task": task, "seq_length": seq_length})
    return spec, framework_of(spec).scenario()


def case_on_gpus(chance):
    """A real model on 64 GPUs, with any knob."""
    pick = chance.choice
    spec, scenario = study_on_gpus(
        *pick(RECIPES), pick(["h100", "b200"]), pick([4096] * 9 + [4100])
    )
    settings = {knob: pick([1, 1, 2, 4, 8]) for knob in ("tp", "pp")}
    settings |= {knob: pick([1, 1, 2, 4]) for knob in ("cp", "micro_batch_size")}
    settings["vp"] = pick([1, 2, 4]) if settings["pp"] > 1 else 1
    settings["global_batch_size"] = pick([256] * 9 + [100])
    sometimes = {
        **dict.fromkeys(SWITCHES, (False, True)),
        "switches": ["nvidia", "benchmark"],
        "precision": ["bf16", "fp8", "fp8", "nvfp4"],
        "fp8_recipe": ["delayed", "current", "blockwise", "mxfp8"],
        "recompute": ["none", "selective", "full"],
        "recompute_modules": ["mlp", "layernorm,core_attn", "mla_up_proj"],
        "offload_layers": [0, 4],
        "cp_comm_type": ["p2p", "all_gather", "a2a"],
        "gc_interval": [None, 10],
    }
    if scenario.shape.experts:
        settings |= {"ep": pick([1, 4, 8]), "etp": pick([1, 1, 2])}
        sometimes |= {"moe_dispatcher": ["allgather", "alltoall", "flex"], "deepep": [False, True]}
        sometimes["recompute_modules"] += ["moe", "moe_act", "shared_experts"]
    if chance.random() < 0.03:
        settings[pick(["tp", "pp"])] = 3
    settings |= {knob: pick(values) for knob, values in sometimes.items() if chance.random() < 0.2}
    return spec, scenario, settings


def tiny_case(chance):
    """A tiny model on a few ranks, with sizes that often do not divide."""
    pick = chance.choice
    is_moe, task, heads = chance.random() < 0.5, pick(["pretrain", "lora", "sft"]), pick([4, 4, 6])
    model = {"layers": pick([2, 3, 4, 4, 6]), "hidden": 8 * heads, "heads": heads, "vocab": 100}
    model |= {"kv_heads": pick([1, 2, heads]), "ffn_hidden": pick([48, 48, 48, 51])}
    model |= {"config": TINY_MOE_CONFIG, "experts": pick([2, 3, 4])} if is_moe else {}
    workload = TINY | {"recipe": None if is_moe else "llama3_8b", "task": task, "model": model}
    workload |= {"seq_length": pick([24, 24, 24, 15]), "global_batch_size": pick([2, 3, 4, 6])}
    settings = {knob: pick([1, 1, 2, 2, 3]) for knob in ("tp", "pp")}
    settings |= {"cp": pick([1, 1, 2]), "micro_batch_size": 1}
    settings["vp"] = pick([1, 2]) if settings["pp"] > 1 else 1
    sometimes = {
        "sequence_parallel": [False, True],
        "recompute": ["selective", "full"],
        **({"ep": [2], "etp": [1, 2]} if is_moe else {}),
        **({"lora_rank": [3, 4]} if task == "lora" else {}),
    }
    settings |= {knob: pick(values) for knob, values in sometimes.items() if chance.random() < 0.4}
    spec = spec_of(workload, pick([2, 2, 3]))
    return spec, framework_of(spec).scenario(), settings


@functools.cache
def seeded(make, count):
    """The jobs that no rule rejects, and those that just one does, by that rule's name."""
    chance, jobs = random.Random(0), defaultdict(list)
    for _ in range(count):
        spec, scenario, settings = make(chance)
        candidate = candidate_of(Settings(settings), scenario)
        if len(broken := [rule.name for rule in RULES if rule.check(candidate)]) <= 1:
            jobs[broken[0] if broken else None].append((spec, settings))
    return jobs


def finalised(bridge, folder, cases):
    jobs = [job_of(spec, settings) for spec, settings in cases]
    (folder / "jobs.json").write_text(json.dumps(jobs))
    return zip(jobs, bridge.value("live:finalised", folder / "jobs.json"), strict=True)


def disagreements(answers):
    found = []
    for job, answer in answers:
        recipe, settings = job["workload"]["recipe"], dict(job["settings"])
        if not settings.get("cuda_graph_scope"):  # which stands for the usual one
            settings.pop("cuda_graph_scope", None)
        if isinstance(answer, str):
            found.append((recipe, answer, settings))
        elif other := {k: answer[k] for k in settings if answer.get(k, settings[k]) != settings[k]}:
            found.append((recipe, other, settings))
    return found


def test_bridge_finalises_what_we_accept_and_keeps_its_settings(bridge, tmp_path):
    cases = seeded(case_on_gpus, 3000)[None][:400]
    assert len(cases) == 400
    assert disagreements(finalised(bridge, tmp_path, cases)) == []


def test_bridge_refuses_what_we_reject_for_that_reason(bridge, tmp_path):
    cases = [(r, case) for r in REFUSED_EARLY for case in seeded(case_on_gpus, 3000)[r][:15]]
    assert len(cases) >= 65
    answers = finalised(bridge, tmp_path, [case for _, case in cases])
    for (rule, (spec, settings)), (_, answer) in zip(cases, answers, strict=True):
        if rule == "cuda_graphs" and "'cuda_graph_scope': 'step'" in str(answer):
            continue  # Core 0.19 lets a graph of the whole step recompute, and our rule does not
        assert re.search(REFUSED_EARLY[rule], str(answer), re.S), (spec.workload.recipe, settings)


def test_bridge_finalises_every_benchmark_recipe_as_we_run_it(bridge, tmp_path):
    cases = [(spec, {}) for spec in benchmark_specs()]
    found = {recipe for recipe, _, _ in disagreements(finalised(bridge, tmp_path, cases))}
    assert found == {
        *UNDIVIDED_BATCH,
        "qwen3_235b_a22b_pretrain_128gpu_b200_fp8mx_deepep_dev_config",  # its options conflict
    }


def first_step(run, rule, number):
    spec, settings = seeded(tiny_case, 1500)[rule][number]
    return run(job_of(spec, settings, steps=1))


@pytest.mark.parametrize(
    "number", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 16))]
)
def test_what_we_accept_trains(run, number):
    assert len(first_step(run, None, number).losses) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("rule", REFUSED_LATE)
def test_what_we_reject_is_refused_when_it_starts(run, rule):
    ran = first_step(run, rule, 0)
    assert ran.status != 0
    assert re.search(REFUSED_LATE[rule], ran.log), ran.log[-3000:]
