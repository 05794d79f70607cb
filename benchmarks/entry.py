"""What the guards and the entry point add to a job's start. Prints a row of docs/evidence.md."""

import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from nemo_tune.frameworks.megatron_lm.base import entry_point
from nemo_tune.launch.host import Host
from nemo_tune.script.copies import USUAL_PROGRAM, guarded_copies

_RUNS = 9
_SCRIPT = """#!/bin/bash
set -e
mkdir -p logs checkpoints
echo "$(date) on $(hostname)" >> logs/starts.txt
ln -sfn checkpoints latest
[ -f checkpoints/latest.txt ] && cat checkpoints/latest.txt
CMD="python3 pretrain_gpt.py --num-layers 32 --micro-batch-size 1 --save checkpoints"
bash -c "$CMD" 2>&1 | tee -a logs/train.log
"""


def seconds_of(is_trial: bool) -> tuple[float, float]:
    """On the clock and of CPU, from bash's start to the end of a program that does nothing."""
    with tempfile.TemporaryDirectory() as name:
        script, job = f"{name}/train.sbatch", f"{name}/job"
        Path(script).write_text(_SCRIPT)
        Path(name, "pretrain_gpt.py").write_text("open('started', 'w')")
        files = guarded_copies({script: _SCRIPT}, USUAL_PROGRAM, job, name, 0, ())
        files |= entry_point(is_script=True, remove=["--save"], add=[])
        Host().write(job, files | {"hardware.sh": b"", "job.log": b""})
        began, cpu = time.monotonic(), _cpu_s()
        subprocess.run(["bash", f"{job}/copies/0.sh" if is_trial else script], cwd=name, check=True)
        assert Path(name, "started").exists()
        return time.monotonic() - began, _cpu_s() - cpu


def _cpu_s() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    pairs = [(seconds_of(is_trial=True), seconds_of(is_trial=False)) for _ in range(_RUNS)]
    clock, cpu = (statistics.median(trial[i] - own[i] for trial, own in pairs) for i in (0, 1))
    print(f"| Added to the start of a script's trial | {clock:.2f} s, {cpu:.2f} s of CPU |")


if __name__ == "__main__":
    main()
