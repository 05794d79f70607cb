import csv
import json
from datetime import datetime, timedelta

import pytest

from nemo_tune.cli import main
from nemo_tune.measure import measure
from nemo_tune.measure.dialects import Step, peak_memory_gb_in, step_in


@pytest.mark.parametrize(
    ("line", "step"),
    [
        (
            "0: epoch 1, iteration 2/9 | global_step: 12 | train_step_timing in s: 1.5",
            Step(12, 1.5, 13, True),
        ),
        ("Training epoch 0, iteration 2/9 | train_step_timing in s: 5e-02", Step(2, 0.05, 3, True)),
        (
            "global_step: 1e+03 | reduced_train_loss: nan | train_step_timing in s: 2",
            Step(1000, 2, 1001, False),
        ),
        (
            "Epoch 0: 40%| 8/20 [03:00<04:00, global_step=7.000, train_step_timing in s=21.50]",
            Step(7, 21.5, 8, True),
        ),
        (
            " iteration   30/  500 | elapsed time per iteration (ms): 250.0 | lm loss: 7.1E+00 |",
            Step(30, 0.25, 30, True),
        ),
        (
            " [10:00:00] iteration 3/ 9 | elapsed time per iteration (ms): 500 | lm loss: INF |",
            Step(3, 0.5, 3, False),
        ),
        (
            "[default7]: iteration 5/ 12 | elapsed time per iteration (s): 15.20 | lm loss: 7.2 |",
            Step(5, 15.2, 5, True),
        ),
        (
            "samples/sec: 5 | iteration 5/ 9 | elapsed time per iteration (ms): 500 | lm_loss: NAN",
            Step(5, 0.5, 5, False),
        ),
        (
            "iteration=  5/  9 | elapsed_time_per_iteration_ms=500.0 | grad_norm=nan |",
            Step(5, 0.5, 5, False),
        ),
        ("iteration 9/ 9 | elapsed time per iteration (ms): 500/510", Step(9, 0.5, 9, True, True)),
        (
            "iteration 5/ 9 | elapsed time per iteration (ms): 500 | number of nan iterations: 1",
            Step(5, 0.5, 5, False),
        ),
        ("global_step: 5 | train_step_timing in s: 2 | grad_norm: inf", Step(5, 2, 6, False)),
        ("global_step: 5 | train_step_timing in s: 2 | val_loss: nan", Step(5, 2, 6, True)),
        ("Training epoch 0, iteration 0/9 | global_step: 0 | reduced_train_loss: 11", None),
        ("Validation: iteration 1/2 | global_step: 5 | validation_step_timing in s: 0.3", None),
        ("global_step: 5 | train_step_timing in s: 0", None),
        ("global_step: 5 | train_step_timing in s: 1e999", None),
        ("global_step: 1e999 | train_step_timing in s: 1", None),
    ],
)
def test_steps(line, step):
    assert step_in(line) == step


@pytest.mark.parametrize(
    ("line", "memory_gb"),
    [
        (f"global_step: 1 | peak_memory_usage: {3 * 2**30} | memory_allocated: 5", 3),
        (f"max_memory_reserved={2**29}", 0.5),
        ("[Rank 0] memory (MB) | allocated: 1.0 | reserved: 9.0 | max reserved: 2048.0", 2),
        ("mem-max-reserved-gigabytes: 10.73741824", 10),
        ("20 GiB is reserved by PyTorch", None),
    ],
)
def test_peak_memory(line, memory_gb):
    assert peak_memory_gb_in(line) == pytest.approx(memory_gb)


def test_real_logs_give_their_expected_means(shared, capsys):
    with (shared / "logs" / "expected.csv").open() as table:
        rows = list(csv.DictReader(table))
    means = {}
    for row in rows:
        main(["measure", str(shared / "logs" / row["file"]), "--steps", row["window"], "--json"])
        means[row["file"]] = json.loads(capsys.readouterr().out)["step_time_s"]
    assert len({row["dialect"] for row in rows}) == 4
    assert means == pytest.approx({row["file"]: float(row["mean_s"]) for row in rows}, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("iteration: 7 / 9 | elapsed_time_per_iteration_ms: 11.5K | a", Step(7, 11.5, 7, True)),
        ("iter 16: loss 4.0863, time 500.00ms, mfu 30.1%", Step(16, 0.5, 17, True)),
        ("completed step: 4, seconds: 1.250, TFLOP/s/device: 9, loss: 8", Step(4, 1.25, 5, True)),
    ],
)
def test_other_trainers(log_of, line, step):
    assert step_in(line) == step
    assert log_of(line + "\n").step_times == {step.number: step.time_s}


TITAN = (
    "[rank0]:[titan] {:%F %T,%f} - root - INFO - \x1b[31mstep: {:2}  \x1b[32mloss: 7.6  "
    "grad_norm: 2.6  memory: 47.20GiB(59.61%)  tps: 8,192  tflops: 474.43  mfu: 47.97%\n"
)
AUTOMODEL = "{:%F %T} | INFO | root | step {} | epoch 0 | loss 1.5 | mem 9.00 GiB | tps 80.00\n"


@pytest.mark.parametrize("line", [TITAN, AUTOMODEL], ids=["torchtitan", "AutoModel"])
@pytest.mark.parametrize(("stride", "ranks"), [(1, 1), (1, 8), (10, 2)])
def test_steps_are_timed_by_their_stamps_across_midnight(log_of, line, stride, ranks):
    start = datetime(2026, 3, 2, 23, 57)
    steps = sorted({1, *range(stride, 101, stride)})
    text = "".join(line.format(start + timedelta(seconds=2 * n), n) * ranks for n in steps)
    log = log_of(text)
    assert measure(log).step_time_s == pytest.approx(2)
    assert log.peak_memory_gb == (47.2 if line == TITAN else None)
