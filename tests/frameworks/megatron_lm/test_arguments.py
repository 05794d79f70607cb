import pytest

from nemo_tune.errors import InputError
from nemo_tune.estimate import estimate
from nemo_tune.frameworks.megatron_lm import candidate_in_log
from nemo_tune.measure import Log
from nemo_tune.space.scenario import Shape
from tests.frameworks.megatron_lm.commands import DENSE, SHAPE, Tuned


def test_flags_left_out_have_megatrons_defaults():
    scenario = Tuned(f"{SHAPE} --micro-batch-size 2 --tensor-model-parallel-size 2").space.scenario
    assert scenario.shape == Shape(16, 1024, 4096, 16, 16, 32000, False, tied_embeddings=True)
    assert (scenario.seq_length, scenario.defaults.global_batch_size) == (4096, 2 * 4)
    assert "precision" not in scenario.defaults and scenario.fused_kernels


def test_the_shape_of_a_model_with_experts_and_latent_attention():
    flags = (
        f"{DENSE} --swiglu --untie-embeddings-and-output-weights --num-query-groups 4 "
        "--num-experts=64 --moe-router-topk 6 --moe-ffn-hidden-size 512 --mtp-num-layers 1 "
        "--moe-layer-freq '([0]*3+[1]*13)' --moe-shared-expert-intermediate-size 256 "
        "--multi-latent-attention --kv-lora-rank 128 --num-layers 8 --num-layers 16"
    )
    assert Tuned(flags).space.scenario.shape == Shape(
        *(16, 1024, 2688, 16, 16, 32000),  # query groups count only with their switch
        experts=64,
        top_k=6,
        expert_ffn_hidden=512,
        expert_layers=13,
        shared_expert_ffn_hidden=256,
        mtp_layers=1,
        kv_lora_rank=128,
        head_size=128,
        rope_head_size=64,
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--sequence-parallel",
        "--tensor-model-parallel-size=4 --sequence-parallel --recompute-activations",
        "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
        "--pipeline-model-parallel-size 4 --pipeline-model-parallel-layout 'Et*3|(t*5|)*2,t*3L'",
        "--pipeline-model-parallel-size 4 --decoder-last-pipeline-num-layers 1",
        "--recompute-granularity full --recompute-method uniform --recompute-num-layers 2",
        "--fp8-format e4m3 --fp8-amax-history-len 16 --manual-gc",
        "--use-torch-fsdp2 --no-gradient-accumulation-fusion",
        "--tensor-model-parallel-size 8 --group-query-attention --num-query-groups 4",
        "--num-experts 8 --expert-model-parallel-size 4 --moe-token-dispatcher-type alltoall",
    ],
)
def test_the_baseline_is_the_command_as_it_was_typed(flags):
    tuned = Tuned(f"{DENSE} {flags}", space=None)
    gained, lost = tuned.changes(**tuned.space.baseline().settings)
    assert not gained and not lost


def test_the_study_file_adds_what_the_flags_lack_and_contradicts_none():
    tuned = Tuned(workload={"model": {"vocab": 999}, "seq_length": 8192, "global_batch_size": 16})
    assert tuned.space.scenario.shape.vocab == 999
    gained = {"--seq-length 8192", "--max-position-embeddings 8192", "--global-batch-size 16"}
    assert tuned.changes()[0] == gained
    with pytest.raises(InputError, match=r"has --num-layers 16, and workload\.model has 4"):
        Tuned(workload={"model": {"layers": 4}})
    with pytest.raises(InputError, match="is a recipe's path"):
        Tuned(space={"model.config.qk_layernorm": [True, False]})


def test_printed_arguments_that_differ_are_named():
    tuned = Tuned()
    settings = tuned.candidate(tp=2, sequence_parallel=True, precision="fp8").resolved
    printed = {"tensor_model_parallel_size": "2", "sequence_parallel": "True", "fp8": "hybrid"}
    assert tuned.framework.mismatches(settings, {}) == []
    assert tuned.framework.mismatches(settings, printed | {"world_size": "8"}) == []
    wrong = {"sequence_parallel": "False", "fp8": "None", "bf16": "True", "world_size": "1"}
    assert set(tuned.framework.mismatches(settings, printed | wrong)) == {
        "sequence_parallel is false, not true",
        "precision is bf16, not fp8",
        "gpus is 1, not 8",
    }


def test_a_run_is_read_from_its_log(shared):
    log = Log((1, 2))
    log.feed((shared / "logs/megatron-lm-gpt2.log").read_bytes())
    cluster = Tuned().spec.cluster
    run = candidate_in_log(log.arguments, cluster)
    assert (run.tp, run.gpus) == (4, int(log.arguments["world_size"]))
    assert run.scenario.shape.hidden == int(log.arguments["hidden_size"])
    assert estimate(run).step_time_s > 0
    with pytest.raises(ValueError, match="it does not state world_size"):
        candidate_in_log({}, cluster)
