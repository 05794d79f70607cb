"""A study in a folder of its own, run as a user runs it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nemo_tune.errors import StudyError
from nemo_tune.run import run_study
from nemo_tune.spec import read
from nemo_tune.storage import read_study

ROOT = Path(__file__).parents[1]
NEMO_TUNE = [sys.executable, "-m", "nemo_tune"]
SLURM = {"executor": "slurm", "account": "sandbox", "partition": "gpu", "gpu": "h100", "poll": 0.3}
_STEPS = """steps() {
  for step in $(seq 0 100); do
    echo "global_step: $step | train_step_timing in s: $1"
    [ -z "$pace" ] || sleep $pace
  done
}"""
TINY_LLAMA = {
    "recipe": "llama3_8b",
    "model": {
        "layers": 2,
        "hidden": 64,
        "ffn_hidden": 128,
        "heads": 4,
        "kv_heads": 2,
        "vocab": 256,
    },
    "seq_length": 32,
    "global_batch_size": 4,
}


def lacking(reason):
    """Skip the test for want of a real part. In CI every part must be there."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def until(condition, seconds=240):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)
    return value


def nemo_tune(*words, **options):
    return subprocess.run([*NEMO_TUNE, *map(str, words)], capture_output=True, text=True, **options)


def script_study(new_study, script, values, slurm=False, cluster=None, **sections):
    """Runs bash on one GPU, with each of the values as $1. `steps TIME` logs a healthy run."""
    study = new_study(
        workload={"command": ["bash", "job.sh", "{env.N}"]},
        space={"env.N": values},
        cluster={**(SLURM if slurm else {}), "gpus_per_node": 1, **(cluster or {})},
        **sections,
    )
    (study.folder / "job.sh").write_text(f"{_STEPS}\n{script}\n")
    return study


class Study:
    """Unless it is given a workload, it runs tests/trainer.py, whose step takes `tp` seconds."""

    def __init__(self, folder, trainer=None, **sections):
        self.folder, self.file = folder, folder / "study.yaml"
        self.output = folder / "runs" / "test"
        self.drivers = []
        options = {
            "tp": "{tp}",
            "steps": "{steps}",
            "launches": folder / "launches",
            **(trainer or {}),
        }
        command = [sys.executable, "-uIS", str(ROOT / "tests" / "trainer.py")]
        self.data = {
            "name": "test",
            "workload": {"command": command + [f"{key}={value}" for key, value in options.items()]},
            "space": {"tp": [1, 2]},
            # With confirm 0, the count of jobs does not hang on which nodes Slurm gives them.
            "search": {"sampler": "grid", "early_stop": False, "confirm": 0},
            "cluster": {"gpus_per_node": 4},
        }
        if "workload" in sections:
            del self.data["workload"], self.data["space"]
        self.edit(**sections)

    def edit(self, **sections):
        for name, section in sections.items():
            is_mapping = isinstance(section, dict)
            self.data[name] = self.data.get(name, {}) | section if is_mapping else section
        self.file.write_text(json.dumps(self.data, indent=1, default=str))

    @property
    def spec(self):
        return read(self.file)

    def run(self, **options):
        return run_study(self.spec, **options)

    def cli(self, command, *words, **options):
        return nemo_tune(command, self.file, *words, **options)

    def start(self, *words, **options):
        """A driver in the background, whose output `said` returns."""
        with (self.folder / "said").open("a") as said:
            # Under nohup, or in the background, the driver would inherit ignored signals.
            command = ["env", "--default-signal", *NEMO_TUNE, "optimize", self.file, *words]
            self.drivers.append(subprocess.Popen(command, stdout=said, stderr=said, **options))
        return self.drivers[-1]

    def said(self):
        return (self.folder / "said").read_text()

    def records(self):
        try:
            return read_study(self.spec).records
        except StudyError:
            return []

    def outcomes(self):
        return [(record.settings["tp"], record.outcome) for record in self.records()]

    def launches(self):
        """The tp, node and start time of each job that ran the trainer."""
        file = self.folder / "launches"
        lines = map(str.split, file.read_text().splitlines() if file.exists() else [])
        return [(int(tp), node, float(began)) for tp, node, began in lines]

    def launched(self):
        return sorted(tp for tp, _, _ in self.launches())
