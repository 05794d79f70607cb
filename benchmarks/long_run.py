"""`compare STUDY LOG` on made-up long runs, with the noise of measured series.

python -m benchmarks.long_run PUBLIC_DATA/series/step_times.csv
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, pstdev

from benchmarks.search.series import read_series
from nemo_tune.measure.pace import spells_of
from nemo_tune.noise import Mean
from nemo_tune.reports.comparison import TOLERANCE, Verdict
from nemo_tune.reports.long_runs import verdicts_of

STEPS, NEAR = 100_000, 50
STUDY = "cluster: {executor: replay, table: table.csv}\n"
# Prints the command's own peak memory, which its parent's would otherwise hide.
COMMAND = """import sys
from nemo_tune.cli import main
main(sys.argv[1:])
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])"""


def step_times(noise: Sequence[float], steps: int, slow_from: float) -> Iterator[tuple[int, float]]:
    """Of 1 s, and 5% more from a step on. Stretches of 20 measured steps keep their bursts."""
    chance, mean = random.Random(0), fmean(noise)
    for start in range(0, steps, 20):
        offset = chance.randrange(len(noise) - 20)
        for step, time_s in enumerate(noise[offset : offset + 20], start + 1):
            yield step, time_s / mean * (1.05 if step >= slow_from else 1)


def accuracy(noises: Sequence[Sequence[float]]) -> None:
    chance, found, alarms = random.Random(0), 0, 0
    missed = []
    for noise in noises:
        onset = chance.randrange(STEPS * 2 // 5, STEPS * 3 // 5)
        named = _slower_from(noise, onset)
        found += named is not None
        if named is None or abs(named - onset) > NEAR:
            missed.append(pstdev(noise) / fmean(noise))
        alarms += _slower_from(noise, STEPS + 1) is not None
    near = len(noises) - len(missed)
    print(f"Of {len(noises)} series: {found} slow-downs found, {near} within {NEAR} steps.")
    print("The steps of the others vary by:", *(f"{share:.0%}" for share in sorted(missed)))
    print(f"Without the slow-down: {alarms} alarms.")


def _slower_from(noise: Sequence[float], onset: int) -> int | None:
    spells = spells_of(step_times(noise, STEPS, onset))
    verdicts, step = verdicts_of(spells, Mean(1.0), TOLERANCE), None
    while verdicts and verdicts.pop() == Verdict.SLOWER:
        step = spells[len(verdicts)].first_step
    return step


def cost(noise: Sequence[float], folder: Path) -> None:
    (folder / "table.csv").write_text("tp,status,step_time_s\n1,ok,1\n")
    (study := folder / "study.yaml").write_text(STUDY)
    _nemo_tune("optimize", study)
    for steps in (STEPS, 10 * STEPS):
        with (log := folder / "train.log").open("w") as file:
            file.writelines(_lines(noise, steps))
        began, cpu_s = time.monotonic(), _children_cpu_s()
        *said, peak_kb = _nemo_tune("compare", study, log).splitlines()
        took = f"{time.monotonic() - began:.1f} s ({_children_cpu_s() - cpu_s:.1f} s of CPU)"
        print(f"{steps:,} steps, slower from {steps // 2:,}: {took}, {int(peak_kb) >> 10} MB")
        print(*said, sep="\n")


def _lines(noise: Sequence[float], steps: int) -> Iterator[str]:
    for step, time_s in step_times(noise, steps, steps // 2):
        if step % 1000 == 1:
            yield f"saving checkpoint at iteration {step - 1} to /checkpoints\n"
            time_s += 30
        yield (
            f" iteration {step:8}/{steps} | consumed samples: {step * 512:12} | elapsed time per "
            f"iteration (ms): {time_s * 1000:.1f} | learning rate: 3.000000E-04 | global batch "
            "size: 512 | lm loss: 2.123456E+00 | loss scale: 1.0 | grad norm: 0.412 | number of "
            "skipped iterations: 0 | number of nan iterations: 0 |\n"
        )


def _nemo_tune(*words: object) -> str:
    return subprocess.check_output([sys.executable, "-c", COMMAND, *map(str, words)], text=True)


def _children_cpu_s() -> float:
    return sum(os.times()[2:4])


if __name__ == "__main__":
    series = read_series(Path(sys.argv[1])).values()
    noises = [[time_s for step, time_s in each.items() if step >= 20] for each in series]
    accuracy(noises[2::4] + noises[3::4])  # the rule was chosen on the other half
    with tempfile.TemporaryDirectory() as scratch:
        cost(noises[0], Path(scratch))
