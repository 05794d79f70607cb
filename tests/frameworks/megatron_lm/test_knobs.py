import pytest

from nemo_tune.estimate import estimate
from nemo_tune.frameworks.megatron_lm.arguments import KNOB_READERS
from nemo_tune.space.knobs import KNOBS
from tests.frameworks.megatron_lm.commands import DENSE, EXPERTS, Tuned

PP = "--pipeline-model-parallel-size"
PER_CHUNK = "--num-layers-per-virtual-pipeline-stage"
ENDS = "--first-last-layers-bf16"
FP8 = ["--fp8-format hybrid", "--fp8-amax-history-len 1024", "--fp8-amax-compute-algo max"]


def test_every_knob_of_pretraining_has_its_flags():
    assert KNOBS.keys() - KNOB_READERS.keys() == {
        "nodes",
        "switches",
        "benchmark",
        "benchmark_numerics",
        "lora_rank",
        "lora_targets",
        "experimental_kernels",
    }


@pytest.mark.parametrize(
    ("own", "settings", "gained", "lost"),
    [
        ([f"{PP}=4", f"{PP} 2"], {"pp": 8}, [f"{PP}=8"], [f"{PP}=4", f"{PP} 2"]),
        (["--sequence-parallel"], {"tp": 2}, ["--tensor-model-parallel-size 2"], []),
        ([], {"pp": 2, "vp": 4}, [f"{PP} 2", f"{PER_CHUNK} 2"], []),
        ([f"{PP} 2", f"{PER_CHUNK} 2"], {"pp": 4}, [f"{PP} 4", f"{PER_CHUNK} 1"], "all"),
        ([f"{PP} 2", f"{PER_CHUNK} 2"], {"pp": 1}, [f"{PP} 1"], "all"),
        ([f"{PP} 2", "--pipeline-model-parallel-layout Et*9|t*7L"], {"pp": 4}, [f"{PP} 4"], "all"),
        (["--recompute-activations"], {"recompute": "none"}, [], "all"),
        (
            ["--recompute-activations"],
            {"recompute_layers": 3},
            [
                "--recompute-granularity full",
                "--recompute-method block",
                "--recompute-num-layers 3",
            ],
            "all",
        ),
        ([], {"precision": "fp8"}, FP8, []),
        ([*FP8, "--fp8-margin 1"], {"precision": "bf16"}, [], "all"),
        (FP8, {"fp8_recipe": "current"}, ["--fp8-recipe tensorwise", ENDS], FP8[1:]),
        ([*FP8[:1], "--fp8-recipe tensorwise", ENDS], {"precision": "bf16"}, [], "all"),
        (
            [],
            {"bf16_gradients": True, "bucket_size": 9},
            ["--grad-reduce-in-bf16", "--ddp-bucket-size 9"],
            [],
        ),
        (
            [],
            {"te_cross_entropy": True},
            ["--cross-entropy-fusion-impl te", "--cross-entropy-loss-fusion"],
            [],
        ),
        ([], {"gc_interval": 50}, ["--manual-gc", "--manual-gc-interval 50"], []),
        (["--enable-cuda-graph"], {"cuda_graphs": False}, [], "all"),
    ],
)
def test_flags_are_set_changed_and_taken_out(own, settings, gained, lost):
    changes = Tuned(" ".join([DENSE, *own])).changes(**settings)
    assert changes == ({*gained}, {*(own if lost == "all" else lost)})


def test_interleaving_at_pp_2_needs_its_overlap():
    tuned = Tuned(f"{DENSE} --no-overlap-p2p-communication")
    assert tuned.space.rejection(tuned.candidate(pp=2, vp=2)).rule == "interleaving"
    assert not tuned.space.rejection(tuned.candidate(pp=4, vp=2))


def test_a_timing_run_starts_afresh_logs_each_step_and_saves_nothing():
    flags = (
        f"{EXPERTS} --save s --load s --save-interval 9 --async-save --tensorboard-dir t "
        "--wandb-project w --exit-interval 5 --exit-on-missing-checkpoint --log-interval 100"
    )
    tuned = Tuned(flags, objective={"steps": "10-20"})
    gained = "--moe-router-force-load-balancing --lr-decay-iters 500 --eval-iters 0"
    assert " ".join(tuned.trial()[2:]) == (
        f"{EXPERTS.replace('iters 500', 'iters 20')} --log-interval 1 {gained} --eval-interval 1000"
    )
    assert tuned.changes() == (set(), set())  # the export has none of it


def test_a_trial_writes_to_no_file_of_the_real_run():
    files = ("result-rejected-tracker-filename", "dump-param-to-param-group-map", "otel-endpoint")
    files += ("flight-recorder-dump-path", "moe-routing-trace-path", "one-logger-project")
    assert "real" not in Tuned(" ".join([DENSE, *(f"--{flag} real" for flag in files)])).trial()


def test_a_trial_uses_the_real_runs_data_index_unless_its_samples_differ():
    data = "--data-path d --data-cache-path c --dataloader-fast-cache-load --eval-iters 9"
    tuned = Tuned(DENSE.replace("--mock-data", f"{data} --eval-interval 200"))
    names = ("train_iters", "eval_iters", "data_cache_path", "dataloader_fast_cache_load")
    same, other = tuned.arguments(tp=2), tuned.arguments(global_batch_size=32)
    assert [same[name] for name in (*names, "exit_interval")] == [500, 9, "c", True, 100]
    assert [other[name] for name in names] == [100, 0, "../../index", None]


def test_leaving_fp16_leaves_no_loss_scale():
    tuned = Tuned(DENSE.replace("--bf16", "--fp16 --loss-scale 1024 --hysteresis 2"))
    gone = {"--fp16", "--loss-scale 1024", "--hysteresis 2"}
    assert tuned.changes(precision="bf16") == ({"--bf16"}, gone)
    assert tuned.space.scenario.own["precision"] == "fp16"


def test_a_run_that_counts_samples_is_timed_at_its_full_batch():
    samples = "--train-samples 6_400 --lr-warmup-samples 640 --rampup-batch-size 8 8 1000"
    words = " ".join(Tuned(DENSE.replace("--train-iters 500", samples)).trial())
    assert "samples" not in words and "rampup" not in words
    assert all(f"--{name}-iters {n} " in words for name, n in [("lr-warmup", 10), ("train", 100)])

    schedule = Tuned(
        DENSE.replace("--global-batch-size 64", "--step-batch-size-schedule '0:8 1B:32'")
    )
    assert schedule.arguments()["global_batch_size"] == 32
    assert "--step-batch-size-schedule" not in schedule.trial()
    assert schedule.changes() == (set(), set())


def test_a_checkpoint_that_gives_the_shape_gives_no_optimizer_state_or_step():
    words = Tuned(f"{DENSE} --load ckpt --use-checkpoint-args").trial()
    assert {"--load", "--finetune", "--no-load-optim", "--no-load-rng"} <= {*words}


def test_the_usual_space_leaves_out_what_the_command_or_the_cluster_rules_out():
    def usual(flags=DENSE, **cluster):
        tuned = Tuned(flags, cluster=cluster)
        return tuned.framework.default_space(tuned.space.scenario).keys()

    assert usual() - usual(env={"CUDA_DEVICE_MAX_CONNECTIONS": "1"}) == {"fsdp"}
    assert usual() - usual(f"{DENSE} --transformer-impl local") == {"cp"}
    assert usual() - usual(DENSE.replace("--bf16", "--fp16")) == {"precision"}


def test_an_fp8_recipe_of_the_users_own_is_kept_and_estimated():
    tuned = Tuned(f"{DENSE} --fp8-format hybrid --fp8-recipe custom")
    assert tuned.arguments(tp=2)["fp8_recipe"] == "custom"
    assert estimate(tuned.candidate()) == estimate(tuned.candidate(fp8_recipe="current"))


def test_an_experts_activation_is_recomputed_only_with_grouped_matmuls():
    experts = f"{EXPERTS} --num-experts 16 --moe-ffn-hidden-size 512"
    plain, grouped = Tuned(experts), Tuned(f"{experts} --moe-grouped-gemm")
    selective = {"switches": "nvidia", "recompute": "selective"}
    assert grouped.arguments(**selective)["recompute_modules"] == ["layernorm", "moe_act"]
    assert "--recompute-modules" not in plain.trial(**selective)
    asked = {"recompute_modules": "moe_act"}
    assert plain.space.rejection(plain.candidate(**asked)).rule == "recompute_modules"
    assert not grouped.space.rejection(grouped.candidate(**asked))


def test_recomputed_shared_experts_are_not_overlapped():
    overlap = "--moe-shared-expert-overlap"
    tuned = Tuned(f"{EXPERTS} --moe-shared-expert-intermediate-size 512 {overlap}")
    assert overlap in tuned.trial(recompute_modules="mlp")
    assert overlap not in tuned.trial(recompute_modules="shared_experts")


def test_the_balanced_router_is_announced():
    assert "route tokens to experts at random" in " ".join(Tuned(EXPERTS).space.notes())
    assert "experts" not in " ".join(Tuned(DENSE).space.notes())
