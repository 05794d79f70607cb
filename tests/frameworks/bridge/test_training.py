"""The jobs of a long run: each goes on from the last, as if there had been one job."""

import pytest

from .jobs import LEARNS, TINY_MOE, tiny_job

OVERRIDES = LEARNS | {"logger.log_interval": 1, "validation.eval_iters": 1}


@pytest.fixture
def train(run, tmp_path):
    def job(folder="run", seed=7, workload=None, **train):
        train = {"steps": 6, "checkpoint_folder": tmp_path / folder, **train}
        workload = {"overrides": OVERRIDES, **(workload or {})}
        return run(
            tiny_job({"micro_batch_size": 4}, 1, workload, action="train", seed=seed, train=train)
        )

    return job


def saved_steps(folder):
    return sorted(int(path.name.removeprefix("iter_")) for path in folder.glob("iter_*"))


def test_a_chain_of_jobs_has_the_losses_of_one(train, tmp_path):
    whole = train("whole", save_at_end=False).by_step
    first, second = (train(steps_per_job=3, checkpoint_every=2).by_step for _ in range(2))
    assert (list(first), list(second)) == ([1, 2, 3], [4, 5, 6])
    assert first | second == pytest.approx(whole, abs=1e-3)
    assert (saved_steps(tmp_path / "run"), saved_steps(tmp_path / "whole")) == ([2, 3, 4, 6], [])
    assert "already reached step 6" in train().log


@pytest.mark.exhaustive
def test_a_job_saves_and_ends_before_its_time_limit_and_a_run_can_be_lengthened(train, tmp_path):
    assert list(train(max_time_s=1).by_step) == saved_steps(tmp_path / "run") == [1]
    assert list(train(steps=8).by_step) == [2, 3, 4, 5, 6, 7, 8]


@pytest.mark.exhaustive
def test_seeds_differ(train):
    assert train("a", steps=1, seed=1).losses != train("b", steps=1, seed=2).losses


@pytest.mark.exhaustive
def test_a_run_starts_from_a_whole_checkpoint_or_its_weights_or_another_step(train, tmp_path):
    first = train("first", steps_per_job=3)
    start = {"start_from": str(tmp_path / "first"), "save_at_end": False}
    assert list(train("whole", **start).by_step) == [4, 5, 6]
    weights = train("weights", weights_only=True, steps=2, **start).by_step
    assert list(weights) == [1, 2] and weights[1] < first.by_step[1] - 0.1
    later = train("later", start_step=4, **start)
    assert list(later.by_step) == [5, 6] and "consumed samples:           20" in later.log


@pytest.mark.exhaustive
def test_a_lora_chain_has_the_losses_of_one_job(run, fine_tuning, tmp_path):
    def job(folder, **train):
        train |= {"steps": 4, "checkpoint_folder": tmp_path / folder}
        changed = {"overrides": OVERRIDES}
        return run(fine_tuning(changed=changed, action="train", seed=7, train=train)).by_step

    whole = job("whole")
    first = job("chain", steps_per_job=2)
    assert job("other", start_from=str(tmp_path / "chain")) == job("chain")
    assert first | job("last", start_from=str(tmp_path / "chain/iter_0000002")) == pytest.approx(
        whole, abs=1e-3
    )


def test_the_router_is_balanced_only_in_a_timing_run(bridge):
    def is_forced(**more):
        built = bridge.value("live:built", tiny_job(workload=TINY_MOE, **more))
        return built["model.moe_router_force_load_balancing"]

    assert (is_forced(), is_forced(action="train")) == ("True", "False")


def test_a_missing_start_is_named(train):
    assert "cannot see the checkpoint /nowhere" in train(start_from="/nowhere").said("error")
