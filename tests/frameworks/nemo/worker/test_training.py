"""The `train` action: jobs that continue from each other's checkpoints."""

import pytest

from .jobs import LEARNS, sampled, tiny_job

LOSS = "reduced_train_loss"


@pytest.fixture(scope="module")
def pretraining(sample):
    """Makes jobs on real data, where a step that got other samples has another loss."""
    workload = {
        "tokenizer": sample("hf_tokenizer"),
        "data": {"files": [sample("megatron_files")], "split": "90,5,5"},
        "overrides": LEARNS,
    }

    def job(folder, settings=None, ranks=1, seed=0, **train):
        train = {"checkpoint_folder": folder / "checkpoints", "steps": 6, **train}
        more = {"prepared": {"index": folder / "index"}, "seed": seed}
        return tiny_job(settings, ranks, workload, action="train", train=train, **more)

    return job


@pytest.fixture(scope="module")
def unbroken(run, pretraining, tmp_path_factory):
    """A run of one job, and the checkpoint of one that stopped half way."""
    folder = tmp_path_factory.mktemp("unbroken")
    whole = run(pretraining(folder, save_at_end=False))
    assert list(whole.series(LOSS)) == [0, 1, 2, 3, 4, 5]
    run(pretraining(folder, steps_per_job=3))
    [halfway] = folder.glob("checkpoints/*-step=3-*")
    return whole, halfway


def from_step(first, series):
    return {step: value for step, value in series.items() if step >= first}


@pytest.mark.parametrize(
    ("settings",), sampled([({"tp": 1},), ({"tp": 2},), ({"pp": 2},)], 1), ids=str
)
def test_a_chain_trains_as_one_job_does(run, pretraining, tmp_path, settings):
    whole = run(pretraining(tmp_path / "whole", settings, 2, save_at_end=False))
    first, second = (run(pretraining(tmp_path, settings, 2, steps_per_job=3)) for _ in range(2))
    assert (list(first.series(LOSS)), list(second.series(LOSS))) == ([0, 1, 2], [3, 4, 5])
    assert first.losses + second.losses == pytest.approx(whole.losses, abs=0.005)
    assert second.series("lr") == from_step(3, whole.series("lr"))
    assert not list(tmp_path.glob("whole/checkpoints/*-step=*"))


@pytest.mark.parametrize(("task", "packed"), [("lora", True), ("sft", False)])
def test_fine_tuning_continues(run, fine_tuning, tmp_path, task, packed):
    def job(name, **train):
        train |= {"checkpoint_folder": tmp_path / name, "steps": 6}
        changed = {"overrides": LEARNS}
        return run(fine_tuning(task, packed, changed=changed, action="train", train=train))

    whole = job("whole", save_at_end=False)
    first, second = (job("chain", steps_per_job=3) for _ in range(2))
    assert list(second.series(LOSS)) == [3, 4, 5]
    assert first.losses + second.losses == pytest.approx(whole.losses, abs=0.02)


def test_mock_data_continues_and_a_finished_run_stays_finished(run, tmp_path):
    train = {"checkpoint_folder": tmp_path, "steps": 4, "steps_per_job": 2}
    jobs = [run(tiny_job(action="train", train=train)) for _ in range(3)]
    assert [list(job.series(LOSS)) for job in jobs] == [[0, 1], [2, 3], []]
    assert "already reached step 4" in jobs[2].log


def test_with_no_save_at_the_end_the_next_job_repeats_the_unsaved_steps(run, pretraining, tmp_path):
    job = pretraining(tmp_path, steps_per_job=3, checkpoint_every=2, save_at_end=False)
    assert [list(run(job).series(LOSS)) for _ in range(2)] == [[0, 1, 2], [2, 3, 4]]


def test_a_half_written_checkpoint_is_passed_over(run, pretraining, tmp_path):
    run(pretraining(tmp_path, steps_per_job=2))
    cut_off = tmp_path / "checkpoints" / "model--val_loss=0.00-step=4-consumed_samples=16.0-last"
    (cut_off / "weights").mkdir(parents=True)
    cut_off.with_name(f"{cut_off.name}-unfinished").touch()
    assert list(run(pretraining(tmp_path, steps_per_job=1)).series(LOSS)) == [2]


def test_a_whole_starting_checkpoint_goes_on_from_its_step(run, pretraining, unbroken, tmp_path):
    whole, halfway = unbroken
    ran = run(pretraining(tmp_path, start_from=halfway))
    assert ran.series(LOSS) == pytest.approx(from_step(3, whole.series(LOSS)), abs=0.005)


def test_weights_only_starts_at_step_0_with_what_was_learnt(run, pretraining, unbroken, tmp_path):
    whole, halfway = unbroken
    ran = run(pretraining(tmp_path, start_from=halfway, weights_only=True))
    assert ran.series("lr") == whole.series("lr")
    assert ran.losses[0] < whole.losses[0] - 0.2


def test_a_starting_step_moves_the_data_and_the_learning_rate(run, pretraining, unbroken, tmp_path):
    whole, halfway = unbroken
    start = {"start_from": halfway, "weights_only": True, "start_step": 3, "steps_per_job": 2}
    first, second = (run(pretraining(tmp_path, **start)) for _ in range(2))
    assert first.series("lr") | second.series("lr") == from_step(3, whole.series("lr"))
    assert first.series(LOSS)[3] == pytest.approx(whole.series(LOSS)[3], abs=0.005)


def test_another_seed_is_another_run(run, pretraining, unbroken, tmp_path):
    ran = run(pretraining(tmp_path, seed=1, save_at_end=False))
    assert ran.losses != pytest.approx(unbroken[0].losses, abs=0.005)


def test_a_job_out_of_time_saves_and_the_next_goes_on(run, pretraining, tmp_path):
    jobs = [run(pretraining(tmp_path, ranks=2, max_time_s=0.001)) for _ in range(2)]
    assert [list(job.series(LOSS)) for job in jobs] == [[0], [1]]


def test_validation_and_logging_are_back_on(run, pretraining, tmp_path):
    job = pretraining(tmp_path, save_at_end=False)
    job["workload"]["overrides"] |= {
        "trainer.val_check_interval": 3,
        "trainer.limit_val_batches": 1,
    }
    ran = run(job)
    assert ran.series("val_loss")
    assert list(ran.folder.rglob("events.out.tfevents.*"))


def test_a_missing_starting_checkpoint_is_named(run, pretraining, tmp_path):
    ran = run(pretraining(tmp_path, start_from=tmp_path / "absent"))
    assert f"cannot see the checkpoint {tmp_path / 'absent'}" in ran.said("error")
