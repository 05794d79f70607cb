"""No setting wins by not training: from one seed, each gives the plain run's loss curve."""

import functools

import pytest

from .jobs import LEARNS, sampled, tiny_job
from .samples import TINY_MODEL

STEPS = 6
TOLERANCE = 0.03  # each layout rounds BF16 in its own way
SPLIT_ADAPTERS_TOLERANCE = 0.15  # under TP and PP each rank draws its own part of new adapters
MOE = {"recipe": "mixtral_8x7b", "model": TINY_MODEL | {"experts": 4}}


@pytest.fixture(scope="module")
def job_for(run, sample, fine_tuning, tmp_path_factory):
    """Makes jobs that start from the same weights. Random ones differ between layouts."""
    folder = tmp_path_factory.mktemp("learning")
    data = {"tokenizer": sample("hf_tokenizer"), "data": {"files": [sample("megatron_files")]}}

    def pretraining(kind, settings, ranks, **train):
        workload = data | {"overrides": dict(LEARNS)} | (MOE if kind == "moe" else {})
        more = {"action": "train", "prepared": {"index": folder / "index"}}
        return tiny_job(settings, ranks, workload, train={"steps": STEPS, **train}, **more)

    @functools.cache
    def weights(kind):
        run(pretraining(kind, {}, 1, checkpoint_folder=folder / kind, steps_per_job=1))
        return next((folder / kind).glob("*-step=1-*"))

    def job(kind, settings, ranks):
        if kind in ("lora", "sft"):
            return fine_tuning(kind, False, settings, ranks, {"overrides": LEARNS}, steps=STEPS)
        start = {"start_from": weights(kind), "weights_only": True, "save_at_end": False}
        return pretraining(kind, settings, ranks, checkpoint_folder=folder / "unused", **start)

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
# Without a mend of ours, or of the shim's, each of these would learn otherwise.
MENDED = [
    ("dense", 2, VP),
    ("moe", 2, SP | {"etp": 2}),
    ("lora", 1, {"recompute": "full"}),
    ("sft", 2, {"cp": 2}),
]
CASES = [
    *MENDED,
    ("dense", 2, VP | {"pipeline_layout": "Et|t|tt|L"}),
    ("dense", 1, {"recompute": "selective", "recompute_modules": "mlp,core_attn,layernorm"}),
    ("moe", 2, {"ep": 2, "moe_dispatcher": "allgather"}),
    ("dense", 2, {}),
    ("dense", 2, {"tp": 2}),
    ("dense", 2, SP),
    ("dense", 2, {"pp": 2}),
    ("dense", 2, {"cp": 2}),
    ("dense", 2, VP | {"overlap_p2p_comm": True}),
    ("dense", 2, {"pp": 2, "first_stage_layers": 1, "last_stage_layers": 3}),
    ("dense", 2, VP | {"last_stage_layers": 2}),
    ("dense", 3, {"pp": 3, "embedding_as_layer": True, "loss_as_layer": True}),
    ("dense", 4, SP | VP | {"recompute": "full"}),
    ("dense", 1, {"micro_batch_size": 4}),
    ("dense", 1, {"recompute": "selective"}),
    ("dense", 1, {"recompute": "full"}),
    ("dense", 1, {"recompute_layers": 2}),
    ("dense", 1, {"gc_interval": 2}),
    ("dense", 2, {"distributed_optimizer": False}),
    ("dense", 2, {"overlap_param_gather": False}),
    ("dense", 2, {"overlap_grad_reduce": False}),
    ("moe", 2, {"ep": 2}),
    ("moe", 2, SP | {"etp": 1, "ep": 2}),
    ("moe", 2, VP),
    ("lora", 2, {"distributed_optimizer": True}),
    ("lora", 2, {"tp": 2}),
    ("lora", 2, SP),
    ("lora", 2, {"cp": 2}),
    ("lora", 2, VP),
    ("lora", 1, {"recompute_layers": 2}),
    ("lora", 2, {"pp": 2, "recompute": "full"}),
    ("sft", 2, SP),
    ("sft", 2, {"pp": 2}),
    ("sft", 1, {"micro_batch_size": 2}),
]


@pytest.mark.parametrize(("kind", "ranks", "settings"), sampled(CASES, 4, always=MENDED), ids=str)
def test_settings_learn_as_the_plain_run_does(run, job_for, plain, kind, ranks, settings):
    ran = run(job_for(kind, settings, ranks))
    assert settings.items() <= ran.said("settings").items()
    is_split = kind == "lora" and ("tp" in settings or "pp" in settings)
    tolerance = SPLIT_ADAPTERS_TOLERANCE if is_split else TOLERANCE
    assert ran.losses == pytest.approx(plain(kind), abs=tolerance)


def test_unmended_vp_at_pp_2_would_learn_otherwise(run, job_for, plain):
    job = job_for("dense", VP, 2)
    job["workload"]["overrides"]["model.config.batch_p2p_comm"] = True
    assert run(job).losses != pytest.approx(plain("dense"), abs=TOLERANCE)


def test_unmended_lora_with_full_recompute_learns_nothing_and_is_void(run, job_for):
    job = job_for("lora", {"recompute": "full"}, 1)
    job["workload"]["overrides"]["trainer.callbacks"] = []
    assert "its weights are frozen" in run(job).said("void")
