"""An exported recipe trains as the job did, and exported overrides apply to NeMo's recipe."""

import pytest

from nemo_tune.frameworks.nemo.catalogue import description_of
from nemo_tune.frameworks.nemo.worker.export import as_overrides, as_recipe
from nemo_tune.frameworks.nemo.worker.job import NemoJob
from tests.frameworks.whole_configs import other_differences

from .jobs import LEARNS, Ran, job_of, spec_of, tiny_job

# An export is a real run, which would train for long and save checkpoints.
BRIEF = LEARNS | {
    "trainer.max_steps": 4,
    "trainer.val_check_interval": 4,
    "trainer.limit_val_batches": 0,
    "trainer.enable_checkpointing": False,
    "log.ckpt": None,
}
# What an export spells out of the workload, and the callbacks that are knobs of speed.
SPELT_OUT = {
    "recipe.model.config.seq_length",
    "recipe.model.config.vocab_size",
    "recipe.model.config.make_vocab_size_divisible_by",
    "recipe.trainer.devices",
    "recipe.trainer.callbacks[] = Callback(...)",  # in place of DeepEP's
    "recipe.trainer.callbacks[] = MegatronCommOverlapCallback(...)",
    "recipe.trainer.callbacks[] = GarbageCollectionCallback(...)",
    "recipe.trainer.callbacks[] = MegatronEnableExperimentalCallback(...)",
}


def described(job):
    return job | {"description": description_of(job["workload"]["recipe"], job["workload"]["task"])}


def assert_trains_as_the_job(nemo, run, job, folder):
    job["workload"]["overrides"] = BRIEF | {"log.log_dir": str(folder)}
    source = as_recipe(NemoJob.of(described(job)))
    assert "import nemo_tune" not in source and "from nemo_tune" not in source
    (file := folder / "recipe.py").write_text(source)
    ended = nemo.run(".live:run_script", file, ranks=job["gpus_per_node"])
    exported, trial = Ran(ended.status, ended.log, folder), run(job | {"steps": 4})
    assert exported.losses == pytest.approx(trial.losses, abs=0.002)
    assert len(exported.losses) == 4
    assert exported.said("settings").items() <= trial.said("settings").items()


@pytest.mark.parametrize(
    "settings",
    [
        {"tp": 2, "sequence_parallel": True, "micro_batch_size": 2, "recompute": "selective"},
        {"pp": 2, "vp": 2, "distributed_optimizer": False},
    ],
    ids=str,
)
def test_pretraining(nemo, run, settings, tmp_path):
    assert_trains_as_the_job(nemo, run, tiny_job(settings, 2), tmp_path)


def test_lora_on_imported_weights_with_its_mend_for_recompute(nemo, run, fine_tuning, tmp_path):
    job = fine_tuning(packed=True, settings={"recompute": "full", "lora_rank": 4})
    assert_trains_as_the_job(nemo, run, job, tmp_path)


@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        ({"recipe": "llama3_8b", "seq_length": 4096},
         {"tp": 2, "pp": 2, "cp": 1, "vp": 4, "sequence_parallel": True, "micro_batch_size": 2,
          "precision": "fp8", "fp8_recipe": "current", "recompute": "selective"}),
        ({"recipe": "llama31_405b"}, {"tp": 8, "pp": 2, "cp": 1, "vp": 1, "recompute_layers": 3}),
        ({"recipe": "llama2_70b"}, {"tp": 8, "pp": 1, "cp": 1, "optim.config.lr": 0.001}),
        ({"recipe": "mixtral_8x7b"}, {"tp": 2, "pp": 2, "vp": 1, "ep": 4, "etp": 1}),
        ({"recipe": "llama3_8b", "task": "lora"}, {"tp": 2, "distributed_optimizer": True}),
        ({"recipe": "llama3_8b", "task": "sft"}, {"tp": 4, "cp": 2, "overlap_grad_reduce": True}),
    ],
    ids=lambda value: value.get("recipe", ""),
)  # fmt: skip
def test_overrides_apply_to_the_real_recipe(nemo, sample, workload, settings):
    job = job_of(spec_of(workload | {"global_batch_size": 64}, 8, "h100", nodes=2), settings)
    [line] = as_overrides(NemoJob.of(described(job))).splitlines()
    result = nemo.value(".live:overridden", job["workload"], line, sample("hf_tokenizer"))
    assert {knob: result[knob] for knob in job["settings"]} == job["settings"]


@pytest.mark.parametrize(
    ("workload", "tp", "said"),
    [
        ({"recipe": "llama3_8b"}, 8, "vocab_size=128256"),
        ({"recipe": "llama3_8b", "task": "sft"}, 8, "make_vocab_size_divisible_by=32"),
        ({"recipe": "llama3_70b"}, 2, "make_vocab_size_divisible_by=256"),
        ({"recipe": "llama3_8b", "overrides": {"trainer.strategy.tensor_model_parallel_size": 4}},
         8, "vocab_size=128512"),
        ({"recipe": "llama3_8b", "overrides": {"model.config.make_vocab_size_divisible_by": 64}},
         2, "make_vocab_size_divisible_by=32"),
    ],
)  # fmt: skip
def test_another_tp_keeps_the_rows_of_the_workloads_checkpoints(workload, tp, said):
    job = job_of(spec_of(workload, 8, "h100", nodes=8), {"tp": tp})
    source = as_recipe(NemoJob.of(described(job))).replace(" = ", "=")
    assert source.count(f"config.{said.partition('=')[0]}=") == 1 and said in source


def test_what_overrides_cannot_say_is_named_in_a_comment():
    spec = spec_of({"recipe": "llama3_8b", "task": "lora"}, 8, "h100")
    job = job_of(spec, {"recompute": "full", "lora_rank": 16})
    line, *comments = as_overrides(NemoJob.of(described(job))).splitlines()
    assert "model.config.recompute_granularity=full" in line.split()
    assert all(comment.startswith("#") for comment in comments)
    assert "#   recipe.peft.dim = 16" in comments
    assert "TrackFrozenInput" in "".join(comments)


@pytest.mark.parametrize(
    ("recipe", "gpu", "nodes"),
    [("llama3_8b", "b200", 1), ("llama3_70b", "h100", 4), ("deepseek_v2_lite", "h100", 1)],
)
def test_the_default_studys_export_changes_only_the_speed(nemo, tmp_path, recipe, gpu, nodes):
    spec = spec_of({"recipe": recipe}, 8, gpu, nodes)
    assert other_differences(nemo, ".live:base_and_exports", spec, tmp_path) - SPELT_OUT == set()
