"""Trials beside the user's real run, and that run's way to the winner's layout."""

import pytest

from .jobs import LEARNS, tiny_job


def test_a_trial_uses_the_real_runs_index_and_writes_none_of_its_files(run, sample, tmp_path):
    index, real = tmp_path / "index", tmp_path / "real"
    data = {"files": [sample("megatron_files")], "split": "90,5,5", "index_folder": str(index)}
    overrides = {"trainer.max_steps": 5000}
    workload = {"tokenizer": sample("hf_tokenizer"), "data": data, "overrides": overrides}
    train = {"checkpoint_folder": tmp_path / "saved", "steps_per_job": 1, "save_at_end": False}
    assert run(tiny_job(workload=workload, action="train", train=train)).losses
    built = set(index.glob("*-train-*"))

    overrides |= {"model.config.config_logger_dir": str(real), "log.log_dir": str(real)}
    assert len(run(tiny_job(workload=workload)).losses) == 3
    assert built and set(index.glob("*-train-*")) == built
    assert not real.exists()


def test_a_trial_runs_at_the_full_batch_of_a_run_that_ramps_up(run):
    overrides = {"data.rampup_batch_size": [1, 1, 1000]}
    ended = run(tiny_job({"micro_batch_size": 1}, workload={"overrides": overrides}))
    assert (ended.status, len(ended.losses)) == (0, 3)


@pytest.mark.exhaustive
def test_other_buckets_need_the_step_as_another_layout_does(run, tmp_path):
    def train(settings, **overrides):
        train = {"checkpoint_folder": tmp_path / "run", "steps": 10, "steps_per_job": 1}
        return run(tiny_job(settings, 1, {"overrides": overrides}, action="train", train=train))

    whole = {"overlap_grad_reduce": False, "overlap_param_gather": False}
    in_buckets = {"overlap_grad_reduce": True, "bucket_size": 1000}
    assert train(whole).status == 0
    assert train(in_buckets).status != 0
    assert train(whole, **{"trainer.strategy.ckpt_optim_fully_reshardable": True}).status == 0
    assert train(in_buckets).status == 0


@pytest.mark.exhaustive
def test_a_run_resumes_at_another_layout_once_it_has_saved_for_any(run, sample, tmp_path):
    data = {"files": [sample("megatron_files")], "split": "90,5,5"}
    real = {"tokenizer": sample("hf_tokenizer"), "data": data}

    def train(name, settings, steps, **overrides):
        train = {"checkpoint_folder": tmp_path / name, "steps": 10, "steps_per_job": steps}
        workload = real | {"overrides": LEARNS | overrides}
        return run(tiny_job(settings, 2, workload, action="train", train=train))

    unbroken = train("whole", {}, 10).losses
    train("run", {}, 4)
    assert train("run", {"tp": 2}, 1).status != 0
    train("run", {}, 1, **{"trainer.strategy.ckpt_optim_fully_reshardable": True})
    assert train("run", {"tp": 2}, 5).losses == pytest.approx(unbroken[5:], abs=0.02)
