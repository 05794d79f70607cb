"""The rules against the real thing: each candidate starts on all its ranks and takes a step."""

import random
import re
from collections import defaultdict

import pytest

from nemo_tune.frameworks import framework_of
from nemo_tune.frameworks.megatron.rules import RULES
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.settings import Settings

from .jobs import TINY, job_of, sampled, spec_of

ACCEPTED, REJECTED_BY_EACH_RULE = 115, 8

# What NeMo or Megatron says, for each rule that is theirs.
REFUSALS = {
    "gpus": "Number of GPUs must be divisible",
    "batch": "Global batch size must be divisible",
    "heads": r"num_attention_heads \(\d+\) must be a multiple",
    "kv_heads": r"num_query_groups \(\d+\) must be a multiple",
    "ffn_width": r"\d+ is not divisible by \d",
    "cp_sequence": "Sequence length must be divisible by 2",
    "sp_sequence": "First dimension of the tensor should be divisible",
    "layers": "number of model chunks|num_layers|number of (middle )?layers|modulo by zero",
    "layout": "pipeline_model_parallel_layout cannot be set",
    "vp_micro_batches": "number of contiguous micro-batches|The remainder of M",
    "experts": "num_experts must be non None|Number of experts should be a multiple",
    "expert_gpus": "is not divisible by expert_tensor",
    "experts_need_sp": "performance may degrade|name 'warnings'",  # with ep, its warning fails
    "expert_bias": "Bias in Moe is only supported",
    "expert_overlap": "overlap_moe_expert_parallel_comm is only",
    "precision_aware_optimizer": "--use-precision-aware-optimizer only supported",
    "optimizer_instances": "Data parallel size should be divisible by partial",
    "cuda_graphs": "CUDA graphs not supported with",
    "cpu_offloading": "no support for Pipeline|CPU offloading does not work",
    "saved_activations": "distribute_saved_activations: True must be false",
    "moe_dispatcher": "DeepEP backend is only supported with flex",
    "recompute_modules": "Invalid choices for recompute_modules",
    "packed_micro_batch": "Micro batch size should be 1",
    "lora_rank": r"\d+ is not divisible by \d",
}


def random_case(chance):
    """A workload, a number of ranks and settings, with sizes that often do not divide."""
    pick = chance.choice
    is_moe, task = chance.random() < 0.6, pick(["pretrain", "pretrain", "lora", "sft"])
    heads = pick([4, 4, 6])
    model = {
        "layers": pick([2, 3, 4, 4, 5, 6, 8]),
        "hidden": 8 * heads,
        "heads": heads,
        "kv_heads": pick([1, 2, heads, heads]),
        "ffn_hidden": pick([48, 48, 48, 50, 51]),
        "vocab": 100,
        **({"experts": pick([2, 3, 4])} if is_moe else {}),
    }
    workload = {
        "recipe": "mixtral_8x7b" if is_moe else "llama3_8b",
        "task": task,
        "model": model,
        "seq_length": pick([24, 24, 24, 18, 15]),
        "global_batch_size": pick([2, 3, 4, 4, 6]),
    }
    settings = {knob: pick([1, 1, 1, 2, 2, 2, 3, 4]) for knob in ("tp", "pp")}
    settings |= {knob: pick([1, 1, 2]) for knob in ("cp", "micro_batch_size")}
    settings["vp"] = pick([1, 2, 2]) if settings["pp"] > 1 else 1
    settings["ep"] = pick([1, 2, 2, 4]) if is_moe or chance.random() < 0.1 else 1
    sometimes = {
        "sequence_parallel": [False, True],
        "recompute": ["selective", "full"],
        "recompute_layers": [1, 2],
        "distributed_optimizer": [False, True],
        "overlap_grad_reduce": [False, True],
        "overlap_param_gather": [False, True],
        "overlap_p2p_comm": [False, True],
        "first_stage_layers": [1, 2, 3],
        "last_stage_layers": [1, 2, 4],
        pick(["embedding_as_layer", "loss_as_layer"]): [False, True],
        **({"etp": [1, 2]} if is_moe else {}),
        **({"lora_rank": [3, 4]} if task == "lora" else {}),
    }
    settings |= {knob: pick(values) for knob, values in sometimes.items() if chance.random() < 0.3}
    return workload, pick([2, 2, 2, 3, 4, 4]), settings


def broken_rules(workload, ranks, settings):
    candidate = candidate_of(Settings(settings), framework_of(spec_of(workload, ranks)).scenario())
    return [rule for rule in RULES if rule.check(candidate)]


def seeded_cases():
    """The cases that no rule rejects, and those that just one does, by that rule's name."""
    chance, cases = random.Random(0), defaultdict(list)
    for _ in range(8000):
        case = random_case(chance)
        if len(broken := broken_rules(*case)) <= 1:
            cases[broken[0].name if broken else None].append(case)
    return cases


def tiny_case(ranks, settings, overrides=None, **workload):
    return TINY | {"overrides": overrides or {}} | workload, ranks, {"cp": 1, **settings}


SEEDED = seeded_cases()
MOE = {"recipe": "mixtral_8x7b"}
FLAT = {"pp": 1, "ep": 1}
# Most of these options train only on a GPU. Their faults are refused before that matters.
CASES = SEEDED | {
    "heads": [tiny_case(3, {"tp": 3})],  # it never comes alone: KV heads then fail too
    "layout": [
        tiny_case(2, {"pp": 2, "first_stage_layers": 1},
                  {"trainer.strategy.pipeline_model_parallel_layout": "Ett|ttL"})
    ],
    "expert_bias": [tiny_case(2, FLAT | {"tp": 2}, {"model.config.add_bias_linear": True}, **MOE)],
    "expert_overlap": [tiny_case(1, FLAT | {"expert_overlap": True}, **MOE)],
    "precision_aware_optimizer": [
        tiny_case(1, {"distributed_optimizer": False, "precision_aware_optimizer": True})
    ],
    "optimizer_instances": [
        tiny_case(1, {}, {"trainer.strategy.num_distributed_optimizer_instances": 2})
    ],
    "cuda_graphs": [tiny_case(1, {"cuda_graphs": True, "recompute": "full"})],
    "cpu_offloading": [tiny_case(1, {"recompute": "full", "offload_layers": 1})],
    "moe_dispatcher": [
        tiny_case(1, FLAT | {"deepep": True, "moe_dispatcher": "alltoall"}, **MOE)
    ],
    "recompute_modules": [tiny_case(1, {"recompute": "selective", "recompute_modules": "attn"})],
    "saved_activations": [
        tiny_case(2, {"tp": 2, "sequence_parallel": True, "recompute": "full"},
                  {"model.config.distribute_saved_activations": True})
    ],
}  # fmt: skip
REJECTED = [(rule, case) for rule in REFUSALS for case in CASES[rule][:REJECTED_BY_EACH_RULE]]
ONE_FOR_EACH_RULE = list(dict(REJECTED).items())


def first_step(run, workload, ranks, settings):
    return run(job_of(spec_of(workload, ranks), settings, steps=1))


def test_the_cases_are_many_and_leave_out_no_rule():
    rejected = [case for rule, case in REJECTED if case in SEEDED[rule]]
    assert len(SEEDED[None][:ACCEPTED]) + len(rejected) >= 200
    # Only Transformer Engine refuses these. test_releases.py has the last.
    elsewhere = {"fp8_gpu", "fp4_gpu", "fp8_shape", "model_limit", "release"}
    assert {rule.name for rule in RULES if not rule.ours} - set(REFUSALS) == elsewhere
    assert set(REFUSALS) - {rule for rule, _ in REJECTED} == {"packed_micro_batch"}


@pytest.mark.parametrize(("workload", "ranks", "settings"), sampled(CASES[None][:ACCEPTED], 12))
def test_what_we_accept_trains(run, workload, ranks, settings):
    assert len(first_step(run, workload, ranks, settings).losses) == 1


@pytest.mark.parametrize(("rule", "case"), sampled(REJECTED, 0, always=ONE_FOR_EACH_RULE))
def test_what_we_reject_is_refused_for_that_reason(run, rule, case):
    assert rule in [broken.name for broken in broken_rules(*case)]
    ran = first_step(run, *case)
    assert ran.status != 0
    assert re.search(rf"^(\[rank\d\]: )?\w*Error.*({REFUSALS[rule]})", ran.log, re.M), ran.log[
        -3000:
    ]


def test_packed_sequences_are_refused_a_micro_batch_of_2(run, fine_tuning):
    ran = run(fine_tuning(packed=True, settings={"micro_batch_size": 2}))
    assert REFUSALS["packed_micro_batch"] in ran.log
