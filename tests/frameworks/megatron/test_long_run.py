"""No candidate lacks what the long run needs: its checkpoint, its ramp-up and its optimizer."""

from dataclasses import replace

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron.environment import job_environment
from nemo_tune.frameworks.megatron.long_run import resume_step
from nemo_tune.space.scenario import Release
from nemo_tune.spec import read

LINE = (
    "python pretrain_gpt.py --num-layers 8 --hidden-size 1024 --num-attention-heads 16 "
    "--vocab-size 32000 --seq-length 2048 --micro-batch-size 1 --global-batch-size 64 --bf16 "
)
SHARDED = "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather "
OFFLOADED = SHARDED + "--use-precision-aware-optimizer --optimizer-cpu-offload"
MXFP8 = SHARDED + "--fp8-format e4m3 --fp8-recipe mxfp8 --fp8-param-gather"


def space_of(flags, space=None, gpu="h100"):
    workload = {"framework": "megatron", "command": LINE + flags}
    cluster = {"gpu": gpu, "gpus_per_node": 2}
    return build_space(read({"workload": workload, "cluster": cluster, "space": space}))


def values(space, knob):
    """Of every job that the study may launch."""
    flips = [flip for candidate in space.valid[::10] for flip in space.flips(candidate)]
    return {candidate.value(knob) for candidate in (*space.valid, *flips)}


def test_a_job_that_loads_a_checkpoint_keeps_its_format():
    assert values(space_of(""), "fsdp") == {False, True}
    assert values(space_of("--load /run"), "fsdp") == {False}
    assert values(space_of("--pretrained-checkpoint /run"), "fsdp") == {False}
    assert space_of("--load /run", {"fsdp": [False, True]}).rejected == {"kept_by_job": 1}
    benchmark = space_of("--load /run", {"switches": "benchmark"})
    assert values(benchmark, "distributed_optimizer") == {False}
    assert values(benchmark, "precision_aware_optimizer") == {False}


def test_a_torch_checkpoint_keeps_its_layout():
    assert values(space_of("--load /run", {"tp": [1, 2]}), "tp") == {1, 2}
    assert values(space_of("--load /run --ckpt-format torch", {"tp": [1, 2]}), "tp") == {1}
    torch = "--load /run --ckpt-format torch "
    stages = space_of(torch + "--pipeline-model-parallel-size 2", {"first_stage_layers": [None, 3]})
    assert values(stages, "first_stage_layers") == {None}
    experts = torch + "--tensor-model-parallel-size 2 --num-experts 4 --disable-bias-linear"
    assert values(space_of(experts), "etp") == {2}


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("--rampup-batch-size 8 8 1000", {1, 2, 4}),
        ("--rampup-batch-size 16 4 1000", {1, 2}),
        ("--step-batch-size-schedule '0:16 250B:32 1T:64'", {1, 2, 4, 8}),
    ],
)
def test_every_batch_of_a_ramp_up_can_run(flags, sizes):
    assert values(space_of(flags, {"micro_batch_size": "auto"}), "micro_batch_size") == sizes


def test_every_batch_of_a_ramp_up_can_be_interleaved():
    space = space_of("--rampup-batch-size 4 4 1000", {"pp": 2, "vp": [1, 2], "mbs": [2, 4]})
    assert {(c.vp, c.micro_batch_size) for c in space.valid} == {(1, 2), (1, 4), (2, 2)}


def test_muon_keeps_the_split_of_its_matrices():
    assert values(space_of("--optimizer muon"), "tp") == {1}
    assert space_of("--optimizer muon", {"tp": [1, 2]}).rejected == {"kept_by_job": 1}


def test_muon_gets_no_sharding_that_its_job_lacks():
    space = space_of("--optimizer muon")
    for knob in ("fsdp", "distributed_optimizer", "overlap_grad_reduce"):
        assert values(space, knob) == {False}


def test_an_optimizer_on_the_cpu():
    space = space_of(OFFLOADED, {"precision": "auto", "switches": "benchmark"})
    assert values(space, "precision_aware_optimizer") == {True}
    [fp8] = [c for c in space.valid if c.value("precision") == "fp8"]
    assert (fp8.value("fp8_recipe"), fp8.value("fp8_params")) == ("current", False)
    asked = {"precision": "fp8", "fp8_params": True, "fp8_recipe": ["delayed", "current"]}
    assert space_of(OFFLOADED, asked).rejected == {"cpu_optimizer": 1}


def test_mxfp8_parameters_keep_their_overlap():
    space = space_of(MXFP8, {"overlap_param_gather": [True, False]}, "b200")
    assert values(space, "overlap_param_gather") == {True}
    assert space.rejected == {"mxfp8_overlap": 1}


def test_an_fp16_line_tries_no_options_of_fp8():
    line = LINE.replace("--bf16", "--fp16") + SHARDED
    study = {"workload": {"framework": "megatron", "command": line}, "cluster": {"gpu": "h100"}}
    space = build_space(read(study | {"space": {"switches": "benchmark"}}))
    assert values(space, "fp8_recipe") == values(space, "fp8_params") == {None}


def test_the_step_is_given_only_where_resuming_needs_it():
    def step(flags, *changed):
        return resume_step("megatron", space_of(flags, {}).scenario, changed)

    assert "saved at tp 1" in step(SHARDED + "--load /run", "tp")
    for knob in ("vp", "last_stage_layers", "overlap_grad_reduce", "bucket_size", "fp8_params"):
        assert knob in step(SHARDED + "--load /run", knob)
    assert not step(SHARDED + "--load /run", "cp", "micro_batch_size", "overlap_param_gather")
    assert not step(SHARDED + "--load /run --ckpt-format torch", "bucket_size")
    assert not step(SHARDED, "tp")
    assert not step("--load /run", "tp")
    assert not step(SHARDED + "--load /run --dist-ckpt-optim-fully-reshardable", "tp")


@pytest.mark.parametrize(("core", "has_the_flag"), [((0, 14), False), ((0, 15), True)])
def test_the_step_is_given_only_where_its_flag_exists(core, has_the_flag):
    scenario = replace(space_of(SHARDED + "--load /run", {}).scenario, release=Release(core=core))
    assert bool(resume_step("megatron", scenario, ["tp"])) == has_the_flag


def test_amd_gets_nothing_that_is_nvidias_alone():
    assert True in values(space_of(SHARDED, {"tp": 2}), "tp_comm_overlap")
    space = space_of(SHARDED, {"tp": 2}, "mi300x")
    assert values(space, "tp_comm_overlap") == values(space, "cuda_graphs") == {False}
    assert job_environment({"pp": 2}, space.scenario.gpu) == {}
