"""A training log against the winner."""

import csv
import json
import random
from datetime import datetime, timedelta

import pytest

import nemo_tune
from nemo_tune.cli import main
from nemo_tune.measure.long_run import LongRun
from nemo_tune.measure.pace import spells_of
from nemo_tune.reports.long_runs import pace_of
from nemo_tune.spec import read


def megatron(step, time_s, batch=128, stamp=""):
    return (
        f"{stamp} iteration {step}/9999 | elapsed time per iteration (ms): {time_s * 1000:.1f} | "
        f"global batch size: {batch} | lm loss: 2.0 |\n"
    )


def nemo(step, time_s):
    return (
        f"Training epoch 0 | global_step: {step} | train_step_timing in s: {time_s} | val_loss: 2\n"
    )


def log_of(level, steps=3000, line=megatron, every=1):
    """With 1.5% of noise, and a checkpoint that costs 25 steps after each 500."""
    chance = random.Random(0)
    for step in range(every, steps + 1, every):
        time_s = level(step) * chance.gauss(1, 0.015)
        if step % 500 == every and step > every:
            yield f"saving checkpoint at iteration {step - every} to /c\n"
            time_s += 25 * level(step) / every
        yield line(step, time_s)


@pytest.fixture
def pace(study_of, trial):
    def pace(lines, winner_s=8):
        study = study_of(trial(winner_s), defaults={"global_batch_size": 128})
        return pace_of("log", ["".join(lines).encode()], study, study.winner)

    return pace


@pytest.mark.parametrize(("line", "every"), [(megatron, 1), (nemo, 1), (megatron, 10)])
def test_a_slow_down_is_dated_and_checkpoints_are_left_out(pace, line, every):
    kept = pace(log_of(lambda _: 8, line=line, every=every)).data()
    assert (kept["verdict"], kept["slower_from_step"]) == ("same", None)
    assert kept["paused_share"] == pytest.approx(125 / 3125, abs=0.003)
    slowed = pace(log_of(lambda step: 8.4 if step >= 1730 else 8, line=line, every=every)).data()
    assert slowed["slower_from_step"] == pytest.approx(1730, abs=max(5, 2 * every))
    assert slowed["change"] == pytest.approx(1 / 1.05 - 1, abs=0.005)


@pytest.mark.parametrize(
    ("level", "onset", "said"),
    [
        (lambda _: 8.8, 11, "is slower from step 11 on"),
        (lambda step: 8.8 if step < 2000 else 9.6, 11, "slowed further at step 2000, from 8."),
        (lambda step: 7.2 if step < 2000 else 7.7, 2000, "Before that it took 7."),
        (lambda step: 9 if 1000 <= step < 1600 else 8, None, "recovered: steps 1000-1599"),
        (lambda step: 80 if step % 97 == 0 else 8, None, "Stalls for which the log gives no"),
        (lambda step: 16 if step > 2000 and step % 7 == 0 else 8, 2000, "is slower from"),
        (lambda step: 24 if step > 2990 else 8, None, "has kept its speed"),
    ],
    ids=["always", "further", "was-faster", "recovered", "rare", "frequent", "last-steps"],
)
def test_the_ways_in_which_a_run_goes(pace, level, onset, said):
    found = pace(log_of(level))
    assert found.data()["slower_from_step"] == pytest.approx(onset, abs=50)
    assert said in " ".join([found.headline(), *found.notes()])


def test_a_slow_down_is_dated_among_stalls_that_dwarf_it(pace):
    for seed in range(5):
        chance = random.Random(seed)
        stalls = [1 + (chance.random() < 0.3) * chance.random() / 2 for _ in range(20_001)]
        times = (stalls[step] * (8.4 if step >= 9_050 else 8) for step in range(20_001))
        assert spells_of(enumerate(times))[-1].first_step == pytest.approx(9_050, abs=20)


def test_restarts_other_ranks_and_a_ramp_up_are_no_slow_down(pace):
    lines = [megatron(step, 4.2, batch=64) for step in range(1, 300)]
    for start in range(300, 900, 40):  # each job goes back to its checkpoint, and warms up
        for step in range(start - 20, start + 40):
            lines += [megatron(step, 30 if step < start - 12 else 8)] * 2
    found = pace(lines)
    assert (found.verdict, found.step_time_s, found.run.stalled_s) == ("same", 8, 0)


@pytest.mark.parametrize("shown_by", ["stamps", "timer"])
def test_a_pause_that_no_step_time_holds(pace, shown_by):
    lines, clock = [], datetime(2026, 1, 1, 23, 55)
    for step in range(1, 111):
        clock += timedelta(seconds=8 + 200 * (step == 51))
        if step == 51:
            lines.append(" validation loss at iteration 50 | lm loss value: 1.3\n")
            lines.append("    evaluate ......: (199000.00, 200000.00)\n" * (shown_by == "timer"))
        lines.append(megatron(step, 8, stamp=f"[{clock}]" * (shown_by == "stamps")))
    assert pace(lines).data()["paused_share"] == pytest.approx(0.2)


def test_nemos_pauses_are_timed_by_the_stamps_of_its_other_lines(pace):
    lines, clock = [], datetime(2026, 1, 1)
    for step in range(1010):
        if step % 100 == 50:
            clock += timedelta(seconds=200)
            lines.append(f"[NeMo I {clock} nemo_logging:393] Scheduled async checkpoint save\n")
        clock += timedelta(seconds=8)
        lines.append(nemo(step, 8))
    assert pace(lines).run.paused_s == 9 * 200  # no stamp comes before the first


def test_real_logs_keep_their_own_speed(study_of, trial, shared):
    folder = shared / "logs"
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        log, verdicts = (folder / row["file"]).read_bytes(), []
        for share in (1, 0.7 if "embedding" in row["file"] else 0.9):
            study = study_of(trial(share * float(row["mean_s"]), spread_s=0))
            found = pace_of("log", [log], study, study.winner)
            verdicts.append(found and found.verdict)
        is_short = row["file"] in (
            "nemo2-skypilot.log",
            "megatron-lm-srun.log",
        )
        assert verdicts == ([None, None] if is_short else ["same", "slower"]), row["file"]


def test_compare_takes_a_log_for_a_study(replayed, tmp_path, capsys):
    (log := tmp_path / "slurm-7.out").write_text("".join(log_of(lambda s: 8 + (s >= 900), 1500)))
    assert main(["compare", str(replayed), str(log), "--html", str(tmp_path / "page.html")]) == 1
    assert "is slower from step 900 on" in " ".join(capsys.readouterr().out.split())
    assert "is slower from step 900 on" in (tmp_path / "page.html").read_text()
    assert main(["compare", str(replayed), str(log), "--json", "--tolerance=0.2"]) == 0
    assert json.loads(capsys.readouterr().out)["studies"][1]["verdict"] == "same"
    assert nemo_tune.compare(read(replayed), log).slower_from_step[1] == 900
    assert main(["compare", str(log), str(replayed)]) == 2
    assert "Give the study first" in " ".join(capsys.readouterr().err.split())
    log.write_text("nothing trained\n")
    for path, problem in ((log, "has no timed step"), (tmp_path / "gone.log", "cannot be read")):
        assert main(["compare", str(replayed), str(path)]) == 2
        assert problem in capsys.readouterr().err


MEGATRON_START = """\
------------------------ arguments ------------------------
  ffn_hidden_size ..... 999
  num_layers .......... {layers}
  seq_length .......... 8192
  world_size .......... {gpus}
"""
BRIDGE_START = """\
INFO:megatron.core.num_microbatches_calculator:setting number of microbatches to constant {count}
[model] Non-default values (vs Mcore TransformerConfig):
  num_layers: {layers}  (Mcore default: 0)
  tensor_model_parallel_size: 2  (Mcore default: 1)
[train]:
  global_batch_size: 128
  micro_batch_size: 1
[tokenizer]:
  tensor_model_parallel_size: 1
"""
NEMO_START = "[default0]:All distributed processes registered. Starting with {gpus} processes\n"


def job_log(start, time_s, gpus=8, layers=32, first=1):
    steps = "".join(nemo(step, time_s) for step in range(first, first + 300))
    return start.format(gpus=gpus, layers=layers, count=256 // gpus) + steps


@pytest.mark.parametrize("start", [MEGATRON_START, BRIDGE_START, NEMO_START], ids=range(3))
def test_each_jobs_gpus_are_held_against_the_winners(replayed, tmp_path, start):
    def compared(*jobs):
        (log := tmp_path / "run.log").write_text("".join(jobs))
        return nemo_tune.compare(replayed, log).iloc[1]

    validated = job_log("setting number of microbatches to constant 2\n", 5, first=301)
    assert compared(job_log(start, 5, gpus=16), validated).verdict == "slower"  # than 8 s on 8
    shrunk = compared(job_log(start, 8), job_log(start, 16, gpus=4, first=301))
    assert (shrunk.verdict, shrunk.change) == ("same", 0)


@pytest.mark.parametrize("start", [MEGATRON_START, BRIDGE_START], ids=range(2))
def test_a_log_of_another_model_is_refused(replayed, tmp_path, capsys, start):
    (log := tmp_path / "run.log").write_text(job_log(start, 4, layers=16))
    assert main(["compare", str(replayed), str(log)]) == 2
    assert "layers: 32 against 16" in capsys.readouterr().err


def test_a_batch_that_only_the_start_states_is_scaled(pace):
    found = pace(job_log(NEMO_START + "  global_batch_size: 64\n", 5))
    assert (found.verdict, found.step_time_s) == ("slower", 10)
    assert "a global batch of 64" in found.notes()[-1]


def test_real_logs_state_their_sizes(shared):
    for name, gpus, layers in (
        ("megatron-lm-gpt2", 64, {64}),
        ("megatron-bridge-evo2", 2, {25}),
        ("nemo1-qwen25", 16, {64}),
        ("nemo2-restart", 8, None),
    ):
        run = LongRun()
        list(run.steps([(shared / "logs" / f"{name}.log").read_bytes()]))
        assert (run.stated.gpus, run.stated.model.get("layers")) == (gpus, layers), name


def test_python_takes_a_study_file_for_a_study(replayed, sized):
    compared = nemo_tune.compare(read(replayed), str(sized))
    assert compared.settings[1]["nodes"] == 4


def test_status_holds_each_chain_against_its_trial(new_study, capsys):
    study = new_study(space={"tp": 2})
    study.run()
    (folder := study.output / "train" / "trial-0").mkdir(parents=True)
    (folder / "seeds.json").write_text("[1, 2]")
    for job, seed, time_s in ((1, 1, 2), (1, 2, 2), (2, 1, 2), (2, 2, 2.2)):
        (log := folder / f"launch-a/seed-{seed}/job-{job}/job.log").parent.mkdir(parents=True)
        log.write_text("".join(nemo(step + 300 * (job - 1), time_s) for step in range(300)))
    assert main(["status", str(study.file), "--json"]) == 1
    runs = json.loads(capsys.readouterr().out)["long_runs"]
    assert {run["name"][-6:]: run["slower_from_step"] for run in runs} == {
        "seed 1": None,
        "seed 2": 310,
    }
