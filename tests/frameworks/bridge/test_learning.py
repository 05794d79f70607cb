"""No setting wins by not training: from the same weights, each gives the plain run's loss curve."""

import functools

import pytest

from .jobs import LEARNS, TINY_MOE, TINY_MOE_CONFIG, tiny_job

STEPS = 6
TOLERANCE = 0.03  # each layout rounds BF16 in its own way
SPLIT_ADAPTERS_TOLERANCE = 0.25  # under TP and PP each rank draws its own part of new adapters


@pytest.fixture(scope="module")
def job_for(bridge, sample, fine_tuning, tmp_path_factory):
    """Makes jobs that start from the same weights. Random ones differ between layouts."""
    folder = tmp_path_factory.mktemp("learning")
    data = {"tokenizer": sample("hf_tokenizer"), "data": {"files": [sample("megatron_files")]}}
    weights = {
        "dense": sample("hf_checkpoint"),
        "moe": bridge.value("live:hf_checkpoint", folder / "moe", TINY_MOE_CONFIG),
    }

    def job(kind, settings, ranks):
        if kind in ("lora", "sft"):
            return fine_tuning(kind, False, settings, ranks, {"overrides": LEARNS}, steps=STEPS)
        overrides = LEARNS | {"logger.log_interval": 1, "validation.eval_iters": 0}
        workload = data | {"overrides": overrides} | (TINY_MOE if kind == "moe" else {})
        train = {"steps": STEPS, "start_from": weights[kind], "save_at_end": False}
        train["checkpoint_folder"] = folder / "unused"
        more = {"action": "train", "prepared": {"index": folder / "index"}, "train": train}
        return tiny_job(settings, ranks, workload, **more)

    return job


@pytest.fixture(scope="module")
def plain(run, job_for):
    @functools.cache
    def curve(kind):
        losses = run(job_for(kind, {}, 1)).losses
        assert losses[0] - losses[-1] > 1
        return losses

    return curve


SP = {"tp": 2, "sequence_parallel": True}
VP = {"pp": 2, "vp": 2}
SAMPLE = [
    ("dense", 2, SP),
    ("dense", 2, VP),
    ("dense", 2, {"cp": 2}),
    ("moe", 2, {"ep": 2}),
    ("lora", 2, {"pp": 2, "recompute": "full"}),
]
THE_REST = [
    ("dense", 2, {}),
    ("dense", 2, {"tp": 2}),
    ("dense", 2, {"pp": 2}),
    ("dense", 2, {"cp": 2, "cp_comm_type": "a2a"}),
    ("dense", 2, VP | {"overlap_p2p_comm": True}),
    ("dense", 2, {"pp": 2, "first_stage_layers": 1, "last_stage_layers": 3}),
    ("dense", 2, {"pp": 2, "pipeline_layout": "Ettt|tL"}),
    ("dense", 2, VP | {"pipeline_layout": "Et|tt|t|L"}),
    ("dense", 3, {"pp": 3, "embedding_as_layer": True, "loss_as_layer": True}),
    ("dense", 4, SP | VP | {"recompute": "full"}),
    ("dense", 1, {"micro_batch_size": 4}),
    ("dense", 1, {"recompute": "selective"}),
    ("dense", 1, {"recompute_modules": "mlp,layernorm"}),
    ("dense", 1, {"recompute": "full"}),
    ("dense", 1, {"recompute_layers": 2}),
    ("dense", 1, {"gc_interval": None}),
    ("dense", 2, {"distributed_optimizer": False}),
    ("dense", 2, {"overlap_param_gather": False}),
    ("dense", 2, {"overlap_grad_reduce": False}),
    ("moe", 2, {"ep": 2, "moe_dispatcher": "allgather"}),
    ("moe", 2, SP | {"etp": 2}),
    ("moe", 2, SP | {"etp": 1, "ep": 2}),
    ("moe", 2, VP),
    ("moe", 1, {"recompute_modules": "moe"}),
    ("lora", 2, {"distributed_optimizer": True}),
    ("lora", 2, {"tp": 2}),
    ("lora", 2, SP),
    ("lora", 2, {"cp": 2}),
    ("lora", 2, VP),
    ("lora", 1, {"recompute": "full"}),
    ("lora", 1, {"recompute_layers": 2}),
    ("sft", 2, SP),
    ("sft", 2, {"pp": 2}),
    ("sft", 2, {"cp": 2}),
    ("sft", 1, {"micro_batch_size": 2}),
]
CASES = [*SAMPLE, *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in THE_REST)]


@pytest.mark.parametrize(("kind", "ranks", "settings"), CASES, ids=str)
def test_settings_learn_as_the_plain_run_does(run, job_for, plain, kind, ranks, settings):
    ran = run(job_for(kind, settings, ranks))
    assert settings.items() <= ran.said("settings").items()
    is_split = kind == "lora" and ("tp" in settings or "pp" in settings)
    tolerance = SPLIT_ADAPTERS_TOLERANCE if is_split else TOLERANCE
    assert ran.losses == pytest.approx(plain(kind), abs=tolerance)
